// A walk over the voxels of one plane in C order, and sums over a block, for kernels that are
// written once for a GPU's many threads and for the CPU's one.
//
//   SRC      the element type
//   STRIDED  whether a plane has gaps; if not, its voxels are one step apart
#pragma once
#include "common/atomics.h"
#include "common/launch.h"
#include "common/numbers.h"
#include "common/threads.h"

struct Plane {
  i64 src, voxels, stride[3];
  u64 by_width, by_height;
  u32 width, height;
};

DEVICE Address address_of(Address buffer, const Plane& plane, u64 flat) {
  if (!STRIDED) return buffer + plane.src + flat * plane.stride[2];
  const u32 w = peel(flat, plane.width, plane.by_width), h = peel(flat, plane.height, plane.by_height);
  return buffer + plane.src + flat * plane.stride[0] + h * plane.stride[1] + w * plane.stride[2];
}

// Calls visit(x, its number), in order, for this thread's share of the voxels from `begin` to `end`,
// which are those of one block.
template <class Visit> DEVICE void each_voxel(Address buffer, const Plane& plane, i64 begin, i64 end, Visit visit) {
#if RPP3D_CPU
  while (begin < end) {
    const i64 count = STRIDED ? least<i64>(end - begin, plane.width - begin % plane.width) : end - begin;
    const Address at = address_of(buffer, plane, begin);
    if (plane.stride[2] == sizeof(SRC)) for (i64 k = 0; k < count; ++k) visit(load<SRC>(at + k * sizeof(SRC)), begin + k);
    else for (i64 k = 0; k < count; ++k) visit(load<SRC>(at + k * plane.stride[2]), begin + k);
    begin += count;
  }
#else
  constexpr int IN_FLIGHT = 8;
  const i32 count = (i32)most<i64>(end - begin, 0);
  for (i32 first = THREAD; first < count; first += IN_FLIGHT * THREADS) {
    SRC x[IN_FLIGHT];
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) x[k] = load<SRC>(address_of(buffer, plane, begin + least<i32>(first + k * THREADS, count - 1)));
    ROLLED for (i32 next = first, left = IN_FLIGHT; left && next < count; next += THREADS, --left) {
      visit(x[0], begin + next);
      UNROLL for (int k = 1; k < IN_FLIGHT; ++k) x[k - 1] = x[k];
    }
  }
#endif
}

struct Scan {
  u64 before, total;  // the sum over the threads with lower numbers, and over all
};

// All threads call this.
DEVICE Scan scan_over_block(u64 own) {
  BLOCK_SHARED u64 sums[MAX_THREADS];
  u64 sum = own;
  for (u32 reach = 1; reach < THREADS; reach *= 2) {
    barrier();
    sums[THREAD] = sum;
    barrier();
    if (THREAD >= reach) sum += sums[THREAD - reach];
  }
  barrier();
  sums[THREAD] = sum;
  barrier();
  return {sum - own, sums[THREADS - 1]};
}
