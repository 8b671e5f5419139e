// Takes positions through the map that warp.hip takes voxels through. That map leads from a result
// to its source, so following the content means solving it.
//
//   WORK      POINTS or BOXES: moves rows of coordinates, and flags those in view in buffer 2
//             VECTORS: turns a volume of three channels in place
//             FIELD: gives the displacements with which warp.hip undoes the map
//   SRC, DST  element types
//   ELASTIC   whether a B-spline of control points in buffer 3 may be added to the matrix
#include "common/launch.h"
#include "common/numbers.h"

enum Work { POINTS, BOXES, VECTORS, FIELD };

struct Shared {
  i32 grid[3];    // control points
  u32 backward;   // whether things go from the result to the source
  u32 has_flags;  // whether buffer 4 says which rows were in view before
  u32 per_block;
};

struct Job {
  i64 first_block;
  f64 matrix[3][4], inverse[3][4], to_grid[3][4];
  f64 low[3], high[3];  // the edges of what counts: of the source for rows, of the result for FIELD
  i64 src, dst, flags, old_flags, points;
  i64 count;                         // of rows or voxels
  i64 src_stride[4], dst_stride[4];  // along C, D, H, W; rows lie along H, and their columns along W
  i64 old_flag_stride;
  u64 by_size[3];
  u32 size[3];  // of the grid that things arrive on
  u32 columns, bends;
};

#include "warp/positions_map.h"

DEVICE f64 column(const Launch& launch, const Job& job, i64 row, u32 k) {
  return convert<f64>(load<SRC>(launch.buffer[0] + job.src + row * job.src_stride[2] + k * job.src_stride[3]));
}

DEVICE void set_column(const Launch& launch, const Job& job, i64 row, u32 k, f64 value) {
  store(launch.buffer[1] + job.dst + row * job.dst_stride[2] + k * job.dst_stride[3], convert<DST>(value));
}

DEVICE bool move_point(const Map& map, i64 row) {
  const Job& job = map.job;
  Vector from;
  EACH_AXIS from.at[a] = column(map.launch, job, row, a);
  const Vector to = map.shared.backward ? map.source_of(from) : map.result_of(from);
  bool is_in_view = true;
  EACH_AXIS {
    set_column(map.launch, job, row, a, to.at[a]);
    is_in_view &= from.at[a] + 0.5 >= job.low[a] && from.at[a] + 0.5 < job.high[a] && to.at[a] >= -0.5 && to.at[a] + 0.5 < job.size[a];
  }
  return is_in_view;
}

DEVICE f64 clipped(f64 x, f64 low, f64 high) { return x < low ? low : x > high ? high : x; }

// A box's coordinates are edges, which lie half a voxel before the centres of the same number.
DEVICE bool move_box(const Map& map, i64 row) {
  const Job& job = map.job;
  Vector start, end, low = {}, high = {};
  bool is_in_view = true;
  EACH_AXIS {
    start.at[a] = clipped(column(map.launch, job, row, a), job.low[a], job.high[a]);
    end.at[a] = clipped(column(map.launch, job, row, 3 + a), job.low[a], job.high[a]);
    is_in_view &= start.at[a] < end.at[a];
  }
  ROLLED for (int corner = 0; corner < 8; ++corner) {
    Vector from;
    EACH_AXIS from.at[a] = (corner >> a & 1 ? end.at[a] : start.at[a]) - 0.5;
    const Vector to = map.shared.backward ? map.source_of(from) : map.result_of(from);
    EACH_AXIS low.at[a] = corner ? least(low.at[a], to.at[a]) : to.at[a], high.at[a] = corner ? most(high.at[a], to.at[a]) : to.at[a];
  }
  EACH_AXIS {
    const f64 first = clipped(low.at[a] + 0.5, 0, job.size[a]), last = clipped(high.at[a] + 0.5, 0, job.size[a]);
    set_column(map.launch, job, row, a, first), set_column(map.launch, job, row, 3 + a, last);
    is_in_view &= first < last;
  }
  return is_in_view;
}

DEVICE void move_row(const Map& map, i64 row) {
  const Launch& launch = map.launch;
  const Job& job = map.job;
  bool is_in_view = WORK == POINTS ? move_point(map, row) : move_box(map, row);
  ROLLED for (u32 k = WORK == POINTS ? 3 : 6; k < job.columns; ++k) set_column(launch, job, row, k, column(launch, job, row, k));
  if (map.shared.has_flags) is_in_view &= load<u8>(launch.buffer[4] + job.old_flags + row * job.old_flag_stride) != 0;
  store<u8>(launch.buffer[2] + job.flags + row, is_in_view);
}

DEVICE void write_voxel(const Map& map, u64 number) {
  const Job& job = map.job;
  Address at = map.launch.buffer[1] + job.dst;
  Vector voxel, value = {};
  UNROLL for (int a = 2; a >= 0; --a) {
    const u32 index = a ? peel(number, job.size[a], job.by_size[a]) : (u32)number;
    voxel.at[a] = index, at += index * job.dst_stride[1 + a];
  }
  if (WORK == VECTORS) {
    EACH_AXIS value.at[a] = convert<f64>(load<DST>(at + a * job.dst_stride[0]));
    Matrix slope;
    map.source_of(voxel, slope);
    value = map.shared.backward ? product(slope, value) : solution(slope, value);
  } else {
    const Vector straight = applied(job.inverse, voxel);
    bool counts = true;
    EACH_AXIS counts &= straight.at[a] >= job.low[a] && straight.at[a] <= job.high[a];
    const Vector bent = counts ? map.result_of(voxel) : straight;
    EACH_AXIS value.at[a] = bent.at[a] - straight.at[a];
  }
  EACH_AXIS store(at + a * job.dst_stride[0], convert<DST>(value.at[a]));
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Map map = {launch, shared, job};
  const i64 begin = (i64)block * shared.per_block, end = least(job.count, begin + shared.per_block);
#if RPP3D_CPU
  for (i64 number = begin; number < end; ++number) {
#else
  for (i64 number = begin + threadIdx.x; number < end; number += blockDim.x) {
#endif
    if constexpr (WORK == POINTS || WORK == BOXES) move_row(map, number);
    else write_voxel(map, number);
  }
}

#include "common/entry.h"
