// Where in the source a result lies. Positions are float64, so that they are as good at the far
// end of a large volume as at its origin, and do not depend on how the work is divided.
#pragma once

struct Position {
  f64 at[3];
};

// Both are read first, so no compiler makes a branch or an indexed array of it.
template <class T> DEVICE T choose(bool first, T a, T b) { return first ? a : b; }

DEVICE bool is_exact(const Job& job) {
#if ELASTIC
  if (job.bends) return false;
#endif
  return EXACT || (!DISPLACED && !SCALED && job.exact);
}

// A position that an i32 can hold. NaN lies far before the volume.
DEVICE f64 bounded(f64 x) {
  x = x > -0x1p30 ? x : -0x1p30;
  return x < 0x1p30 ? x : 0x1p30;
}

DEVICE f64 affine(const Job& job, int axis, i32 d, i32 h, i32 w) {
  const f64* row = job.matrix[axis];
  if (SCALED) return round_down(((f32)(axis == 0 ? d : axis == 1 ? h : w) + 0.5f) * (f32)row[axis]);
  return row[3] + row[0] * d + row[1] * h + row[2] * w;
}

// For a whole number below 2^51. Adding 1.5 * 2^52 leaves it in the low bits, far quicker than a cast.
DEVICE i64 whole(f64 x) { return (i64)(bit_cast<u64>(x + 0x1.8p52) - 0x4338000000000000ull); }

// An exact matrix, relative to the box. Its sums may wrap: indices are checked before they are used.
struct WholeMap {
  u32 entry[3][4];

  DEVICE WholeMap(const Job& job) {
    UNROLL for (int a = 0; a < 3; ++a) {
      UNROLL for (int k = 0; k < 3; ++k) entry[a][k] = (u32)whole(job.matrix[a][k]);
      entry[a][3] = (u32)(most(least(whole(job.matrix[a][3]), 1ll << 30), -(1ll << 30)) - job.box[0][a]);
    }
  }

  DEVICE Triple operator()(const Triple& voxel) const {
    const i32 d = voxel.at[0], h = voxel.at[1], w = voxel.at[2];
    Triple index;
    UNROLL for (int a = 0; a < 3; ++a) index.at[a] = entry[a][3] + entry[a][0] * d + entry[a][1] * h + entry[a][2] * w;
    return index;
  }
};

#if DISPLACED
DEVICE f64 displacement(const Launch& launch, const Job& job, int axis, i32 d, i32 h, i32 w) {
  const i64* stride = job.field_stride;
  return convert<f64>(load<FIELD>(launch.buffer[3] + job.field + axis * stride[0] + d * stride[1] + h * stride[2] + w * stride[3]));
}
#endif

#if ELASTIC
struct alignas(16) Point {
  f32 at[4];  // the last is padding
};

DEVICE void add_scaled(Point& sum, f32 weight, const Point& point) {
  UNROLL for (int a = 0; a < (RPP3D_CPU ? 4 : 3); ++a) sum.at[a] += weight * point.at[a];
}

// The first of the four control points that act along an axis, and their weights.
struct Cell {
  i32 first;
  f32 weight[4];
};

DEVICE Cell cell_at(const Shared& shared, const Job& job, int axis, i32 d, i32 h, i32 w) {
  const f32* row = job.to_grid[axis];
  f32 g = row[3] + row[0] * d + row[1] * h + row[2] * w;
  g = least<f32>(g > 0 ? g : 0, shared.grid[axis] - 3);
  i32 first = least((i32)g, shared.grid[axis] - 4);
  f32 t = g - first, u = 1 - t, sixth = 1.0f / 6;
  return {first, {u * u * u * sixth, (t * 0.5f - 1) * t * t + 4 * sixth, (u * 0.5f - 1) * u * u + 4 * sixth, t * t * t * sixth}};
}

DEVICE f32 next_weight(Cell& cell) {
  const f32 weight = cell.weight[0];
  UNROLL for (int k = 0; k < 3; ++k) cell.weight[k] = cell.weight[k + 1];
  return weight;
}

// The spline over the two other axes, in one layer of the control points across `axis`.
DEVICE Point layer_at(const Launch& launch, const Shared& shared, const Job& job, int axis, Cell outer, const Cell& inner, i32 layer) {
  const u32 wide = sizeof(Point), high = shared.grid[2] * wide, deep = shared.grid[1] * high;
  const u32 across = axis == 0 ? deep : axis == 1 ? high : wide, outer_step = axis == 0 ? high : deep, inner_step = axis == 2 ? high : wide;
  u32 offset = layer * across + outer.first * outer_step + inner.first * inner_step;
  Point sum = {};
  ROLLED for (int i = 0; i < 4; ++i, offset += outer_step) {
    Point part = {};
    UNROLL for (int j = 0; j < 4; ++j) add_scaled(part, inner.weight[j], load<Point>(launch.buffer[3] + job.points + (offset + j * inner_step)));
    add_scaled(sum, next_weight(outer), part);
  }
  return sum;
}

// The spline at the voxels of a line along LINE_AXIS. Where that line runs along an axis of the grid,
// as it does unless a turn follows the elastic step, its voxels share the sums over the two other
// axes. Four such layers are kept, which leaves a voxel twelve products in place of 192.
struct Spline {
  i32 axis, first = -8;
  bool is_along;
  Point layers[4] = {};

  DEVICE Spline(const Job& job) {
    const bool deep = job.to_grid[0][LINE_AXIS] != 0, high = job.to_grid[1][LINE_AXIS] != 0, wide = job.to_grid[2][LINE_AXIS] != 0;
    axis = wide ? 2 : high, is_along = deep + high + wide < 2;
  }

  DEVICE Point at(const Launch& launch, const Shared& shared, const Job& job, i32 d, i32 h, i32 w) {
    const Cell cell = cell_at(shared, job, axis, d, h, w);
    if (!is_along || (u32)(cell.first - first + 4) > 8) first = cell.first - 4;
    if (first != cell.first) {
      const Cell outer = cell_at(shared, job, axis == 0, d, h, w), inner = cell_at(shared, job, axis == 2 ? 1 : 2, d, h, w);
      const bool up = cell.first > first;
      ROLLED while (first != cell.first) {
        first += up ? 1 : -1;
        const Point next = layer_at(launch, shared, job, axis, outer, inner, up ? first + 3 : first);
        UNROLL for (int a = 0; a < (RPP3D_CPU ? 4 : 3); ++a) {
          const f32 old[6] = {next.at[a], layers[0].at[a], layers[1].at[a], layers[2].at[a], layers[3].at[a], next.at[a]};
          UNROLL for (int k = 0; k < 4; ++k) layers[k].at[a] = choose(up, old[k + 2], old[k]);
        }
      }
    }
    Point sum = {};
    UNROLL for (int k = 0; k < 4; ++k) add_scaled(sum, cell.weight[k], layers[k]);
    return sum;
  }
};
#endif
