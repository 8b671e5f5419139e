// The strided gather: dst[o] = src[mirror(border(o + shift))] over four axes, bit for bit.
//
// The host orders the axes as they lie in dst, so one kernel serves both layouts. Axis 3 is a row
// of units. A unit is one element, or all the channels of a small NDHWC voxel.
//
//   UNIT    bytes in a unit, 1 to 16
//   GRAIN   a power of two that divides UNIT and every address
//   MODE    how dst is walked; see below
//   PADDED  whether an index may leave the source
//   PACKS   accesses of 16 bytes that a GPU thread makes
//   WIDE    whether offsets within a job need 64 bits
//   ALIKE   whether the samples differ only in their flags
#include "common/border.h"
#include "common/launch.h"
#include "common/offsets.h"

#define ALIGNED 0  // all rows, in src and dst, are whole aligned packs
#define RAGGED 1   // as DENSE, with unpadded rows of 16 bytes or more that have no gaps in src
#define MAPPED 2   // as DENSE, with padded rows of 16 bytes to MAX_ROW_GRAINS grains
#define DENSE 3    // dst has no gaps, so a pack may run on from one row into the next
#define ROWS 4     // each row of dst has no gaps
#define SCATTER 5  // anything else

struct Shared {
  u64 fill;  // the fill value, repeated
  i32 border[4];
  u32 block_rows, row_parts;  // on the CPU a block is some rows, or a part of one long row
  i64 src_step, dst_step;     // this and the next two: for ALIKE
  u64 by_sample_blocks;
  u32 sample_blocks;
  u32 streams;  // on the CPU: whether dst is too large to stay in the cache
};

struct Job {
  i64 first_block;
  i64 src, dst;
  i64 src_begin, src_end;  // the bytes that may be read, from src
  i64 src_stride[4], dst_stride[4];
  i64 rows;
  i64 pitch;  // steps in a row: bytes if dst is dense, units for SCATTER, otherwise packs
  u64 by_pitch, by_size2, by_size1;
  i32 size[4];    // of dst
  i32 extent[4];  // of src
  i32 shift[4];
  u32 mirror;       // a bit for each axis
  u32 block_packs;  // fewer than the threads could take, if rows are very short
};

struct Row {
  i32 at[3];
};

DEVICE Row row_at(const Job& job, Index index) {
  Row row;
  row.at[2] = peel(index, job.size[2], job.by_size2);
  row.at[1] = peel(index, job.size[1], job.by_size1);
  row.at[0] = (i32)index;
  return row;
}

DEVICE Offset dst_row(const Job& job, const Row& row) {
  Index offset = 0;
  UNROLL for (int k = 0; k < 3; ++k) offset += (u32)row.at[k] * (Index)job.dst_stride[k];
  return offset;
}

constexpr Offset FILLED = (Offset)((Index)1 << (8 * sizeof(Index) - 1));

// The offset of the voxel at `index` along axis k of the mirrored source.
DEVICE Offset src_offset(const Job& job, int k, i32 index) {
  return (u32)(job.mirror >> k & 1 ? job.extent[k] - 1 - index : index) * (Index)job.src_stride[k];
}

// Where a row's source lies, or FILLED.
DEVICE Offset src_row(const Shared& shared, const Job& job, const Row& row) {
  Index offset = 0;
  UNROLL for (int k = 0; k < 3; ++k) {
    i32 index = row.at[k] + job.shift[k];
    if (PADDED) index = follow(index, job.extent[k], shared.border[k]).index;
    if (PADDED && index < 0) return FILLED;
    offset += src_offset(job, k, index);
  }
  return offset;
}

// A piece of a row of dst whose units lie evenly spaced in src, or are all fill.
struct Segment {
  Offset offset, step;
  i32 units;
  bool filled;
};

DEVICE Segment segment_at(const Shared& shared, const Job& job, Offset row, i32 unit) {
  Stretch stretch = {unit + job.shift[3], 1, job.size[3] - unit};
  if (PADDED) {
    if (row == FILLED) return {0, 0, stretch.length, true};
    stretch = follow(stretch.index, job.extent[3], shared.border[3]);
    stretch.length = least(stretch.length, job.size[3] - unit);
    if (stretch.index < 0) return {0, 0, stretch.length, true};
  }
  i32 direction = job.mirror >> 3 & 1 ? -stretch.direction : stretch.direction;
  return {row + src_offset(job, 3, stretch.index), direction * (Offset)job.src_stride[3], stretch.length, false};
}

// The fill pattern as it looks from byte `position` of a row.
DEVICE u64 fill_from(const Shared& shared, u32 position) {
  u32 bit = 8 * (position & 7);
  return shared.fill >> bit | shared.fill << (-bit & 63);
}

// Where byte b comes from when `units` units change order.
DEVICE constexpr int reversed_byte(int b, int units) {
  return b < units * UNIT ? (units - 1 - b / UNIT) * UNIT + b % UNIT : 0;
}

#if RPP3D_CPU
#include "copy/gather_cpu.h"
#else
#include "copy/gather_gpu.h"
#endif
#include "common/entry.h"
