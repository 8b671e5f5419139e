// A Gaussian blur along one axis, for radii too large for blur.hip.
//
//   RADIUS  the most that a job may have
#include "gaussian.h"

#if RPP3D_CPU

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  const i32 axis = shared.axis, radius = radius_of(job, axis);
  Real weights[RADIUS + 1], line[TILE_W + 2 * RADIUS], x[RUN];
  find_weights(weights, radius, job.sigma[axis]);
  for (i32 d = box.d; d < box.d + box.depth; ++d)
    for (i32 h = box.h; h < box.h + box.height; ++h) {
      if (axis == 2) load_line(shared, box, line, box.width + 2 * radius, d, h, box.w - radius);
      for (i32 i = 0; i < box.width; ++i) x[i] = 0;
      for (i32 k = -radius; k <= radius; ++k) {
        if (axis != 2) load_line(shared, box, line, box.width, axis == 0 ? d + k : d, axis == 1 ? h + k : h, box.w);
        const Real weight = weights[most(k, -k)], *tap = axis == 2 ? line + radius + k : line;
        for (i32 i = 0; i < box.width; ++i) x[i] += tap[i] * weight;
      }
      put_run(box, tally, x, box.width, d, h);
    }
}

#else

constexpr int ROWS = TILE_H * TILE_W / THREADS;  // a thread makes so many neighbours along H

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  __shared__ Real bells[RADIUS + 1];
  const i32 axis = shared.axis, radius = axis == 0 ? radius_of(job, 0) : axis == 1 ? radius_of(job, 1) : radius_of(job, 2);
  for (i32 k = threadIdx.x; k <= radius; k += THREADS) bells[k] = bell(k, axis == 0 ? job.sigma[0] : axis == 1 ? job.sigma[1] : job.sigma[2]);
  __syncthreads();
  const i32 row = threadIdx.x / TILE_W * ROWS, column = threadIdx.x % TILE_W, count = box.height - row;
  if (column >= box.width || count <= 0) return;

  const Geometry& geometry = box.geometry;
  const Offset stride[3] = {(Offset)geometry.src_stride[0], (Offset)geometry.src_stride[1], (Offset)geometry.src_stride[2]};
  const Offset step = axis == 0 ? stride[0] : axis == 1 ? stride[1] : stride[2];
  const i32 size = axis == 0 ? geometry.size[0] : axis == 1 ? geometry.size[1] : geometry.size[2], w = box.w + column;
  const Real share = 1 / total_weight(bells, radius);
  for (i32 d = box.d; d < box.d + box.depth; ++d) {
    i32 centre[ROWS];
    Address line[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const i32 h = box.h + row + least(r, count - 1);
      centre[r] = axis == 0 ? d : axis == 1 ? h : w;
      line[r] = box.src + (d * stride[0] + h * stride[1] + w * stride[2] - centre[r] * step);
    }
    Real x[ROWS] = {};
    for (i32 k = -radius; k <= radius; ++k) {
      const Real weight = bells[most(k, -k)] * share;
      i32 index[ROWS];
      UNROLL for (int r = 0; r < ROWS; ++r) index[r] = follow(centre[r] + k, size, shared.border).index;
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Real value = convert<Real>(load<SRC>(line[r] + most(index[r], 0) * step));
        x[r] += (index[r] < 0 ? shared.fill : value) * weight;
      }
    }
    put_values<false>(box, tally, x, count, d, box.h + row, w);
  }
}

#endif
#include "entry.h"
