// dst = (src - mean) * factor + shift, with the mean and the factor of each element's group.
// The arithmetic is float64, so that a large mean is subtracted without rounding it first.
//
//   SRC, DST  the element types
#include "reduce/groups.h"

struct Shared {
  u32 span;  // elements in a block
};

struct Job {
  i64 first_block;
  i64 src, dst, scalings;
  f64 shift;
  Walk elements;
  i64 src_stride[4], dst_stride[4], scaling_stride[4];
};

DEVICE DST scaled(SRC x, Scaling scaling, f64 shift) {
  return convert<DST>((convert<f64>(x) - scaling.mean) * scaling.factor + shift);
}

#if RPP3D_CPU
DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 src_step = job.src_stride[0], dst_step = job.dst_stride[0], scaling_step = job.scaling_stride[0];
  const bool dense = src_step == sizeof(SRC) && dst_step == sizeof(DST);
  const f64 shift = job.shift;
  i64 index = (i64)block * shared.span, end = least<i64>(index + shared.span, job.elements.count);
  while (index < end) {
    Position position = position_in(job.elements, index);
    Address from = launch.buffer[0] + job.src + offset_of(position, job.src_stride);
    Address to = launch.buffer[1] + job.dst + offset_of(position, job.dst_stride);
    Address table = launch.buffer[2] + job.scalings + offset_of(position, job.scaling_stride);
    i64 first = position.at[0], width = job.elements.size[0];
    // Rows may be a few channels long, so the next axis is stepped along without dividing.
    for (u32 row = position.at[1]; row < job.elements.size[1] && index < end; ++row, first = 0) {
      i64 count = least(width - first, end - index);
      if (dense && !scaling_step && count >= 8) {
        Scaling scaling = load<Scaling>(table);
        for (i64 i = 0; i < count; ++i) store(to + i * sizeof(DST), scaled(load<SRC>(from + i * sizeof(SRC)), scaling, shift));
      } else {
        for (i64 i = 0; i < count; ++i)
          store(to + i * dst_step, scaled(load<SRC>(from + i * src_step), load<Scaling>(table + i * scaling_step), shift));
      }
      index += count;
      from += job.src_stride[1] - first * src_step;
      to += job.dst_stride[1] - first * dst_step;
      table += job.scaling_stride[1] - first * scaling_step;
    }
  }
}
#else
constexpr u32 LOADS = 4;  // in flight for each thread

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst, table = launch.buffer[2] + job.scalings;
  Index begin = (Index)block * shared.span, end = least<Index>(begin + shared.span, job.elements.count);
  for (Index index = begin + threadIdx.x; index < end; index += LOADS * blockDim.x) {
    SRC x[LOADS];
    Offset to[LOADS], entry[LOADS];
    UNROLL for (u32 k = 0; k < LOADS; ++k) {
      Position position = position_in(job.elements, least<Index>(index + k * blockDim.x, end - 1));
      x[k] = load<SRC>(src + offset_of(position, job.src_stride));
      to[k] = offset_of(position, job.dst_stride), entry[k] = offset_of(position, job.scaling_stride);
    }
    UNROLL for (u32 k = 0; k < LOADS; ++k)
      if (index + k * blockDim.x < end) store(dst + to[k], scaled(x[k], load<Scaling>(table + entry[k]), job.shift));
  }
}
#endif
#include "common/entry.h"
