// The taps of a Gaussian filter, as SciPy has them.
#pragma once
#include "border.h"
#include "filter.h"

// On an axis of one voxel all taps read that voxel, unless they read the fill.
DEVICE i32 radius_of(const Shared& shared, const Job& job, const Box& box, int axis) {
  const bool mixes = box.geometry.size[axis] > 1 || shared.border == CONSTANT;
  return mixes && job.sigma[axis] > (Real)1e-15 ? job.extent[axis] : 0;
}

// The weight of the tap at distance k, before all are scaled to sum to 1.
DEVICE f32 bell(i32 k, f32 sigma) { return k ? MATH(expf)(-0.5f * (k / sigma) * (k / sigma)) : 1; }
DEVICE f64 bell(i32 k, f64 sigma) { return k ? MATH(exp)(-0.5 * (k / sigma) * (k / sigma)) : 1; }

DEVICE Real total_weight(const Real* weights, i32 radius) {
  Real side = 0;
  for (i32 k = radius; k > 0; --k) side += weights[k];
  return 1 + 2 * side;
}

#if RPP3D_CPU

DEVICE void find_weights(Real* weights, i32 radius, Real sigma) {
  for (i32 k = 0; k <= radius; ++k) weights[k] = bell(k, sigma);
  const Real total = total_weight(weights, radius);
  for (i32 k = 0; k <= radius; ++k) weights[k] /= total;
}

// `count` values along W from the voxel (d, h, w) on, any of which may lie outside the plane.
DEVICE void load_line(const Shared& shared, const Box& box, Real* __restrict line, i32 count, i32 d, i32 h, i32 w) {
  const Geometry& geometry = box.geometry;
  d = follow(d, geometry.size[0], shared.border).index, h = follow(h, geometry.size[1], shared.border).index;
  const Address row = box.src + d * geometry.src_stride[0] + h * geometry.src_stride[1];
  while (count) {
    const Stretch stretch = d < 0 || h < 0 ? Stretch{-1, 0, count} : follow(w, geometry.size[2], shared.border);
    const i32 length = least(stretch.length, count);
    const Address at = row + stretch.index * geometry.src_stride[2];
    const i64 step = stretch.direction * geometry.src_stride[2];
    if (stretch.index < 0) for (i64 k = 0; k < length; ++k) line[k] = shared.fill;
    else if (step == sizeof(SRC)) for (i64 k = 0; k < length; ++k) line[k] = convert<Real>(load<SRC>(at + k * sizeof(SRC)));
    else for (i64 k = 0; k < length; ++k) line[k] = convert<Real>(load<SRC>(at + k * step));
    line += length, w += length, count -= length;
  }
}

#else

struct alignas(16) Quad {
  Real at[4];
};

// Where row h lies, or row 0 if it is the fill. In elements, which one instruction adds to an address.
DEVICE Offset row_offset(const Shared& shared, const Box& box, i32 h) {
  return most(follow(h, box.geometry.size[1], shared.border).index, 0) * ((Offset)box.geometry.src_stride[1] / (Offset)sizeof(SRC));
}

DEVICE SRC load_row(Address top, Offset row) { return load<SRC>(top + (i64)row * (i64)sizeof(SRC)); }

#endif
