// What the filters share: a job is one plane, a block makes one box of it, and results go through
// the chain (chain.h) on their way out.
//
//   SRC, DST        element types
//   TILE_H, TILE_W  a box's size; its depth is an argument
//   THREADS         in a GPU block
//   RAGGED          whether planes differ in size or strides
#pragma once
#include "chain.h"

#if WIDE
typedef i64 Offset;
#else
typedef i32 Offset;  // within a plane
#endif

struct Geometry {
  i64 src_stride[3], dst_stride[3];
  u64 by_columns, by_rows;
  i32 size[3];
  u32 columns, rows, boxes;  // boxes along W, along H, and in all
};

struct Shared {
  Geometry geometry;
  i64 moments;
  i32 depth, border, axis;
  REAL fill;
};

struct Job {
  i64 first_block;
  Lane lane;
#if RAGGED
  Geometry geometry;
#endif
  i32 extent[3];  // a blur's radii, or the size at low resolution
  REAL sigma[3];
};

struct Box {
  const Launch& launch;
  const Lane& lane;
  const Geometry& geometry;
  Address src, dst;        // of the plane
  i32 d, h, w;             // the first voxel
  i32 depth, height, width;
};

#if RPP3D_CPU
typedef Moments Tally;

// Stores `count` results that lie along W.
DEVICE void put_run(const Box& box, Tally& tally, Real (&x)[RUN], int count, i32 d, i32 h) {
  const i64* stride = box.geometry.dst_stride;
  apply_chain(box.launch, box.lane, x, count, [&](int k) { return voxel_at(box.lane, box.geometry.size, d, h, box.w + k); });
  store_run<DST>(x, count, box.dst + d * stride[0] + h * stride[1] + box.w * stride[2], stride[2]);
  if (MEASURE && box.lane.measure) add_values(tally, x, count, box.lane.measure == 2);
}

#else
typedef Sums<Real> Tally;

// Stores a thread's results, which lie along W or else along H. The first `count` are in the plane.
template <bool ALONG_W, int SIZE>
DEVICE void put_values(const Box& box, Tally& tally, Real (&x)[SIZE], int count, i32 d, i32 h, i32 w) {
  if (count <= 0) return;
  apply_chain(box.launch, box.lane, x, 0, [&](int k) {
    return voxel_at(box.lane, box.geometry.size, d, ALONG_W ? h : h + k, ALONG_W ? w + k : w);
  });
  if (MEASURE && box.lane.measure) {
    UNROLL for (int k = 0; k < SIZE; ++k) add_value(tally, x[k], (k < count) & ((box.lane.measure != 2) | (x[k] != 0)));
  }
  const i64* stride = box.geometry.dst_stride;
  const Offset step = (Offset)stride[ALONG_W ? 2 : 1];
  const Address at = box.dst + (d * (Offset)stride[0] + (h * (Offset)stride[1] + w * (Offset)stride[2]));
  constexpr int PACKED = !ALONG_W ? 1 : SIZE * sizeof(DST) > 16 ? 16 / sizeof(DST) : SIZE;
  struct Elements { DST at[PACKED]; };
  if (ALONG_W && count >= SIZE && step == sizeof(DST) && at % sizeof(Elements) == 0) {
    UNROLL for (int first = 0; first < SIZE; first += PACKED) {
      Elements out;
      UNROLL for (int k = 0; k < PACKED; ++k) out.at[k] = convert<DST>(x[first + k]);
      store(at + first * sizeof(DST), out);
    }
  } else {
    UNROLL for (int k = 0; k < SIZE; ++k)
      if (k < count) store(at + k * step, convert<DST>(x[k]));
  }
}

#endif

// Each filter defines this.
DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally);

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
#if RAGGED
  const Geometry& geometry = job.geometry;
#else
  const Geometry& geometry = shared.geometry;
#endif
  Tally tally = no_values<decltype(Tally::sum)>();
  if (block < geometry.boxes) {  // all jobs have the blocks of the largest
    u32 layer = block;
    const i32 w = peel(layer, geometry.columns, geometry.by_columns) * TILE_W;
    const i32 h = peel(layer, geometry.rows, geometry.by_rows) * TILE_H, d = layer * shared.depth;
    const Box box = {launch, job.lane, geometry, launch.buffer[0] + job.lane.src, launch.buffer[1] + job.lane.dst, d, h, w,
                     least(shared.depth, geometry.size[0] - d), least(TILE_H, geometry.size[1] - h), least(TILE_W, geometry.size[2] - w)};
    make_box(shared, job, box, tally);
  }
  if (MEASURE && job.lane.measure) {
    const Address at = moments_address(launch, shared.moments, job.first_block + block, 1, 0);
#if RPP3D_CPU
    store_moments(at, tally);
#else
    leave_moments(at, tally);
#endif
  }
}
