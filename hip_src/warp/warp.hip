// Resamples planes: each result comes from the source at a mapped position, and then goes through
// a chain of stages (chain.h).
//
//   SRC, DST       element types
//   INTERPOLATION  NEAREST, LINEAR, CUBIC or LABEL
//   EXACT          whether every matrix is whole numbers
//   LANES          channels in a job, which share positions and weights
//   OFFSET         the integer type that holds offsets within a plane
//   ADJACENT       whether a GPU may rely on the source's voxels lying side by side along W
//   ELASTIC        whether a B-spline of control points in buffer 3 may be added to the matrix
//   DISPLACED      whether a field of FIELD values in buffer 3 is added to it
//   SCALED         whether the matrix is a resize's diagonal, to be applied in float32 as torch does
//   FILL_BY_PLANE  whether each plane's fill is a key of lowest.h in buffer 5
//   TIES           whether tables in buffer 5 say which voxel is nearest to a position half-way
//   ARGMAX         whether the result is instead the number of the highest channel (warp_argmax.h)
#include "common/border.h"
#include "common/lowest.h"
#include "pointwise/chain.h"

struct Shared {
  i64 moments;
  u64 fill;  // the bits of a DST
  i32 border;
  i32 grid[3];       // control points
  u32 tile_bits[3];  // the sides of a block's results, as powers of two
  // On a GPU:
  u32 thread_bit[8];  // where each bit of a thread's number moves it: ten bits each for D, H, W
  i32 step[3];        // between its results: 2^step_bits along line_axis
  i32 steps, step_bits, line_axis;
  u32 skew;  // staged results have a gap after every 2^skew
};

struct Job {
  i64 first_block;
  f64 matrix[3][4];
  u64 by_tiles[2];
  u32 tiles[2];  // along H and W
  OFFSET src_stride[3], dst_stride[3];
  i32 size[3];    // of the result
  i32 box[2][3];  // the start and size of what counts as the volume
  u32 exact;      // whether the matrix is whole numbers
#if ELASTIC
  i64 points;
  f32 to_grid[3][4];
  u32 bends;
#endif
#if TIES
  i64 ties[3];  // a byte for each voxel along an axis and one more: 1 where the voxel before wins
#endif
#if DISPLACED
  i64 field, field_stride[4];
#endif
#if ARGMAX
  i64 class_stride, order;
  i32 classes;
#endif
  Lane lane[LANES];  // last, where Python copies them to
};

struct Triple {
  i32 at[3];
};

DEVICE Triple tile_origin(const Shared& shared, const Job& job, u32 block) {
  i32 w = peel(block, job.tiles[1], job.by_tiles[1]), h = peel(block, job.tiles[0], job.by_tiles[0]);
  return {{(i32)block << shared.tile_bits[0], h << shared.tile_bits[1], w << shared.tile_bits[2]}};
}

#include "warp/warp_map.h"
#include "warp/warp_sample.h"
#if ELASTIC
#include "warp/warp_spline.h"
#endif
#if ARGMAX
#include "warp/warp_argmax.h"
#elif RPP3D_CPU
#include "warp/warp_cpu.h"
#else
#include "warp/warp_gpu.h"
#endif
#include "common/entry.h"
