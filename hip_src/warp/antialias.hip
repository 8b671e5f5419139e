// Resizes one axis with a filter that widens as the axis shrinks, as PIL does. Near the ends the
// filter is cut off, and what remains is scaled to sum to one.
//
//   SRC, DST  element types
//   REAL      the type of the arithmetic
//   RADIUS    of the filter before it widens: 1 for linear, 2 for Catmull-Rom
#include "common/launch.h"
#include "common/numbers.h"

typedef REAL Real;

struct Shared {
  u32 axis;       // its place in a job's arrays
  u32 per_block;  // results on a GPU, and rows of them on the CPU
};

// All arrays are in the order C, D, H, W. A GPU may have C last.
struct Job {
  i64 first_block;
  i64 src, dst;
  i64 steps;  // of the kind that `per_block` counts
  i64 src_stride[4], dst_stride[4];  // the source's is 0 along the axis
  i64 tap_stride;
  u64 by_size[4];
  f64 ratio;
  u32 size[4];
  i32 extent;  // of the source along the axis
};

struct Filter {
  i32 begin, end;
  Real first, pace;  // the filter's argument at `begin`, and from tap to tap

  DEVICE Filter(const Job& job, u32 index) {
    const f64 centre = (index + 0.5) * job.ratio, width = most(job.ratio, 1.0);
    begin = (i32)most(centre - RADIUS * width + 0.5, 0.0);
    end = (i32)least<f64>(centre + RADIUS * width + 0.5, job.extent);
    pace = 1 / (Real)width, first = (Real)(begin + 0.5 - centre) * pace;
  }

  DEVICE Real weight(i32 tap) const {
    const Real x = absolute(first + (tap - begin) * pace), rest = most<Real>(RADIUS - x, 0);
    if (RADIUS == 1) return rest;
    return x < 1 ? ((Real)1.5 * x - (Real)2.5) * x * x + 1 : (Real)0.5 * (1 - x) * rest * rest;
  }
};

struct Place {
  Address src, dst;
  u32 index;  // along the axis
};

// Step `number` of a walk over the axes up to LAST.
template <int LAST> DEVICE Place place_of(const Launch& launch, const Shared& shared, const Job& job, u64 number) {
  Place place = {launch.buffer[0] + job.src, launch.buffer[1] + job.dst, 0};
  UNROLL for (int a = LAST; a >= 0; --a) {
    const u32 at = a ? peel(number, job.size[a], job.by_size[a]) : (u32)number;
    place.src += at * job.src_stride[a], place.dst += at * job.dst_stride[a];
    place.index = a == shared.axis ? at : place.index;
  }
  return place;
}

// Filters `count` results that lie along W. A tap with no weight is left out, as it may be NaN.
template <int SIZE> DEVICE void filter_run(const Job& job, const Filter& filter, Address src, Address dst, int count) {
  Real sums[SIZE], total = 0;
  for (int k = 0; k < count; ++k) sums[k] = 0;
  for (i32 tap = filter.begin; tap < filter.end; ++tap) {
    const Real weight = filter.weight(tap);
    if (weight == 0) continue;
    total += weight;
    auto add = [&](i64 step) {
      for (int k = 0; k < count; ++k) sums[k] += weight * convert<Real>(load<SRC>(src + tap * job.tap_stride + k * step));
    };
    if (SIZE > 1 && job.src_stride[3] == sizeof(SRC)) add(sizeof(SRC));
    else add(job.src_stride[3]);
  }
  for (int k = 0; k < count; ++k) store(dst + k * job.dst_stride[3], convert<DST>(sums[k] / total));
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 begin = (i64)block * shared.per_block, end = least(job.steps, begin + shared.per_block);
#if RPP3D_CPU
  constexpr u32 RUN = 256;
  for (i64 row = begin; row < end; ++row) {
    const Place place = place_of<2>(launch, shared, job, row);
    for (u32 w = 0; w < job.size[3]; w += shared.axis == 3 ? 1 : RUN) {
      const Address src = place.src + w * job.src_stride[3], dst = place.dst + w * job.dst_stride[3];
      if (shared.axis == 3) filter_run<1>(job, Filter(job, w), src, dst, 1);
      else filter_run<RUN>(job, Filter(job, place.index), src, dst, least(RUN, job.size[3] - w));
    }
  }
#else
  for (i64 number = begin + threadIdx.x; number < end; number += blockDim.x) {
    const Place place = place_of<3>(launch, shared, job, number);
    filter_run<1>(job, Filter(job, place.index), place.src, place.dst, 1);
  }
#endif
}
#include "common/entry.h"
