// The CPU's loop for blur_axis.hip. It keeps as many rows, blurred along W, as the blur along H needs.
#pragma once
#include "filter/gaussian.h"

// The weighted sum of the rows `middle[-radius]` to `middle[radius]`. Sums stay in registers.
template <int VECTORS = 8>
static __attribute__((noinline)) void weigh(Real* out, const Real* const* middle, const Real* weights, i32 radius, i32 count, i32 first = 0) {
  for (; first + (VECTORS - 1) * VECTOR < count; first += VECTORS * VECTOR) {  // rows have room for whole vectors
    const auto at = [&](i32 k, int v) { return vector_at(middle[k] + first + v * VECTOR); };
    Vector sum[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; ++v) sum[v] = at(0, v) * weights[0];
    for (i32 k = 1; k <= radius; ++k) {
      UNROLL for (int v = 0; v < VECTORS; ++v) sum[v] += (at(-k, v) + at(k, v)) * weights[k];
    }
    UNROLL for (int v = 0; v < VECTORS; ++v) {
      const Vector done = sum[v];
      COPY_BYTES(out + first + v * VECTOR, &done, sizeof done);
    }
  }
  if constexpr (VECTORS > 1)
    if (first < count) weigh<VECTORS / 2>(out, middle, weights, radius, count, first);
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  static_assert(TILE_W % VECTOR == 0 && TILE_W <= RUN, "a row is whole vectors, and one run");
  constexpr int TAPS = 2 * RADIUS + 1;
  const i32 radius_h = radius_in_pass(shared, job, box, 1), radius_w = radius_in_pass(shared, job, box, 2);
  Real weights_h[RADIUS + 1], weights_w[RADIUS + 1];
  find_weights(weights_h, radius_h, job.sigma[1]), find_weights(weights_w, radius_w, job.sigma[2]);
  const Reach along_h(shared, box, 1, radius_h);
  const Lines source(shared, box, radius_w);

  alignas(64) Real lines[2][TILE_W + 2 * RADIUS], ring[TAPS * TILE_W], x[RUN];
  const i32 kept = least(2 * radius_h + 1, along_h.end - along_h.begin), pitch = box.width + VECTOR - 1 & -VECTOR;
  const auto ring_at = [&](i32 h) { return ring + (h - along_h.begin) % kept * pitch; };
  const Real *line_taps[2][TAPS], *row_taps[TILE_H + 2 * RADIUS];
  for (i32 k = 0; k <= 2 * radius_w; ++k) line_taps[0][k] = lines[0] + k, line_taps[1][k] = lines[1] + k;
  for (i32 k = 0; k < box.height + 2 * radius_h; ++k) row_taps[k] = ring_at(along_h.source(box.h + k - radius_h));
  for (i32 i = box.width; i < pitch; ++i) {  // leftovers there might be subnormal, and so slow
    lines[0][2 * radius_w + i] = lines[1][2 * radius_w + i] = 0;
    for (i32 k = 0; k < kept; ++k) ring[k * pitch + i] = 0;
  }

  for (i32 d = box.d; d < box.d + box.depth; ++d) {
    // A line is read a turn after it is written: unaligned loads of fresh stores would stall.
    const auto load = [&](i32 h) { source.load(lines[h & 1], 0, d, h, h < along_h.end); };
    if (radius_w) load(along_h.begin);
    for (i32 row = 0, made = along_h.begin; row < box.height; ++row) {
      for (; made < least(box.h + row + radius_h + 1, along_h.end); ++made) {
        Real* slot = (Real*)row_taps[made - box.h + radius_h];
        if (!radius_w) source.load(slot, 0, d, made, 1);
        else load(made + 1), weigh(slot, line_taps[made & 1] + radius_w, weights_w, radius_w, box.width);
      }
      weigh(x, row_taps + row + radius_h, weights_h, radius_h, box.width);
      put_run(box, tally, x, box.width, d, box.h + row);
    }
  }
}
