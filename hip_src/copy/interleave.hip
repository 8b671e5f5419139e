// Joins the channels of arrays in which they lie last. A copy for each array would write a part of
// every cache line, and so cost as much as this whole pass.
//
//   GRAIN  the type that moves at a time; each array's voxel is a whole number of them
#include "common/launch.h"

constexpr int PARTS = 5, EACH = 8;  // buffer 0 is dst, and the parts follow

struct Shared {
  u64 by_grains;
  u32 grains;    // in a voxel of dst
  u32 first[6];  // where each part begins within it, and where the last ends
  u32 block_voxels;
};

// One sample.
struct Job {
  i64 first_block;
  i64 voxels;
  i64 start[6];  // in each buffer
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 begin = (i64)block * shared.block_voxels;
  const u32 voxels = (u32)least<i64>(shared.block_voxels, job.voxels - begin);
  const Address dst = launch.buffer[0] + job.start[0] + begin * shared.grains * sizeof(GRAIN);
  Address src[PARTS];
  UNROLL for (int p = 0; p < PARTS; ++p)
    src[p] = launch.buffer[p + 1] + job.start[p + 1] + begin * (shared.first[p + 1] - shared.first[p]) * sizeof(GRAIN);
#if RPP3D_CPU
  for (int p = 0; p < PARTS; ++p) {
    const u64 first = shared.first[p], width = shared.first[p + 1] - first, grains = shared.grains;
    for (u64 k = 0; k < width; ++k)
      for (u64 v = 0; v < voxels; ++v) store(dst + (v * grains + first + k) * sizeof(GRAIN), load<GRAIN>(src[p] + (v * width + k) * sizeof(GRAIN)));
  }
#else
  const u32 end = voxels * shared.grains;
  for (u32 next = threadIdx.x; next < end; next += EACH * blockDim.x) {
    GRAIN loaded[EACH];
    UNROLL for (int k = 0; k < EACH; ++k) {
      u32 voxel = least(next + k * blockDim.x, end - 1), first = 0, width = shared.first[1];
      const u32 grain = peel(voxel, shared.grains, shared.by_grains);
      Address from = src[0];
      UNROLL for (int p = 1; p < PARTS; ++p)
        if (grain >= shared.first[p]) from = src[p], first = shared.first[p], width = shared.first[p + 1] - first;
      loaded[k] = load<GRAIN>(from + (voxel * width + grain - first) * (u32)sizeof(GRAIN));
    }
    UNROLL for (int k = 0; k < EACH; ++k)
      if (next + k * blockDim.x < end) store(dst + (next + k * blockDim.x) * (u32)sizeof(GRAIN), loaded[k]);
  }
#endif
}

#include "common/entry.h"
