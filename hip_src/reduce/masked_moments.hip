// Leaves the Moments of each block of a plane, over the voxels at which a mask is above 0.
//
//   SRC, MASK  element types; the planes are in buffer 0, and the masks in buffer 1
//   STRIDED    whether either has gaps
//   REAL       the type of the arithmetic
#include "labels/voxels.h"
#include "reduce/moments.h"

struct Shared {
  i64 moments;  // where they begin in buffer 2
  u32 block_voxels;
};

struct Job {
  i64 first_block;
  Plane plane, mask;
  u32 measure;  // as in a Lane
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  if (!job.measure) return;
  const i64 begin = (i64)block * shared.block_voxels, end = least<i64>(begin + shared.block_voxels, job.plane.voxels);
  const Address result = launch.buffer[2] + shared.moments + (job.first_block + block) * sizeof(Moments);
  const auto counts = [&](REAL x, MASK mask) { return (widen(mask) > 0) & ((job.measure != 2) | (x != 0)); };
#if RPP3D_CPU
  constexpr int RUN = 256;
  Moments moments = no_values<f64>();
  for (i64 first = begin, count; first < end; first += count) {
    count = least<i64>(least<i64>(RUN, end - first), STRIDED ? job.plane.width - first % job.plane.width : RUN);
    const Address src = address_of(launch.buffer[0], job.plane, first), mask = address_of(launch.buffer[1], job.mask, first);
    REAL chosen[RUN];
    int length = 0;
    for (i64 k = 0; k < count; ++k) {
      const REAL x = chosen[length] = convert<REAL>(load<SRC>(src + k * job.plane.stride[2]));
      length += counts(x, load<MASK>(mask + k * job.mask.stride[2]));
    }
    add_values(moments, chosen, length, false);
  }
  store_moments(result, moments);
#else
  constexpr int IN_FLIGHT = 4;
  Sums<REAL> sums = no_values<REAL>();
  for (i64 first = begin + THREAD; first < end; first += IN_FLIGHT * THREADS) {
    SRC elements[IN_FLIGHT];
    MASK masks[IN_FLIGHT];
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      const i64 number = least<i64>(first + k * THREADS, end - 1);
      elements[k] = load<SRC>(address_of(launch.buffer[0], job.plane, number));
      masks[k] = load<MASK>(address_of(launch.buffer[1], job.mask, number));
    }
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      const REAL x = convert<REAL>(elements[k]);
      if (counts(x, masks[k]) & (first + k * THREADS < end)) add_value(sums, x, true);
    }
  }
  const Moments total = merged_over_block(sums);
  if (THREAD == 0) store_moments(result, total);
#endif
}

#include "common/entry.h"
