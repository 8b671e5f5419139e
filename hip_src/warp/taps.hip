// Resamples with a table for each axis, which says what each index of the result reads: a first
// voxel, and the weights of those from there on. Taps beyond the volume count as zero, and a result
// with no tap within it is the fill. The tables lie in buffer 2.
//
//   SRC, DST  element types
//   REAL      the type of the arithmetic
//   COPIES    whether every table has one tap, whose voxel is taken as it is
#include "common/launch.h"
#include "common/numbers.h"

typedef REAL Real;

struct Shared {
  u64 fill;       // the bits of a DST
  u32 per_block;  // voxels on a GPU, and rows of them on the CPU
};

// Arrays of four are in the order C, D, H, W.
struct Job {
  i64 first_block;
  i64 src, dst;
  i64 steps;  // of the kind that `per_block` counts
  i64 src_stride[4], dst_stride[4];
  i64 table[3];  // a row is an i32, the first voxel, and then an f32 for each tap
  u64 by_size[4];
  u32 size[4];    // of the result
  i32 extent[3];  // of the source
  i32 taps[3];
};

// The taps of one index that lie within the volume.
struct Taps {
  i32 begin, end;
  Address weights;  // where that of voxel 0 would be

  DEVICE Taps(const Launch& launch, const Job& job, int axis, u32 index) {
    const Address row = launch.buffer[2] + job.table[axis] + 4ll * (job.taps[axis] + 1) * index;
    const i32 first = load<i32>(row);
    begin = most(first, 0), end = least(first + job.taps[axis], job.extent[axis]);
    weights = row + 4 - 4ll * first;
  }

  DEVICE Real weight(i32 voxel) const { return load<f32>(weights + 4ll * voxel); }
};

// A tap with no weight is left out, as it may be NaN.
DEVICE DST value_at(const Job& job, Address plane, const Taps& deep, const Taps& high, const Taps& wide) {
  const i64* stride = job.src_stride;
  if (COPIES) return convert<DST>(load<SRC>(plane + deep.begin * stride[1] + high.begin * stride[2] + wide.begin * stride[3]));
  Real sum = 0;
  ROLLED for (i32 d = deep.begin; d < deep.end; ++d) {
    ROLLED for (i32 h = high.begin; h < high.end; ++h) {
      const Real outer = deep.weight(d) * high.weight(h);
      const Address row = plane + d * stride[1] + h * stride[2];
      ROLLED for (i32 w = wide.begin; w < wide.end; ++w) {
        const Real weight = outer * wide.weight(w), x = convert<Real>(load<SRC>(row + w * stride[3]));
        sum += weight == 0 ? 0 : weight * x;
      }
    }
  }
  return convert<DST>(sum);
}

// Makes the voxels from `first` to before `last` of one row, in all channels.
DEVICE void make_run(const Launch& launch, const Shared& shared, const Job& job, u64 row, u32 first, u32 last) {
  const u32 h = peel(row, job.size[2], job.by_size[2]), d = (u32)row;
  const Taps deep(launch, job, 0, d), high(launch, job, 1, h);
  const DST fill = bit_cast<DST>((typename Bits<sizeof(DST)>::type)shared.fill);
  const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst + d * job.dst_stride[1] + h * job.dst_stride[2];
  for (u32 w = first; w < last; ++w) {
    const Taps wide(launch, job, 2, w);
    const bool is_inside = (deep.begin < deep.end) & (high.begin < high.end) & (wide.begin < wide.end);
    ROLLED for (u32 c = 0; c < job.size[0]; ++c) {
      DST value = fill;
      if (is_inside) value = value_at(job, src + c * job.src_stride[0], deep, high, wide);
      store(dst + c * job.dst_stride[0] + w * job.dst_stride[3], value);
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 begin = (i64)block * shared.per_block, end = least(job.steps, begin + shared.per_block);
#if RPP3D_CPU
  for (i64 row = begin; row < end; ++row) make_run(launch, shared, job, row, 0, job.size[3]);
#else
  if (begin + threadIdx.x >= end) return;
  u64 row = begin + threadIdx.x;
  const u32 w = peel(row, job.size[3], job.by_size[3]);
  make_run(launch, shared, job, row, w, w + 1);
#endif
}
#include "common/entry.h"
