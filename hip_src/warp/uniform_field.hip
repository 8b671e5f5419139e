// Fills the three float32 channels of a field of displacements. Each voxel has a vector of uniform
// numbers from -1 to 1, which follow from a key and its place, and stores a matrix times that.
#include "common/launch.h"
#include "common/random.h"

struct Shared {
  u32 per_block;  // voxels
};

// Arrays of four are in the order C, D, H, W.
struct Job {
  i64 first_block;
  i64 dst, voxels;
  i64 dst_stride[4];
  u64 by_size[4];
  u64 key;
  u32 size[4];
  f32 matrix[3][3];
};

DEVICE void make_voxel(const Launch& launch, const Job& job, u64 number) {
  const Key key = {(u32)job.key, (u32)(job.key >> 32)};
  f32 vector[3];
  UNROLL for (int c = 0; c < 3; ++c) vector[c] = (f32)((i32)hash(key, 3 * number + c) >> 7 | 1) * 0x1p-24f;
  const u32 w = peel(number, job.size[3], job.by_size[3]), h = peel(number, job.size[2], job.by_size[2]);
  const Address dst = launch.buffer[0] + job.dst + (i64)number * job.dst_stride[1] + h * job.dst_stride[2] + w * job.dst_stride[3];
  UNROLL for (int c = 0; c < 3; ++c) {
    const f32* row = job.matrix[c];
    store(dst + c * job.dst_stride[0], row[0] * vector[0] + row[1] * vector[1] + row[2] * vector[2]);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 begin = (i64)block * shared.per_block, end = least(job.voxels, begin + shared.per_block);
#if RPP3D_CPU
  for (i64 number = begin; number < end; ++number) make_voxel(launch, job, number);
#else
  if (begin + threadIdx.x < end) make_voxel(launch, job, begin + threadIdx.x);
#endif
}
#include "common/entry.h"
