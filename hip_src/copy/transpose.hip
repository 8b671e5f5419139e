// The tiled copy: dst[o] = convert(src[mirror(o + shift)]) over five axes in any two orders.
//
// A block reads a box of up to four axes into a buffer in the order of src, and writes it out in
// the order of dst, so both sides see long runs. The host shapes the box: square for two long
// axes, long and thin for a few channels. All boxes are whole: the last along an axis steps back
// to end with it, and writes a few of its neighbour's values again.
//
//   FROM, TO     the element types
//   SPARE        whether dst has more lanes than src; they are set to zero
//   DEPTH        2 or 4: no fewer than the axes of the box
//   TILE_BYTES   the size of the buffer
// On a GPU:
//   READ, WRITE  elements in one access
//   RUNS_ON      whether one store may hold parts of several rows
//   BYTEWISE     whether elements may lie at any address
//   WIDE         whether offsets within a box need 64 bits
// On the CPU:
//   READ, WRITE  the box's innermost size on that side if it is 2, 3 or 4, otherwise 0
#include "common/launch.h"
#include "common/numbers.h"

// The axes of the box from the innermost outwards, as one of the arrays orders them.
struct Walk {
  i64 stride[4];
  u32 size[4];
  u32 by_inner[4];  // 2^31 over the product of the sizes before, rounded up
  u32 cell[4];      // strides in the buffer
  u32 bit[4];       // in a job's `mirror`
};

struct Shared {
  Walk read, write;
  i64 src_stride[5], dst_stride[5];
  u64 by_tiles[5];
  u32 size[5];    // of dst
  u32 extent[5];  // of src
  u32 tile[5], tiles[5];
  u32 reads, writes;  // elements in a box
  u32 lanes;          // along the innermost axis of dst, those that src has
  u32 skew;           // a GPU's buffer skips a word after every 2^skew bytes
};

struct Job {
  i64 first_block;
  i64 src, dst;
  i32 shift[5];
  u32 mirror;  // a bit for each axis
};

// A box is always read forwards. Mirroring it is a matter of how the buffer is walked.
struct Box {
  Address src, dst;
  i32 first_cell, cell[4];
};

DEVICE Box box_at(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  Box box = {launch.buffer[0] + job.src, launch.buffer[1] + job.dst};
  UNROLL for (int k = 0; k < 5; ++k) {
    u32 index = k < 4 ? peel(block, shared.tiles[k], shared.by_tiles[k]) : block;
    u32 to = least(index * shared.tile[k], shared.size[k] - shared.tile[k]), from = to + job.shift[k];
    if (job.mirror >> k & 1) from = shared.extent[k] - shared.tile[k] - from;
    box.src += from * shared.src_stride[k];
    box.dst += to * shared.dst_stride[k];
  }
  UNROLL for (int k = 0; k < DEPTH; ++k) {
    bool mirrored = job.mirror & shared.write.bit[k];
    box.cell[k] = mirrored ? -shared.write.cell[k] : shared.write.cell[k];
    box.first_cell += mirrored ? (shared.write.size[k] - 1) * shared.write.cell[k] : 0;
  }
  return box;
}

#if RPP3D_CPU
#include "copy/transpose_cpu.h"
#else
#include "copy/transpose_gpu.h"
#endif
#include "common/entry.h"
