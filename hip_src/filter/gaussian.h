// The taps of a Gaussian filter, as SciPy has them or, if INTEGRATED is set, as MONAI has.
#pragma once
#include "common/border.h"
#include "filter/filter.h"

// On an axis of one voxel all taps read that voxel, unless they read the fill.
DEVICE i32 radius_of(const Shared& shared, const Job& job, const Box& box, int axis) {
  const bool mixes = box.geometry.size[axis] > 1 || shared.border == CONSTANT;
  return mixes && job.sigma[axis] > (Real)1e-15 ? job.extent[axis] : 0;
}

#if INTEGRATED

// The Gaussian's integral over the voxel at distance k.
DEVICE Real bell(i32 k, Real sigma) {
  const Real scale = (Real)0.7071067811865476 / sigma;
  return (REAL_MATH(erf, (k + (Real)0.5) * scale) - REAL_MATH(erf, (k - (Real)0.5) * scale)) / 2;
}

// What lies beyond the radius is lost, unless the axis is left alone.
DEVICE Real total_weight(const Real* weights, i32 radius) { return radius ? 1 : weights[0]; }

#else

// The weight of the tap at distance k, before all are scaled to sum to 1.
DEVICE f32 bell(i32 k, f32 sigma) { return k ? MATH(expf)(-0.5f * (k / sigma) * (k / sigma)) : 1; }
DEVICE f64 bell(i32 k, f64 sigma) { return k ? MATH(exp)(-0.5 * (k / sigma) * (k / sigma)) : 1; }

DEVICE Real total_weight(const Real* weights, i32 radius) {
  Real side = 0;
  for (i32 k = radius; k > 0; --k) side += weights[k];
  return 1 + 2 * side;
}

#endif

DEVICE void find_weights(Real* weights, i32 radius, Real sigma) {
  for (i32 k = 0; k <= radius; ++k) weights[k] = bell(k, sigma);
  const Real total = total_weight(weights, radius);
  for (i32 k = 0; k <= radius; ++k) weights[k] /= total;
}

#if RPP3D_CPU

constexpr int VECTOR = 32 / sizeof(Real);
typedef Real Vector __attribute__((vector_size(32)));

DEVICE Vector vector_at(const Real* values) {
  Vector vector;
  COPY_BYTES(&vector, values, sizeof vector);
  return vector;
}

// The positions along D or H that a box must work out for its taps. Beyond the plane's ends,
// most borders only repeat some of those.
struct Reach {
  i32 begin, end, size, border;

  DEVICE Reach(const Shared& shared, const Box& box, int axis, i32 radius) : size(box.geometry.size[axis]), border(shared.border) {
    begin = (axis ? box.h : box.d) - radius, end = (axis ? box.h + box.height : box.d + box.depth) + radius;
    if (border != CONSTANT && border != WRAP) begin = most(begin, 0), end = least(end, size);
  }

  DEVICE i32 source(i32 i) const { return begin <= i && i < end ? i : follow(i, size, border).index; }
};

// Loads a box's rows with their margins along W.
struct Lines {
  const Shared& shared;
  const Box& box;
  i32 length, before, inside;  // of a line; its values before the plane, and in it
  i32 outer[2 * RADIUS];       // the voxels that the values before and after the plane repeat

  DEVICE Lines(const Shared& shared, const Box& box, i32 radius) : shared(shared), box(box), length(box.width + 2 * radius) {
    const i32 first = box.w - radius, size = box.geometry.size[2];
    before = most(-first, 0), inside = least(first + length, size) - most(first, 0);
    for (i32 k = 0; k < length - inside; ++k) outer[k] = follow(first + (k < before ? k : k + inside), size, shared.border).index;
  }

  // Rows h and on of slice d, any of which may lie outside the plane.
  __attribute__((noinline)) void load(Real* __restrict line, i32 pitch, i32 d, i32 h, i32 rows) const {
    const Geometry& geometry = box.geometry;
    const i64 step = geometry.src_stride[2], first = most(box.w - (length - box.width) / 2, 0) * step;
    d = follow(d, geometry.size[0], shared.border).index;
    for (; rows; --rows, ++h, line += pitch) {
      const i32 index = follow(h, geometry.size[1], shared.border).index;
      if (d < 0 || index < 0) {
        for (i32 k = 0; k < length; ++k) line[k] = shared.fill;
        continue;
      }
      const Address row = box.src + d * geometry.src_stride[0] + index * geometry.src_stride[1];
      const auto at = [&](i64 offset) { return convert<Real>(::load<SRC>(row + offset)); };
      const auto copy = [&](i64 step) {
        for (i64 k = 0; k < inside; ++k) line[before + k] = at(first + k * step);
      };
      if (step == sizeof(SRC)) copy(sizeof(SRC));
      else copy(step);
      for (i32 k = 0; k < length - inside; ++k) line[k < before ? k : k + inside] = outer[k] < 0 ? shared.fill : at(outer[k] * step);
    }
  }
};

#else

struct alignas(16) Quad {
  Real at[4];
};

// Where row h lies, or row 0 if it is the fill. In elements, which one instruction adds to an address.
DEVICE Near row_offset(const Shared& shared, const Box& box, i32 h) {
  return most(follow(h, box.geometry.size[1], shared.border).index, 0) * ((Near)box.geometry.src_stride[1] / (Near)sizeof(SRC));
}

DEVICE SRC load_row(Address top, Near row) { return load<SRC>(top + (i64)row * (i64)sizeof(SRC)); }

#endif
