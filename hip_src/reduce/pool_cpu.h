// Pooling on the CPU. A piece of a row of results takes in one tap at a time, in vectors.
#pragma once

constexpr i64 PIECE = 256, SHORT = 32;  // short rows share a piece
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

// Some results: `count` windows from `first` on along W, in each of `rows` rows.
struct Piece {
  u32 depth, height;
  i64 rows, first, count;
};

// Takes in the piece's taps with number `j` along H, on one plane of src.
DEVICE void take_rows(const Shared& shared, const Job& job, Value* values, Address plane, const Piece& piece, u32 j) {
  const i64 stride = shared.stride[2], extent = job.extent[2], step = stride * job.src_stride[W];
  for (i64 tap = 0; tap < shared.taps[2]; ++tap) {
    i64 origin = piece.first * stride - shared.padding[2] + tap * shared.dilation[2], begin = 0, end = piece.count;
    while (begin < end && origin + begin * stride < 0) ++begin;
    while (begin < end && origin + (end - 1) * stride >= extent) --end;
    for (i64 row = 0; row < piece.rows; ++row) {
      const u32 h = tap_index(shared, 1, piece.height + row, j);
      if (h >= job.extent[1]) continue;
      const Address from = plane + h * job.src_stride[H] + (origin + begin * stride) * job.src_stride[W];
      Value* own = values + (row * piece.count + begin) * LANES;
      // A constant step lets the compiler use vector loads.
      if (step == IN_BYTES) take_in(own, from, IN_BYTES, end - begin);
      else if (step == 2 * IN_BYTES) take_in(own, from, 2 * IN_BYTES, end - begin);
      else take_in(own, from, step, end - begin);
    }
  }
}

DEVICE void pool_piece(const Shared& shared, const Job& job, Address src, Address dst, const Piece& piece) {
  const i64 count = piece.count, step = job.dst_stride[W];
  Value values[PIECE * LANES];
  for (i64 v = 0; v < piece.rows * count * LANES; ++v) values[v] = neutral();
  for (u32 i = 0; i < shared.taps[0]; ++i) {
    const u32 d = tap_index(shared, 0, piece.depth, i);
    for (u32 j = 0; d < job.extent[0] && j < shared.taps[1]; ++j) take_rows(shared, job, values, src + d * job.src_stride[D], piece, j);
  }
  for (i64 row = 0; row < piece.rows; ++row) {
    const REAL plane_taps = counted_taps(shared, job, 0, piece.depth + 1 == job.size[D]) *
                            counted_taps(shared, job, 1, piece.height + row + 1 == job.size[H]);
    const Value* own = values + row * count * LANES;
    const Address to = dst + row * job.dst_stride[H] + piece.first * step;
    const REAL taps = plane_taps * counted_taps(shared, job, 2, false);
    if (step == OUT_BYTES) give_out(own, taps, to, OUT_BYTES, count);
    else give_out(own, taps, to, step, count);
    if (!MAXIMUM && piece.first + count == job.size[W])
      give_out(own + (count - 1) * LANES, plane_taps * counted_taps(shared, job, 2, true), to + (count - 1) * step, step, 1);
  }
}

DEVICE void run(const Launch& launch, const Shared& table_shared, const Job& table_job, u32 block) {
  const Shared shared = table_shared;  // copies that stores cannot alias
  const Job job = table_job;
  const u64 first = (u64)block * shared.block_rows, end = least<u64>(first + shared.block_rows, job.steps);
  const i64 width = job.size[W], together = width > SHORT || (ALONG_C && job.size[C] > 1) ? 1 : PIECE / width;
  for (u64 row = first; row < end;) {
    u64 index = row;
    u32 at[4];
    if (ALONG_C) at[C] = LANES * peel(index, job.size[C], job.by_size[C]);
    UNROLL for (int k = H; k >= D; --k) at[k] = peel(index, job.size[k], job.by_size[k]);
    if (!ALONG_C) at[C] = peel(index, job.size[C], job.by_size[C]);
    at[N] = (u32)index;
    Address src = launch.buffer[0] + job.src + at[N] * job.src_stride[N] + at[C] * job.src_stride[C];
    Address dst = launch.buffer[1] + job.dst;
    UNROLL for (int k = N; k <= H; ++k) dst += at[k] * job.dst_stride[k];
    const i64 rows = least<i64>(together, least<u64>(end - row, job.size[H] - at[H]));
    for (i64 w = 0; w < width; w += PIECE) pool_piece(shared, job, src, dst, {at[D], at[H], rows, w, least(PIECE, width - w)});
    row += rows;
  }
}
