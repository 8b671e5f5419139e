// The mean or the maximum over a window. Every path takes the taps in the same order, W fastest,
// so a result does not depend on strides or alignment.
//
//   IN, OUT  element types
//   REAL     the type of a sum
//   MAXIMUM  the maximum, not the mean
//   ALONG_C  whether the channels lie last in dst
//   LANES    neighbouring results that are made together. They are channels if ALONG_C. Otherwise
//            they lie along W, where the window is then two neighbours and moves by two.
//   SIDE     2 or 3 for a cube of that many taps a side, whose loops are unrolled; otherwise 0
//   WIDE     whether offsets within a job need 64 bits
#include "common/launch.h"
#include "common/numbers.h"
#include "common/offsets.h"

// Along D, H and W.
struct Shared {
  u32 taps[3], stride[3], padding[3], dilation[3];
  u32 block_rows;  // on the CPU
};

enum { N, C, D, H, W };

// One sample, or all of them if they are alike.
struct Job {
  i64 first_block;
  i64 src, dst;
  i64 src_stride[5], dst_stride[5];
  i64 steps;  // threads on a GPU, rows on the CPU
  u64 by_size[5];
  u32 size[5];       // of dst, with LANES results counting as one
  u32 extent[3];     // of src
  u32 last_taps[3];  // those of the last window that lie within the padded volume
};

#if MAXIMUM
typedef decltype(widen(IN{})) Value;
#else
typedef REAL Value;
#endif

// What a tap in the padding counts as.
template <class T = Value> DEVICE T neutral() {
  if constexpr (!MAXIMUM) return 0;
  else if constexpr (IS_REAL<T>) return bit_cast<f32>(0xff800000u);
  else return (T)-1 < 0 ? (T)(1ull << (8 * sizeof(T) - 1)) : 0;
}

DEVICE Value combine(Value so_far, Value tap) {
  if (MAXIMUM) return (tap > so_far) | (tap != tap) ? tap : so_far;
  return so_far + tap;
}

// Where a tap lies along spatial axis k. Before the volume it wraps round, to far beyond it.
DEVICE u32 tap_index(const Shared& shared, int k, u32 window, u32 tap) {
  return window * shared.stride[k] - shared.padding[k] + tap * shared.dilation[k];
}

DEVICE REAL counted_taps(const Shared& shared, const Job& job, int k, bool is_last) {
  const i32 last = job.last_taps[k], all = shared.taps[k];  // choosing between addresses would need scratch
  return (REAL)(is_last ? last : all);
}

DEVICE OUT finish(Value value, REAL taps) {
  if (MAXIMUM) return convert<OUT>(value);
  return convert<OUT>((REAL)value / taps);
}

#if RPP3D_CPU
#include "reduce/pool_cpu.h"
#else
#include "reduce/pool_gpu.h"
#endif
#include "common/entry.h"
