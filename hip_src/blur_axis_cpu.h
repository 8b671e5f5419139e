// The CPU's loop for blur_axis.hip. It keeps as many rows, blurred along W, as the blur along H needs.
#pragma once
#include "gaussian.h"

constexpr int VECTOR = 32 / sizeof(Real);
typedef Real Vector __attribute__((vector_size(32)));

// The weighted sum of the rows `middle[-radius]` to `middle[radius]`. Sums stay in registers.
template <int VECTORS>
static __attribute__((noinline)) void weigh(Real* out, const Real* const* middle, const Real* weights, i32 radius, i32 count, i32 first = 0) {
  for (; first + (VECTORS - 1) * VECTOR < count; first += VECTORS * VECTOR) {  // rows have room for whole vectors
    const auto at = [&](i32 k, int v) {
      Vector values;
      COPY_BYTES(&values, middle[k] + first + v * VECTOR, sizeof values);
      return values;
    };
    Vector sum[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; ++v) sum[v] = at(0, v) * weights[0];
    for (i32 k = 1; k <= radius; ++k) {
      UNROLL for (int v = 0; v < VECTORS; ++v) sum[v] += (at(-k, v) + at(k, v)) * weights[k];
    }
    UNROLL for (int v = 0; v < VECTORS; ++v) COPY_BYTES(out + first + v * VECTOR, sum + v, sizeof(Vector));
  }
  if constexpr (VECTORS > 1)
    if (first < count) weigh<VECTORS / 2>(out, middle, weights, radius, count, first);
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  static_assert(TILE_W % VECTOR == 0 && TILE_W <= RUN, "a row is whole vectors, and one run");
  constexpr int TAPS = 2 * RADIUS + 1;
  const i32 radius_h = radius_of(shared, job, box, 1), radius_w = radius_of(shared, job, box, 2);
  Real weights_h[RADIUS + 1], weights_w[RADIUS + 1];
  find_weights(weights_h, radius_h, job.sigma[1]), find_weights(weights_w, radius_w, job.sigma[2]);

  alignas(64) Real lines[2][TILE_W + 2 * RADIUS], ring[TAPS][TILE_W], x[RUN];
  const i32 kept = 2 * radius_h + 1, rows = box.height + 2 * radius_h, length = box.width + 2 * radius_w;
  const Real *line_taps[2][TAPS], *row_taps[2 * TAPS];
  for (i32 k = 0; k <= 2 * radius_w; ++k) line_taps[0][k] = lines[0] + k, line_taps[1][k] = lines[1] + k;
  for (i32 k = 0; k < kept; ++k) row_taps[k] = row_taps[kept + k] = ring[k];
  for (i32 i = box.width; i % VECTOR; ++i) {  // leftovers there might be subnormal, and so slow
    lines[0][2 * radius_w + i] = lines[1][2 * radius_w + i] = 0;
    for (i32 k = 0; k < kept; ++k) ring[k][i] = 0;
  }

  // A line is read a turn after it is written: unaligned loads of fresh stores would stall.
  const i32 lag = radius_w > 0;
  for (i32 d = box.d; d < box.d + box.depth; ++d)
    for (i32 row = 0, slot = 0; row < rows + lag; ++row) {
      if (row < rows) load_line(shared, box, lag ? lines[row & 1] : ring[slot], length, d, box.h + row - radius_h, box.w - radius_w);
      if (row < lag) continue;
      if (lag) weigh<8>(ring[slot], line_taps[~row & 1] + radius_w, weights_w, radius_w, box.width);
      slot = slot + 1 < kept ? slot + 1 : 0;
      const i32 done = row - lag - 2 * radius_h;
      if (done < 0) continue;
      weigh<8>(x, row_taps + slot + radius_h, weights_h, radius_h, box.width);
      put_run(box, tally, x, box.width, d, box.h + done);
    }
}
