// What the filters share: a job is one plane, a block makes one box of it, and results go through
// the chain (chain.h) on their way out.
//
// Where channels lie last, consecutive jobs form bundles, which pool their blocks. A block then
// makes its box in all members of the bundle, so that it uses the whole of each cache line.
//
//   SRC, DST        element types
//   ROWS            neighbours along H that a GPU thread makes
//   TILE_H, TILE_W  the largest box, for kernels with buffers of that size
//   WIDE            1 if positions in a plane need 64 bits, and 2 if those in a slice do too
//   RAGGED          whether planes differ in size or strides; those of a bundle never do
//   BUNDLED         whether a bundle may have several members
//   PARTS           whether a job makes only a part of its plane
#pragma once
#include "pointwise/chain.h"

#if WIDE
typedef i64 Offset;
#else
typedef i32 Offset;  // within a plane
#endif
#if WIDE > 1
typedef i64 Near;
#else
typedef i32 Near;  // within a slice of the input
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
  i32 depth, height, width;  // of a box
  i32 margin;                // voxels to each side of a box along W that have GPU threads too
  i32 members;               // of a bundle
  i32 border, reach[2];      // a blur's, and the most that its radii along H and W may be
  i32 partial;               // whether a plane is left out if its lane has no stage on
  REAL fill;
};

struct Job {
  i64 first_block;
  Lane lane[1];  // as in the other kernels that have a chain
#if RAGGED
  Geometry geometry;
#endif
#if PARTS
  i64 first_moments;
  i32 part[2][2];  // where it begins and ends along D and H
#endif
#if BUNDLED
  i32 idle;  // whether the job only fills up the last bundle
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
  bool idle;
};

constexpr int MAX_MEMBERS = 8;

DEVICE i32 members_of(const Shared& shared) { return BUNDLED ? shared.members : 1; }

DEVICE bool is_idle(const Shared& shared, const Job& job) {
#if BUNDLED
  if (job.idle) return true;
#endif
  return shared.partial && !job.lane[0].on;
}

#if RPP3D_CPU
typedef Moments Tally;

// Stores `count` results that lie along W.
DEVICE void put_run(const Box& box, Tally& tally, Real (&x)[RUN], int count, i32 d, i32 h) {
  const i64* stride = box.geometry.dst_stride;
  apply_chain(box.launch, box.lane, x, count, [&](int k) { return voxel_at(box.lane, box.geometry.size, d, h, box.w + k); });
  store_run<DST>(x, count, box.dst + d * stride[0] + h * stride[1] + box.w * stride[2], stride[2]);
  if (MEASURE && box.lane.measure) measure_run(tally, box.lane, x, count);
}

#else
typedef Sums<Real> Tally;

// A thread's place in the box, if it makes a column of ROWS voxels. Threads follow each other as
// their voxels do in memory, so loads and stores coalesce at any width and alignment.
struct Seat {
  i32 member, column, row;

  DEVICE Seat(const Shared& shared) {
    const u32 members = members_of(shared), span = shared.width + 2 * shared.margin, rest = threadIdx.x / members;
    member = threadIdx.x % members, column = rest % span - shared.margin, row = rest / span * ROWS;
  }
};

// Stores a thread's results, which lie along W or else along H. The first `count` are in the plane.
template <bool ALONG_W, int SIZE>
DEVICE void put_values(const Box& box, Tally& tally, Real (&x)[SIZE], int count, i32 d, i32 h, i32 w) {
  if (count <= 0 || box.idle) return;
  apply_chain(box.launch, box.lane, x, 0, [&](int k) {
    return voxel_at(box.lane, box.geometry.size, d, ALONG_W ? h : h + k, ALONG_W ? w + k : w);
  });
  if (MEASURE && box.lane.measure) {
    UNROLL for (int k = 0; k < SIZE; ++k) measure_value(tally, box.lane, x[k], k < count);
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

// Makes box `number` of a job, if it has so many: all jobs have the blocks of the largest.
DEVICE Tally visit(const Launch& launch, const Shared& shared, const Geometry& geometry, const Job& job, u32 number) {
  Tally tally = no_values<decltype(Tally::sum)>();
  if (number >= geometry.boxes) return tally;
  const i32 w = peel(number, geometry.columns, geometry.by_columns) * shared.width;
  i32 h = peel(number, geometry.rows, geometry.by_rows) * shared.height, d = number * shared.depth;
  i32 end_d = geometry.size[0], end_h = geometry.size[1];
#if PARTS
  d += job.part[0][0], h += job.part[1][0], end_d = least(end_d, job.part[0][1]), end_h = least(end_h, job.part[1][1]);
  if (d >= end_d || h >= end_h) return tally;
#endif
  Box box = {launch, job.lane[0], geometry, launch.buffer[0] + job.lane[0].src, launch.buffer[1] + job.lane[0].dst, d, h, w,
             least(shared.depth, end_d - d), least(shared.height, end_h - h), least(shared.width, geometry.size[2] - w), false};
#if BUNDLED
  box.idle = is_idle(shared, job);
  if (RPP3D_CPU && box.idle) return tally;
#endif
  make_box(shared, job, box, tally);
  return tally;
}

// All threads of a block call this together.
DEVICE void leave_tally(const Launch& launch, const Shared& shared, const Job& job, u32 number, const Tally& tally) {
#if PARTS
  const i64 first = job.first_moments;
#else
  const i64 first = job.first_block * members_of(shared);
#endif
  const Address at = moments_address(launch, shared.moments, first + number, 1, 0);
#if RPP3D_CPU
  store_moments(at, tally);
#else
  leave_moments(at, tally);
#endif
}

struct Arguments;  // entry.h has these two, and `Arguments` begins with the Launch
DEVICE Job job_at(const Arguments& arguments, u32 index);

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
#if RAGGED
  const Geometry& geometry = job.geometry;
#else
  const Geometry& geometry = shared.geometry;
#endif
#if BUNDLED
  const u32 members = shared.members, index = divide((u32)job.first_block, launch.blocks_per_job, launch.by_blocks);
  const u32 position = index % members, number = position * launch.blocks_per_job + block;
  const auto member_at = [&](u32 member) { return job_at((const Arguments&)launch, index - position + member); };
  bool all_idle = shared.partial;
  for (u32 k = 0; all_idle && k < members; ++k) all_idle = is_idle(shared, member_at(k));
  if (all_idle) return;
#if !RPP3D_CPU
  const u32 own = threadIdx.x % members;
  const Tally tally = visit(launch, shared, geometry, member_at(own), number);
#endif
  for (u32 k = 0; k < members; ++k) {
    const Job member = member_at(k);
#if RPP3D_CPU
    const Tally its = visit(launch, shared, geometry, member, number);
#else
    const Tally its = k == own ? tally : no_values<Real>();
#endif
    if (MEASURE && member.lane[0].measure && !member.idle) leave_tally(launch, shared, member, number, its);
  }
#else
  if (is_idle(shared, job)) return;
  const Tally tally = visit(launch, shared, geometry, job, block);
  if (MEASURE && job.lane[0].measure) leave_tally(launch, shared, job, block, tally);
#endif
}
