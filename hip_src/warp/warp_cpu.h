// The CPU's walk through a tile, a row at a time. Positions and weights are worked out in loops
// that vectorise, once for all lanes; only the loads go voxel by voxel.
#pragma once

// The rows of a tile are too short for the processor to see them coming.
constexpr i64 CACHE_LINE = 64, ROWS_AHEAD = 2, SLICES_AHEAD = 3;
DEVICE void prefetch(Address one_end, Address other_end) {
  const Address low = least(one_end, other_end), bytes = least<Address>(most(one_end, other_end) - low, RUN * CACHE_LINE);
  for (Address k = 0; k < bytes + CACHE_LINE; k += CACHE_LINE) __builtin_prefetch((const void*)(low + k));
}

// For what is called once a row and lane. Inlined, each copy is vectorised anew, which takes seconds.
#define ONCE __attribute__((noinline)) static

struct Row {
  Triple first;
  int count;
};

template <class T> DEVICE void store_row(const T (&values)[RUN], int count, Address at, i64 step) {
  if (step == sizeof(DST)) EACH_VALUE store(at + k * sizeof(DST), convert<DST>(values[k]));
  else EACH_VALUE store(at + k * step, convert<DST>(values[k]));
}

// Takes a lane's values through its chain, measures them and stores them.
template <class T>
ONCE void finish(const Launch& launch, const Job& job, const Lane& lane, const Row& row, const T (&values)[RUN], Moments& moments) {
  const int count = row.count;
  const i32* first = row.first.at;
  Address at = launch.buffer[1] + lane.dst;
  for (int a = 0; a < 3; ++a) at += (i64)first[a] * job.dst_stride[a];
  const Address ahead = at + ROWS_AHEAD * job.dst_stride[1];
  if (job.dst_stride[2] == sizeof(DST)) prefetch(ahead, ahead + (count - 1) * sizeof(DST));
  const bool chained = SLOTS > 0 && lane.on, measured = MEASURE && lane.measure;
  if (!chained) store_row(values, count, at, job.dst_stride[2]);
  if (!chained && !measured) return;
  Real x[RUN];
  EACH_VALUE x[k] = convert<Real>(values[k]);
  apply_chain(launch, lane, x, count, [&](int k) { return voxel_at(lane, job.size, first[0], first[1], first[2] + k); });
  if (chained) store_row(x, count, at, job.dst_stride[2]);
  if (measured) measure_run(moments, lane, x, count);
}

DEVICE Taken take(Address box, const Tap& tap, Taken fill) { return tap.real ? convert<Taken>(load<SRC>(box + tap.offset)) : fill; }

// A row of an exact map is a line of voxels, of which those from `begin` to `end` lie in the box.
ONCE void copy_row(const Launch& launch, const Shared& shared, const Job& job, const WholeMap& map, const Row& row, Moments* moments) {
  const Triple first = map(row.first);
  i64 begin = 0, end = row.count, offset = 0, step = 0, ahead = 0;
  for (int a = 0; a < 3; ++a) {
    const i64 n = job.box[1][a], pace = (i32)map.entry[a][2], speed = pace < 0 ? -pace : pace;
    const i64 from = pace < 0 ? n - 1 - first.at[a] : first.at[a];
    if (from < 0) begin = most(begin, speed ? (speed - 1 - from) / speed : RUN);
    if (from + (row.count - 1) * speed >= n) end = least(end, from < n ? (n - 1 - from) / speed + 1 : 0);
    offset += (u64)first.at[a] * job.src_stride[a], step += (u64)pace * job.src_stride[a];
    ahead += (u64)(i32)map.entry[a][1] * job.src_stride[a] * ROWS_AHEAD;
  }
  if (begin >= end) begin = end = 0;
  _Pragma("GCC unroll 1") for (int l = 0; l < LANES; ++l) {
    const Address box = box_of(launch, job, job.lane[l]), at = box + offset;
    const Taken fill = fill_of<Taken>(launch, shared, job.lane[l]);
    Taken values[RUN];
    auto copy = [&](i64 by) { for (i64 k = begin; k < end; ++k) values[k] = convert<Taken>(load<SRC>(at + k * by)); };
    auto extend = [&](int low, int high) {
      if (shared.border == CONSTANT || shared.border == HARD) for (int k = low; k < high; ++k) values[k] = fill;
      else for (int k = low; k < high; ++k) values[k] = take(box, tap_at(shared, job, map({{row.first.at[0], row.first.at[1], row.first.at[2] + k}})), fill);
    };
    if (begin < end && -CACHE_LINE < step && step < CACHE_LINE) prefetch(at + ahead + begin * step, at + ahead + (end - 1) * step);
    if (step == (i64)sizeof(SRC)) copy(sizeof(SRC));
    else if (step == -(i64)sizeof(SRC)) copy(-(i64)sizeof(SRC));
    else copy(step);
    extend(0, begin), extend(end, row.count);
    finish(launch, job, job.lane[l], row, values, moments[l]);
  }
}

DEVICE void place_row(const Launch& launch, const Shared& shared, const Job& job, const Row& row, f64 (&x)[3][RUN]) {
  const i32 d = row.first.at[0], h = row.first.at[1], w = row.first.at[2], count = row.count;
  UNROLL for (int a = 0; a < 3; ++a) EACH_VALUE x[a][k] = affine(job, a, d, h, w + k);
#if DISPLACED
  for (int a = 0; a < 3; ++a) EACH_VALUE x[a][k] += displacement(launch, job, a, d, h, w + k);
#elif ELASTIC
  if (!job.bends) return;
  for (i32 begin = 0; begin < count;) {
    const Cubic by = spline_from(launch, shared, job, {{d, h, w + begin}}, 1, count - begin);
    UNROLL for (int a = 0; a < 3; ++a)
      for (int k = 0; k < by.count; ++k) x[a][begin + k] += by.at(a, k);
    begin += by.count;
  }
#endif
}

DEVICE void take_row(const Launch& launch, const Shared& shared, const Job& job, const Row& row, const f64 (&x)[3][RUN], Moments* moments) {
  const int count = row.count;
  i32 index[3][RUN];
  for (int a = 0; a < 3; ++a) EACH_VALUE index[a][k] = nearest_index(launch, shared, job, x[a][k], a);
  Tap taps[RUN];
  EACH_VALUE taps[k] = tap_at(shared, job, {{index[0][k], index[1][k], index[2][k]}});
  for (int l = 0; l < LANES; ++l) {
    const Address box = box_of(launch, job, job.lane[l]);
    const Taken fill = fill_of<Taken>(launch, shared, job.lane[l]);
    Taken values[RUN];
    EACH_VALUE values[k] = take(box, taps[k], fill);
    finish(launch, job, job.lane[l], row, values, moments[l]);
  }
}

// The positions of a row, split.
struct Splits {
  i32 index[3][RUN];
  Real part[3][RUN];
  Offset offset[RUN];  // of an inner position's first neighbour, and 0 for the others
  i32 inner[RUN], outside[RUN];
};

struct Pair {
  SRC at[2];
};

// Lines up the neighbours of the disputed positions, so that their votes vectorise.
template <class T> DEVICE void settle(const SRC (&pairs)[4][2 * RUN], const Splits& s, const int* disputed, int count, T (&values)[RUN]) {
  typedef decltype(+widen(T{})) Label;  // no narrower than the weights
  Label labels[8][RUN], winners[RUN];
  Real part[3][RUN];
  for (int b = 0; b < count; ++b) {
    const int k = disputed[b];
    UNROLL for (int j = 0; j < 8; ++j) labels[j][b] = widen(convert<T>(pairs[j / 2][2 * k + j % 2]));
    UNROLL for (int a = 0; a < 3; ++a) part[a][b] = s.part[a][k];
  }
  for (int b = 0; b < count; ++b) {
    Label x[8];
    UNROLL for (int j = 0; j < 8; ++j) x[j] = labels[j][b];
    winners[b] = vote(x, part[0][b], part[1][b], part[2][b]);
  }
  for (int b = 0; b < count; ++b) values[disputed[b]] = convert<T>(winners[b]);
}

// Right for the inner positions, of which there must be one.
template <class T> ONCE void interpolate_inner(const Job& job, Address box, const Splits& s, int begin, int end, T (&values)[RUN]) {
  const i64 deep = job.src_stride[0], high = job.src_stride[1], wide = job.src_stride[2];
  if constexpr (INTERPOLATION == CUBIC) {
    for (int k = begin; k < end; ++k) {
      if (!s.inner[k]) continue;
      Taps taps[3];
      UNROLL for (int a = 0; a < 3; ++a) taps[a] = inner_taps({s.index[a][k], s.part[a][k]}, job.src_stride[a]);
      values[k] = interpolate<true>(box, taps, T{});
    }
  } else {
    SRC pairs[4][2 * RUN];
    const Address rows[4] = {box, box + high, box + deep, box + deep + high};
    if (wide == sizeof(SRC)) {
      // A turned row crosses cache lines in no order that the processor can guess.
      Address ahead = box;
      for (int a = 0; a < 3; ++a) ahead += whole(bounded(SLICES_AHEAD * job.matrix[a][0] + 0.5)) * job.src_stride[a];
      for (int k = begin; k < end; ++k) {
        __builtin_prefetch((const void*)(ahead + s.offset[k]), 0, 2);
        UNROLL for (int r = 0; r < 4; ++r) {
          const Pair pair = load<Pair>(rows[r] + s.offset[k]);
          COPY_BYTES(pairs[r] + 2 * k, &pair, sizeof pair);
        }
      }
    } else {
      for (int k = begin; k < end; ++k) UNROLL for (int j = 0; j < 8; ++j) pairs[j / 2][2 * k + j % 2] = load<SRC>(rows[j / 2] + s.offset[k] + j % 2 * wide);
    }
    u8 settled[RUN];
    for (int k = begin; k < end; ++k) {
      T x[8];
      UNROLL for (int j = 0; j < 8; ++j) x[j] = convert<T>(pairs[j / 2][2 * k + j % 2]);
      if constexpr (INTERPOLATION == LINEAR) values[k] = trilinear(x, s.part[0][k], s.part[1][k], s.part[2][k]);
      else values[k] = x[0], settled[k] = all_agree(x);
    }
    if constexpr (INTERPOLATION == LABEL) {
      int disputed[RUN], count = 0;
      for (int k = begin; k < end; ++k) disputed[count] = k, count += !settled[k];
      settle(pairs, s, disputed, count, values);
    }
  }
}

template <class T>
DEVICE void interpolate_row(const Launch& launch, const Shared& shared, const Job& job, const Row& row, const f64 (&x)[3][RUN], Moments* moments) {
  const int count = row.count;
  Splits s;
  EACH_VALUE s.offset[k] = 0, s.inner[k] = 1, s.outside[k] = 0;
  for (int a = 0; a < 3; ++a) {
    const i32 start = job.box[0][a], n = job.box[1][a];
    const Offset stride = job.src_stride[a];
    EACH_VALUE {
      const Split along = split(bounded(x[a][k]), start);
      s.index[a][k] = along.index, s.part[a][k] = along.part;
      s.inner[k] &= has_all_taps(along.index, n);
      s.offset[k] = s.inner[k] ? s.offset[k] + along.index * stride : 0;
    }
  }
  int inner = 0, begin = 0, end = count;
  EACH_VALUE inner += s.inner[k];
  while (begin < end && !s.inner[begin]) ++begin;
  while (begin < end && !s.inner[end - 1]) --end;
  for (int a = 0; inner < count && a < 3; ++a) {
    const i32 n = job.box[1][a], border = shared.border;
    EACH_VALUE s.outside[k] |= is_outside({s.index[a][k], s.part[a][k]}, n, border);
  }
  T values[LANES][RUN];
  for (int l = 0; l < LANES; ++l) interpolate_inner(job, box_of(launch, job, job.lane[l]), s, begin, end, values[l]);
  T fills[LANES];
  for (int l = 0; l < LANES; ++l) fills[l] = fill_of<T>(launch, shared, job.lane[l]);
  if (inner < count) EACH_VALUE {
    if (s.inner[k]) continue;
    T results[LANES];
    if (!s.outside[k]) interpolate_anywhere(launch, shared, job, results, {{s.index[0][k], s.part[0][k]}, {s.index[1][k], s.part[1][k]}, {s.index[2][k], s.part[2][k]}});
    UNROLL for (int l = 0; l < LANES; ++l) values[l][k] = s.outside[k] ? fills[l] : results[l];
  }
  for (int l = 0; l < LANES; ++l) finish(launch, job, job.lane[l], row, values[l], moments[l]);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Triple origin = tile_origin(shared, job, block);
  const WholeMap map(job);
  Moments moments[LANES];
  for (Moments& m : moments) m = no_values<f64>();
  for (i32 d = origin.at[0]; d < least(origin.at[0] + (1 << shared.tile_bits[0]), job.size[0]); ++d) {
    for (i32 h = origin.at[1]; h < least(origin.at[1] + (1 << shared.tile_bits[1]), job.size[1]); ++h) {
      const Row row = {{{d, h, origin.at[2]}}, least(RUN, job.size[2] - origin.at[2])};
      if (is_exact(job)) {
        copy_row(launch, shared, job, map, row, moments);
        continue;
      }
      f64 x[3][RUN];
      place_row(launch, shared, job, row, x);
      if constexpr (INTERPOLATION == NEAREST) take_row(launch, shared, job, row, x, moments);
      else interpolate_row<Value>(launch, shared, job, row, x, moments);
    }
  }
  for (int l = 0; MEASURE && l < LANES; ++l)
    if (job.lane[l].measure) store_moments(moments_address(launch, shared.moments, job.first_block + block, LANES, l), moments[l]);
}
