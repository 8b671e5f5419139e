// Pooling on the CPU. A piece of a row of results takes in one tap at a time, in vectors.
#pragma once

constexpr i64 PIECE = 256;
constexpr i64 IN_BYTES = sizeof(IN) * LANES, OUT_BYTES = sizeof(OUT) * LANES;

DEVICE void take_in(Value* __restrict values, Address from, i64 step, i64 count) {
  for (i64 w = 0; w < count; ++w)
    UNROLL for (int lane = 0; lane < LANES; ++lane) {
      Value& value = values[w * LANES + lane];
      value = combine(value, (Value)widen(load<IN>(from + w * step + lane * sizeof(IN))));
    }
}

DEVICE void give_out(const Value* __restrict values, REAL taps, Address to, i64 step, i64 count) {
  for (i64 w = 0; w < count; ++w)
    UNROLL for (int lane = 0; lane < LANES; ++lane)
      store(to + w * step + lane * sizeof(OUT), finish(values[w * LANES + lane], taps));
}

// For `count` windows from `first` on, takes in their taps on one row of src.
DEVICE void take_row(const Shared& shared, const Job& job, Value* values, Address row, i64 first, i64 count) {
  const i64 stride = shared.stride[2], extent = job.extent[2], step = stride * job.src_stride[W];
  for (i64 tap = 0; tap < shared.taps[2]; ++tap) {
    i64 origin = first * stride - shared.padding[2] + tap * shared.dilation[2], begin = 0, end = count;
    while (begin < end && origin + begin * stride < 0) ++begin;
    while (begin < end && origin + (end - 1) * stride >= extent) --end;
    Address from = row + (origin + begin * stride) * job.src_stride[W];
    // A constant step lets the compiler use vector loads.
    if (step == IN_BYTES) take_in(values + begin * LANES, from, IN_BYTES, end - begin);
    else if (step == 2 * IN_BYTES) take_in(values + begin * LANES, from, 2 * IN_BYTES, end - begin);
    else take_in(values + begin * LANES, from, step, end - begin);
  }
}

DEVICE void pool_row(const Shared& shared, const Job& job, Address src, Address dst, u32 depth, u32 height) {
  const i64 width = job.size[W], step = job.dst_stride[W];
  const REAL plane_taps = counted_taps(shared, job, 0, depth + 1 == job.size[D]) *
                          counted_taps(shared, job, 1, height + 1 == job.size[H]);
  for (i64 first = 0; first < width; first += PIECE) {
    const i64 count = least(PIECE, width - first);
    Value values[PIECE * LANES];
    for (i64 v = 0; v < count * LANES; ++v) values[v] = neutral();
    for (u32 i = 0; i < shared.taps[0]; ++i)
      for (u32 j = 0; j < shared.taps[1]; ++j) {
        u32 d = tap_index(shared, 0, depth, i), h = tap_index(shared, 1, height, j);
        if (d < job.extent[0] && h < job.extent[1])
          take_row(shared, job, values, src + d * job.src_stride[D] + h * job.src_stride[H], first, count);
      }
    REAL taps = plane_taps * counted_taps(shared, job, 2, false);
    if (step == OUT_BYTES) give_out(values, taps, dst + first * step, OUT_BYTES, count);
    else give_out(values, taps, dst + first * step, step, count);
    if (!MAXIMUM && first + count == width) {
      taps = plane_taps * counted_taps(shared, job, 2, true);
      give_out(values + (count - 1) * LANES, taps, dst + (width - 1) * step, step, 1);
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& table_shared, const Job& table_job, u32 block) {
  const Shared shared = table_shared;  // copies that stores cannot alias
  const Job job = table_job;
  const u64 first = (u64)block * shared.block_rows;
  for (u64 row = first; row < least<u64>(first + shared.block_rows, job.steps); ++row) {
    u64 index = row;
    u32 at[4];
    if (ALONG_C) at[C] = LANES * peel(index, job.size[C], job.by_size[C]);
    UNROLL for (int k = H; k >= D; --k) at[k] = peel(index, job.size[k], job.by_size[k]);
    if (!ALONG_C) at[C] = peel(index, job.size[C], job.by_size[C]);
    at[N] = (u32)index;
    Address src = launch.buffer[0] + job.src + at[N] * job.src_stride[N] + at[C] * job.src_stride[C];
    Address dst = launch.buffer[1] + job.dst;
    UNROLL for (int k = N; k <= H; ++k) dst += at[k] * job.dst_stride[k];
    pool_row(shared, job, src, dst, at[D], at[H]);
  }
}
