// The CPU's loop for blur.hip. A box's slices stay in the cache.
#pragma once
#include "gaussian.h"

// The weighted sum of 2 * radius + 1 rows. Each radius has a loop with its taps unrolled.
template <int R = RADIUS>
static __attribute__((noinline)) void weigh(Real* __restrict out, const Real* const* rows, const Real* weights, i32 radius, i32 count) {
  if constexpr (R > 0)
    if (radius < R) return weigh<R - 1>(out, rows, weights, radius, count);
  const Real* row[2 * R + 1];
  Real weight[R + 1];
  UNROLL for (int k = 0; k <= 2 * R; ++k) row[k] = rows[k];
  UNROLL for (int k = 0; k <= R; ++k) weight[k] = weights[k];
  for (i64 i = 0; i < (count + 15 & ~15); ++i) {  // rows have room for whole vectors
    Real sum = row[R][i] * weight[0];
    UNROLL for (int k = 1; k <= R; ++k) sum += (row[R - k][i] + row[R + k][i]) * weight[k];
    out[i] = sum;
  }
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  static_assert(TILE_W % 16 == 0 && TILE_W <= RUN, "a row is whole vectors, and one run");
  constexpr int TAPS = 2 * RADIUS + 1;
  i32 radius[3];
  Real weights[3][RADIUS + 1];
  for (int axis = 0; axis < 3; ++axis) find_weights(weights[axis], radius[axis] = radius_of(shared, job, box, axis), job.sigma[axis]);

  // The padding keeps the slices from falling on the same sets of the cache.
  alignas(64) Real lines[2][TILE_W + 16 + 2 * RADIUS] = {}, across[TILE_H + 2 * RADIUS][TILE_W], slices[TAPS][TILE_H * TILE_W + 80], x[RUN];
  const Real *line_taps[2][TAPS], *row_taps[TILE_H + 2 * RADIUS], *slice_taps[TAPS];
  for (int k = 0; k < TAPS; ++k) line_taps[0][k] = lines[0] + k, line_taps[1][k] = lines[1] + k;
  for (int k = 0; k < TILE_H + 2 * RADIUS; ++k) row_taps[k] = across[k];

  const i32 kept = 2 * radius[0] + 1, rows = box.height + 2 * radius[1];
  for (i32 step = 0; step < box.depth + kept - 1; ++step) {
    Real* ring[TAPS];  // oldest first
    for (i32 k = 0; k < kept; ++k) ring[k] = slices[(step + 1 + k) % kept];
    // A line is read a turn after it is written: unaligned loads of fresh stores would stall.
    for (i32 row = 0; row <= rows; ++row) {
      if (row < rows)
        load_line(shared, box, lines[row & 1], box.width + 2 * radius[2], box.d + step - radius[0], box.h + row - radius[1], box.w - radius[2]);
      if (row > 0) weigh(across[row - 1], line_taps[~row & 1], weights[2], radius[2], box.width);
      const i32 done = row - 1 - 2 * radius[1];
      if (done < 0) continue;
      weigh(ring[kept - 1] + done * TILE_W, row_taps + done, weights[1], radius[1], box.width);
      if (step < kept - 1) continue;
      for (i32 k = 0; k < kept; ++k) slice_taps[k] = ring[k] + done * TILE_W;
      weigh(x, slice_taps, weights[0], radius[0], box.width);
      put_run(box, tally, x, box.width, box.d + step - (kept - 1), box.h + done);
    }
  }
}
