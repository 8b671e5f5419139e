// The CPU's walk for an argmax, a row at a time. It goes through one class's plane after another.
#pragma once

constexpr int MOST_LAYERS = 2 * RUN + 2;

// The contest of each voxel in a row.
template <int SIZE> struct Contests {
  Score best[SIZE];
  i32 winner[SIZE];

  DEVICE explicit Contests(int count) { EACH_VALUE best[k] = lowest_score(), winner[k] = 0; }
  DEVICE void enter(const Score (&scores)[SIZE], int count, i32 number) { EACH_VALUE contest(as_compared(scores[k]), number, best[k], winner[k]); }
};

DEVICE void classify_row(const Launch& launch, const Shared& shared, const Job& job, const Course& course, const i32 (&first)[3], int count,
                         i32 (&winners)[RUN]) {
  Probe<INTERPOLATION> probes[RUN];
  int column[RUN], inside = 0;
  EACH_VALUE {
    probes[inside].aim(launch, shared, job, course, position_of(launch, job, first[0], first[1], first[2] + k));
    winners[k] = -1, column[inside] = k, inside += !probes[inside].outside;
  }
  Contests<RUN> contests(inside);
  for (i32 number = 0; number < job.classes; ++number) {
    const Address plane = plane_of(launch, job, number);
    Score scores[RUN];
    for (int k = 0; k < inside; ++k) scores[k] = probes[k].score(plane);
    contests.enter(scores, inside, number);
  }
  for (int k = 0; k < inside; ++k) winners[column[k]] = contests.winner[k];
}

// The scores of a class in `count` layers that lie `step` bytes apart.
__attribute__((noinline)) static void score_layers(Layer layer, Address first, i64 step, int count, Score* __restrict scores) {
  if (step == sizeof(SRC)) EACH_VALUE scores[k] = layer.score(first + k * sizeof(SRC));
  else EACH_VALUE scores[k] = layer.score(first + k * step);
}

// A row that runs along an axis of the source. A class that wins in two neighbouring layers wins all
// the way between them, so only the results where two classes meet are scored on their own.
DEVICE void classify_straight_row(const Launch& launch, const Shared& shared, const Job& job, const Course& course, const i32 (&first)[3],
                                  int count, i32 (&winners)[RUN]) {
  const Position x = position_of(launch, job, first[0], first[1], first[2]);
  const Layer layer = layer_at(shared, job, course, x);
  EACH_VALUE winners[k] = -1;
  if (layer.outside || !course.of(job.box[1])) return;
  const f64 start = course.of(x.at), pace = course.pace;
  const i32 box_start = course.of(job.box[0]), box_size = course.of(job.box[1]), border = shared.border;
  i32 low[RUN], high[RUN], outside[RUN];
  Real part[RUN];
  EACH_VALUE {
    const Span span = span_at(start + k * pace, box_start, box_size, border);
    low[k] = span.low, high[k] = span.high, part[k] = span.part, outside[k] = span.outside;
  }
  const i64 step = course.of(job.src_stride);
  const i32 begin = least(low[0], low[count - 1]), layers = most(high[0], high[count - 1]) + 1 - begin;
  Score scores[MOST_LAYERS];
  Contests<MOST_LAYERS> in_layers(layers);
  i32 is_narrow[MOST_LAYERS];  // whether the winner leads an earlier class by so little that they may tie
  for (int k = 0; k < layers; ++k) is_narrow[k] = 0;
  for (i32 number = 0; number < job.classes; ++number) {
    score_layers(layer, plane_of(launch, job, number) + begin * step, step, layers, scores);
    for (int k = 0; k < layers; ++k) {
      const Real lead = (Real)scores[k] - (Real)in_layers.best[k];
      if (ROUNDED) is_narrow[k] = choose<i32>(lead > 0, lead <= absolute((Real)scores[k]) * 0x1p-9f + 0x1p-23f, is_narrow[k]);
      contest(scores[k], number, in_layers.best[k], in_layers.winner[k]);
    }
  }
  int column[RUN], disputed = 0;
  EACH_VALUE {  // also moves the disputed results to the front
    const i32 before = in_layers.winner[low[k] - begin], after = in_layers.winner[high[k] - begin];
    const bool is_open = (before != after) | (ROUNDED && is_narrow[low[k] - begin] | is_narrow[high[k] - begin]);
    winners[k] = outside[k] ? -1 : before;
    column[disputed] = k, low[disputed] = low[k], high[disputed] = high[k], part[disputed] = part[k];
    disputed += !outside[k] & is_open;
  }
  if (!disputed) return;
  const i32 from = least(low[0], low[disputed - 1]), needed = most(high[0], high[disputed - 1]) + 1 - from;
  const bool is_sparse = 16 * disputed < needed;
  Contests<RUN> contests(disputed);
  for (i32 number = 0; number < job.classes; ++number) {
    const Address plane = plane_of(launch, job, number);
    Score own[RUN];
    if (is_sparse) {
      for (int k = 0; k < disputed; ++k) own[k] = mixed(layer.score(plane + low[k] * step), layer.score(plane + high[k] * step), part[k]);
    } else {
      score_layers(layer, plane + from * step, step, needed, scores);
      for (int k = 0; k < disputed; ++k) own[k] = mixed(scores[low[k] - from], scores[high[k] - from], part[k]);
    }
    contests.enter(own, disputed, number);
  }
  for (int k = 0; k < disputed; ++k) winners[column[k]] = contests.winner[k];
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Triple origin = tile_origin(shared, job, block);
  const Course course(job, 2);
  const bool is_straight = INTERPOLATION == LINEAR && course.is_straight && absolute(course.pace) <= 2;
  const int count = least(RUN, job.size[2] - origin.at[2]);
  for (i32 d = origin.at[0]; d < least(origin.at[0] + (1 << shared.tile_bits[0]), job.size[0]); ++d) {
    for (i32 h = origin.at[1]; h < least(origin.at[1] + (1 << shared.tile_bits[1]), job.size[1]); ++h) {
      i32 winners[RUN];
      if (is_straight) classify_straight_row(launch, shared, job, course, {d, h, origin.at[2]}, count, winners);
      else classify_row(launch, shared, job, course, {d, h, origin.at[2]}, count, winners);
      EACH_VALUE store_class(launch, shared, job, d, h, origin.at[2] + k, winners[k]);
    }
  }
}
