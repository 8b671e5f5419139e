// Folds a mirrored box into a volume: dst[start + o] takes in src[mirror(o)]. What falls outside
// dst is dropped. Nothing is atomic, so jobs that overlap in dst need a launch each.
//
//   IN, OUT  element types
//   REAL     the type of the arithmetic
//   MODE     see below
#include "common/launch.h"
#include "common/maths.h"

#define SET 0    // dst = share * src
#define ADD 1    // dst += share * src
#define BLEND 2  // dst is the weighted mean so far, and buffer 2 holds each voxel's summed weights

struct Shared {
  f32 share;
  f32 falloff[3];  // for BLEND: a weight is exp(-(falloff * distance from the box's centre)^2)
  u32 along_c;     // whether the channels lie last in dst
  u32 block_size;  // voxels on a GPU, rows on the CPU
  u64 by_block_size;
};

// Triples are D, H, W.
struct Job {
  i64 first_block;
  i64 src, dst;
  i64 src_stride[3], dst_stride[3], src_channel, dst_channel;
  i64 voxels;
  u64 by_size[3], by_channels;
  u32 size[3], channels;  // of src
  u32 extent[3];          // of dst
  i32 start[3];
  u32 mirror;  // a bit for each axis
};

DEVICE f32 multiply_add(f32 a, f32 b, f32 c) { return MATH(fmaf)(a, b, c); }
DEVICE f64 multiply_add(f64 a, f64 b, f64 c) { return MATH(fma)(a, b, c); }

DEVICE REAL axis_weight(const Shared& shared, const Job& job, int k, u32 index) {
  f32 distance = shared.falloff[k] * 0.5f * (f32)(i32)(2 * index + 1 - job.size[k]);
  return exponential(-distance * distance);
}

// The parts that the old and the new value have in the result.
struct Parts {
  REAL kept, added;
};

DEVICE Parts add_weight(Address sum, REAL weight) {
  REAL before = load<REAL>(sum), after = before + weight;
  store(sum, after);
  return {before / after, weight / after};
}

DEVICE Address weight_sum(const Launch& launch, const Job& job, u32 d, u32 h, u32 w) {
  return launch.buffer[2] + (((u64)d * job.extent[1] + h) * job.extent[2] + w) * sizeof(REAL);
}

DEVICE i64 src_offset(const Job& job, int k, u32 index) {
  return (job.mirror >> k & 1 ? job.size[k] - 1 - index : index) * job.src_stride[k];
}

DEVICE REAL load_old(Address to) { return MODE == SET ? 0 : (REAL)widen(load<OUT>(to)); }

DEVICE OUT fold(REAL old, IN element, Parts parts) {
  REAL value = (REAL)widen(element);
  if (MODE == SET) return convert<OUT>(value * parts.added);
  REAL mixed = multiply_add(value, parts.added, old * parts.kept);
  // The mean of equal values is exactly that value, however the parts were rounded.
  return convert<OUT>(MODE == BLEND && value == old ? value : mixed);
}

#if RPP3D_CPU
#include "pointwise/accumulate_cpu.h"
#else
#include "pointwise/accumulate_gpu.h"
#endif
#include "common/entry.h"
