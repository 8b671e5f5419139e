// The GPU's walk through a tile. A block's threads form a compact box, since a rotation spreads a
// long row over many cache lines of the source, and that box steps through the tile along one axis.
// So each thread has a line of results, several of which it loads before it uses the first.
//
//   STAGED  0: threads store their own results. Otherwise those pass through shared memory, to be
//           stored in the order of dst: 1 for lanes apart, 2 for lanes side by side.
//   FIXED_AXIS  whether that axis is known to be LINE_AXIS, so that a line's voxels can share work
//   JOINED  whether one aligned load takes a voxel of all lanes
//   TAKEN, BLENDED  results of a lane that a thread makes at a time: from one voxel, and from several
#pragma once

DEVICE i32 line_axis(const Shared& shared) { return FIXED_AXIS ? LINE_AXIS : shared.line_axis; }
DEVICE i32 step_along(const Shared& shared, int axis) { return !FIXED_AXIS || axis == LINE_AXIS ? shared.step[axis] : 0; }

// Which results a thread makes.
struct Line {
  Triple first;
  i32 count;
  Offset dst, dst_step;  // within a plane, or in cells if STAGED

  DEVICE Triple at(const Shared& shared, i32 k) const {
    Triple voxel;
    UNROLL for (int a = 0; a < 3; ++a) voxel.at[a] = first.at[a] + k * step_along(shared, a);
    return voxel;
  }
};

DEVICE Offset offset_of(const i32 (&index)[3], const Offset (&stride)[3]) {
  typename Bits<sizeof(Offset)>::type offset = 0;  // may wrap, for an index that is not used
  UNROLL for (int a = 0; a < 3; ++a) offset += (typename Bits<sizeof(Offset)>::type)index[a] * stride[a];
  return offset;
}

#include "warp/warp_stage.h"

DEVICE Line line_of(const Shared& shared, const Job& job, const Triple& origin) {
  u32 packed = 0;
  UNROLL for (int bit = 0; bit < 8; ++bit) packed += (threadIdx.x >> bit & 1) * shared.thread_bit[bit];
  const i32 within[3] = {(i32)(packed >> 20), (i32)(packed >> 10 & 1023), (i32)(packed & 1023)};
  Line line = {{}, shared.steps};
  UNROLL for (int a = 0; a < 3; ++a) {
    line.first.at[a] = origin.at[a] + within[a];
    const i32 left = job.size[a] - line.first.at[a];
    if (left <= 0 || step_along(shared, a)) line.count = least(line.count, left <= 0 ? 0 : ((left - 1) >> shared.step_bits) + 1);
  }
  line.dst = STAGED ? cell_of(shared, within) : offset_of(line.first.at, job.dst_stride);
  const Triple step = Line{}.at(shared, 1);
  line.dst_step = STAGED ? cell_of(shared, step.at) : offset_of(step.at, job.dst_stride);
  return line;
}

// The positions in the source of a line's results.
struct Path {
  Position start;
#if ELASTIC
  Position pace;
  Cubic by;
#endif

  DEVICE Position at(const Launch& launch, const Shared& shared, const Job& job, const Line& line, i32 k) const {
    const Triple voxel = line.at(shared, least(k, line.count - 1));
    const i32 d = voxel.at[0], h = voxel.at[1], w = voxel.at[2];
    Position x;
    UNROLL for (int a = 0; a < 3; ++a) {
#if DISPLACED
      x.at[a] = affine(job, a, d, h, w) + displacement(launch, job, a, d, h, w);
#elif ELASTIC
      x.at[a] = start.at[a] + pace.at[a] * k + by.at(a, k);
#else
      x.at[a] = SCALED ? affine(job, a, d, h, w) : start.at[a] + job.matrix[a][line_axis(shared)] * (k << shared.step_bits);
#endif
    }
    return x;
  }
};

// Calls visit(part, path) for each part of a line that has one path. A straight line is one part.
template <class Visit> DEVICE void each_part(const Launch& launch, const Shared& shared, const Job& job, Line rest, Visit visit) {
  Path path;
  UNROLL for (int a = 0; a < 3; ++a) path.start.at[a] = affine(job, a, rest.first.at[0], rest.first.at[1], rest.first.at[2]);
#if ELASTIC
  UNROLL for (int a = 0; a < 3; ++a) path.pace.at[a] = job.matrix[a][LINE_AXIS] * shared.step[LINE_AXIS];
  while (rest.count > 0) {
    path.by = job.bends ? spline_from(launch, shared, job, rest.first, shared.step[LINE_AXIS], rest.count) : Cubic{{}, rest.count};
    const i32 count = path.by.count;
    visit(Line{rest.first, count, rest.dst, rest.dst_step}, path);
    rest = {rest.at(shared, count), rest.count - count, rest.dst + count * rest.dst_step, rest.dst_step};
    UNROLL for (int a = 0; a < 3; ++a) path.start.at[a] += path.pace.at[a] * count;
  }
#else
  visit(rest, path);
#endif
}

// Takes a lane's values, from step `begin` of the line on, through its chain; measures and stores them.
template <int SIZE, class T>
DEVICE void finish(const Launch& launch, const Shared& shared, const Job& job, int l, const Line& line, i32 begin,
                   const T (&values)[SIZE], Sums<Real>& sums) {
  const Lane& lane = job.lane[l];
  Real x[SIZE];
  DST results[SIZE];
  EACH_VALUE x[k] = convert<Real>(values[k]), results[k] = convert<DST>(values[k]);
  if (SLOTS > 0 && lane.on) {
    // Kept in registers beside a spline, the stages' parameters make LLVM 23 reserve scratch memory.
    apply_chain(launch, ELASTIC ? read_anew(lane) : lane, x, 0, [&](int k) {
      const Triple voxel = line.at(shared, begin + k);
      return voxel_at(lane, job.size, voxel.at[0], voxel.at[1], voxel.at[2]);
    });
    EACH_VALUE results[k] = convert<DST>(x[k]);
  }
  if (MEASURE && lane.measure) EACH_VALUE if (k == 0 || begin + k < line.count) measure_value(sums, lane, x[k], true);
  EACH_VALUE if (k == 0 || begin + k < line.count) {
    const Offset offset = line.dst + (begin + k) * line.dst_step;
    if constexpr (STAGED) staged(shared, l, offset) = results[k];
    else store(launch.buffer[1] + lane.dst + offset, results[k]);
  }
}

struct Lanes {
  SRC at[LANES];
};

DEVICE Lanes load_lanes(const Address (&box)[LANES], i64 offset) {
#if JOINED
  return load<Lanes>(box[0] + offset);
#else
  Lanes lanes;
  UNROLL for (int l = 0; l < LANES; ++l) lanes.at[l] = load<SRC>(box[l] + offset);
  return lanes;
#endif
}

// One load for each result.
DEVICE void take_line(const Launch& launch, const Shared& shared, const Job& job, const Address (&box)[LANES],
                      Sums<Real> (&sums)[LANES], const Line& line, const Path& path) {
  constexpr int SIZE = TAKEN;
  constexpr Offset FILLED = (Offset)(1ull << (8 * sizeof(Offset) - 1));
  const bool exact = INTERPOLATION != NEAREST || is_exact(job);
  Triple first = {}, pace = {};
  bool inside = exact;
  if (exact) {
    const WholeMap map(job);
    first = map(line.first);
    UNROLL for (int a = 0; a < 3; ++a) {
      UNROLL for (int k = 0; k < 3; ++k) pace.at[a] = pace.at[a] + map.entry[a][k] * step_along(shared, k);
      inside &= most<u32>(first.at[a], first.at[a] + (u32)(line.count - 1) * pace.at[a]) < (u32)job.box[1][a];
    }
  }
  const Offset start = offset_of(first.at, job.src_stride), step = offset_of(pace.at, job.src_stride);
  for (i32 begin = 0; begin < line.count; begin += SIZE) {
    Offset taps[SIZE] = {};
    if (inside) {
      EACH_VALUE taps[k] = start + least(begin + k, line.count - 1) * step;
    } else {
      ROLLED for (int next = begin; next < begin + SIZE; ++next) {
        const i32 k = least(next, line.count - 1);
        Triple index;
        UNROLL for (int a = 0; a < 3; ++a) index.at[a] = first.at[a] + (u32)k * pace.at[a];
        if (!exact) {
          const Position x = path.at(launch, shared, job, line, k);
          UNROLL for (int a = 0; a < 3; ++a) index.at[a] = nearest_index(launch, shared, job, x.at[a], a);
        }
        UNROLL for (int j = 1; j < SIZE; ++j) taps[j - 1] = taps[j];
        const Tap tap = tap_at(shared, job, index);
        taps[SIZE - 1] = tap.real ? tap.offset : FILLED;
      }
    }
    Lanes loaded[SIZE] = {};
    EACH_VALUE if (taps[k] != FILLED) loaded[k] = load_lanes(box, taps[k]);
    UNROLL for (int l = 0; l < LANES; ++l) {
      Taken values[SIZE];
      EACH_VALUE values[k] = taps[k] != FILLED ? convert<Taken>(loaded[k].at[l]) : fill_of<Taken>(launch, shared, job.lane[l]);
      finish(launch, shared, job, l, line, begin, values, sums[l]);
    }
  }
}

// As `split`, with one float64 operation, of which most GPUs can do few. The index is right if it is
// within NEAR of the origin; otherwise it is at least that far away.
constexpr i32 NEAR = 1 << 19;
DEVICE Split split_near(f64 x) {
  if constexpr (sizeof(Real) == 8) return split(bounded(x), 0);
  const u64 bits = bit_cast<u64>(x + (0x1.8p20 + 0x1p-25));  // the point then lies between the two words
  return {(i32)((u32)(bits >> 32) - 0x41380000u), (f32)((u32)bits >> 8) * 0x1p-24f};
}

// Whether the nearest voxel's label has most of the weight, which spares the vote.
template <class T> DEVICE bool nearest_wins(const T (&x)[8], Real d, Real h, Real w, T& nearest) {
  nearest = x[0];
  if (all_agree(x)) return true;
  T row[4];
  UNROLL for (int k = 0; k < 4; ++k) row[k] = choose(w >= (Real)0.5, x[2 * k + 1], x[2 * k]);
  nearest = choose(d >= (Real)0.5, choose(h >= (Real)0.5, row[3], row[2]), choose(h >= (Real)0.5, row[1], row[0]));
  Real share[4];
  UNROLL for (int k = 0; k < 4; ++k)
    share[k] = choose<Real>(widen(x[2 * k]) == widen(nearest), 1 - w, 0) + choose<Real>(widen(x[2 * k + 1]) == widen(nearest), w, 0);
  return (1 - d) * ((1 - h) * share[0] + h * share[1]) + d * ((1 - h) * share[2] + h * share[3]) > (Real)0.50001;
}

// Makes the results whose neighbours all lie in the box. Clears the flags of those that need more work.
template <int SIZE, class T>
DEVICE void interpolate_inner(const Job& job, const Address (&box)[LANES], const Split (&x)[SIZE][3], bool (&done)[SIZE], T (&values)[LANES][SIZE]) {
  Taps taps[SIZE][3];
  EACH_VALUE UNROLL for (int a = 0; a < 3; ++a) taps[k][a] = inner_taps({done[k] ? x[k][a].index : BEFORE, x[k][a].part}, job.src_stride[a]);
  if constexpr (INTERPOLATION == CUBIC) {
    values[0][0] = interpolate<true>(box[0], taps[0], T{});
  } else {
    T near[SIZE][LANES][8];
#if JOINED
    EACH_VALUE UNROLL for (int j = 0; j < 8; ++j) {
      const Lanes lanes = load_lanes(box, taps[k][0].at[j >> 2].offset + taps[k][1].at[j >> 1 & 1].offset + taps[k][2].at[j & 1].offset);
      UNROLL for (int l = 0; l < LANES; ++l) near[k][l][j] = convert<T>(lanes.at[l]);
    }
#else
    EACH_VALUE UNROLL for (int l = 0; l < LANES; ++l)
      UNROLL for (int j = 0; j < 8; ++j) near[k][l][j] = fetch<true>(box[l], taps[k], j >> 2, j >> 1 & 1, j & 1, T{});
#endif
    EACH_VALUE UNROLL for (int l = 0; l < LANES; ++l) {
      if constexpr (INTERPOLATION == LINEAR) values[l][k] = trilinear(near[k][l], x[k][0].part, x[k][1].part, x[k][2].part);
      else done[k] &= nearest_wins(near[k][l], x[k][0].part, x[k][1].part, x[k][2].part, values[l][k]);
    }
  }
}

template <class T>
DEVICE void interpolate_line(const Launch& launch, const Shared& shared, const Job& job, const Address (&box)[LANES],
                             Sums<Real> (&sums)[LANES], const Line& line, const Path& path) {
  constexpr int SIZE = BLENDED;
  i32 room[3];
  UNROLL for (int a = 0; a < 3; ++a) room[a] = least(job.box[1][a], NEAR - job.box[0][a]);
  for (i32 begin = 0; begin < line.count; begin += SIZE) {
    Split x[SIZE][3];
    bool done[SIZE], any = false;
    EACH_VALUE {
      const Position at = path.at(launch, shared, job, line, begin + k);
      done[k] = !ELASTIC || begin + k < line.count;
      UNROLL for (int a = 0; a < 3; ++a) {
        x[k][a] = split_near(at.at[a]);
        x[k][a].index = (u32)x[k][a].index - job.box[0][a];
        done[k] &= has_all_taps(x[k][a].index, room[a]);
      }
      any |= done[k];
    }
    T values[LANES][SIZE] = {};
    if (any) interpolate_inner(job, box, x, done, values);
    u32 left = 0;
    EACH_VALUE left |= (u32)(!done[k] & (begin + k < line.count)) << k;
    ROLLED for (i32 next = 0; left; ++next, left >>= 1) {
      if (!(left & 1)) continue;
      const Position at = path.at(launch, shared, job, line, begin + next);
      Split far[3];
      UNROLL for (int a = 0; a < 3; ++a) far[a] = split(bounded(at.at[a]), job.box[0][a]);
      T results[LANES];
      interpolate_anywhere(launch, shared, job, results, far);
      EACH_VALUE UNROLL for (int l = 0; l < LANES; ++l) values[l][k] = choose(SIZE == 1 || k == next, results[l], values[l][k]);
    }
    UNROLL for (int l = 0; l < LANES; ++l) finish(launch, shared, job, l, line, begin, values[l], sums[l]);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Triple origin = tile_origin(shared, job, block);
  const Line line = line_of(shared, job, origin);
  Address box[LANES];
  Sums<Real> sums[LANES];
  UNROLL for (int l = 0; l < LANES; ++l) box[l] = box_of(launch, job, job.lane[l]), sums[l] = no_values<Real>();
  const auto take = [&](const Line& part, const Path& path) { take_line(launch, shared, job, box, sums, part, path); };
  if constexpr (INTERPOLATION == NEAREST) each_part(launch, shared, job, line, take);
  else if (is_exact(job)) take(line, {});
  else each_part(launch, shared, job, line, [&](const Line& part, const Path& path) { interpolate_line<Value>(launch, shared, job, box, sums, part, path); });
  if constexpr (STAGED) store_staged(launch, shared, job, origin);
  UNROLL for (int l = 0; l < (MEASURE ? LANES : 0); ++l)
    if (job.lane[l].measure) leave_moments(moments_address(launch, shared.moments, job.first_block + block, LANES, l), sums[l]);
}
