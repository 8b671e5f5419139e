// The CPU's loop for blur.hip. A box's slices stay in the cache. Their rows follow each other with
// no more than their margins between them, so one loop blurs many rows, however short they are.
#pragma once
#include "filter/gaussian.h"

// The weighted sum of 2 * radius + 1 rows, where `row_at(0)` is the middle one. Each radius has a
// loop with its taps unrolled.
template <int R = RADIUS, class RowAt>
DEVICE void weigh(Real* __restrict out, const Real* weights, i32 radius, i32 count, const RowAt& row_at) {
  if constexpr (R > 0)
    if (radius < R) return weigh<R - 1>(out, weights, radius, count, row_at);
  const Real* row[2 * R + 1];
  Real weight[R + 1];
  UNROLL for (int k = 0; k <= 2 * R; ++k) row[k] = row_at(k - R);
  UNROLL for (int k = 0; k <= R; ++k) weight[k] = weights[k];
  for (i64 i = 0; i < count; i += VECTOR) {  // rows have room for whole vectors
    Vector sum = vector_at(row[R] + i) * weight[0];
    UNROLL for (int k = 1; k <= R; ++k) sum += (vector_at(row[R - k] + i) + vector_at(row[R + k] + i)) * weight[k];
    COPY_BYTES(out + i, &sum, sizeof sum);
  }
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  static_assert(TILE_W % VECTOR == 0 && TILE_W <= RUN, "a row is whole vectors, and one run");
  constexpr int TAPS = 2 * RADIUS + 1, PITCH = TILE_W + 8, BAND = 4 * PITCH;
  i32 radius[3];
  Real weights[3][RADIUS + 1];
  for (int axis = 0; axis < 3; ++axis) find_weights(weights[axis], radius[axis] = radius_of(shared, job, box, axis), job.sigma[axis]);
  const Reach along_d(shared, box, 0, radius[0]), along_h(shared, box, 1, radius[1]);
  const Lines source(shared, box, radius[2]);
  const i32 pitch = box.width + 2 * radius[2] + VECTOR - 1 & -VECTOR, band = BAND / pitch, kept = 2 * radius[0] + 1;

  // The padding keeps the slices from falling on the same sets of the cache.
  alignas(64) Real lines[BAND + 16] = {}, across[(TILE_H + 2 * RADIUS) * PITCH], slices[TAPS][TILE_H * PITCH + 80], x[RUN];
  const auto across_at = [&](i32 h) { return across + (h - box.h + radius[1]) * pitch; };
  const auto slice_at = [&](i32 d) { return slices[(d - along_d.begin) % kept]; };
  const auto make_slice = [&](i32 d) {
    for (i32 h = along_h.begin; h < along_h.end; h += band) {
      const i32 rows = least(band, along_h.end - h);
      source.load(lines, pitch, d, h, rows);
      weigh(across_at(h), weights[2], radius[2], rows * pitch, [&](int k) { return lines + radius[2] + k; });
    }
    const auto repeat = [&](i32 h) { COPY_BYTES(across_at(h), across_at(along_h.source(h)), pitch * sizeof(Real)); };
    for (i32 h = box.h - radius[1]; h < along_h.begin; ++h) repeat(h);
    for (i32 h = along_h.end; h < box.h + box.height + radius[1]; ++h) repeat(h);
    weigh(slice_at(d), weights[1], radius[1], box.height * pitch, [&](int k) { return across_at(box.h + k); });
  };

  for (i32 d = box.d, made = along_d.begin; d < box.d + box.depth; ++d) {
    while (made < least(d + radius[0] + 1, along_d.end)) make_slice(made++);
    const Real* taps[TAPS];
    for (i32 k = -radius[0]; k <= radius[0]; ++k) taps[RADIUS + k] = slice_at(along_d.source(d + k));
    for (i32 row = 0; row < box.height; ++row) {
      weigh(x, weights[0], radius[0], box.width, [&](int k) { return taps[RADIUS + k] + row * pitch; });
      put_run(box, tally, x, box.width, d, box.h + row);
    }
  }
}
