// The cubic B-spline of an elastic map, along a line of results that runs along LINE_AXIS.
//
// That line runs along an axis of the grid too, unless a turn follows the elastic step. Within a cell
// of the grid the spline is then one cubic, and the line's voxels share its 64 control points.
#pragma once

struct alignas(16) Point {
  f32 at[4];  // the last is padding
};

#define EACH_COORDINATE UNROLL for (int a = 0; a < (RPP3D_CPU ? 4 : 3); ++a)

// Where a voxel lies along one axis of the grid.
struct Cell {
  i32 first;  // of the four control points that act on it
  f32 part;
  bool is_clamped;
};

DEVICE Cell cell_at(const Shared& shared, const Job& job, int axis, const Triple& voxel) {
  const f32* row = job.to_grid[axis];
  const f32 given = row[3] + row[0] * voxel.at[0] + row[1] * voxel.at[1] + row[2] * voxel.at[2];
  const f32 g = least<f32>(given > 0 ? given : 0, shared.grid[axis] - 3);
  const i32 first = least((i32)g, shared.grid[axis] - 4);
  return {first, g - first, g != given};
}

struct Weights {
  f32 at[4];
};

DEVICE Weights weights_at(f32 t) {
  const f32 u = 1 - t, sixth = 1.0f / 6;
  return {{u * u * u * sixth, (t * 0.5f - 1) * t * t + 4 * sixth, (u * 0.5f - 1) * u * u + 4 * sixth, t * t * t * sixth}};
}

// The spline over the two other axes, in each of the four layers of control points across `axis`.
DEVICE void sum_layers(const Launch& launch, const Shared& shared, const Job& job, int axis, i32 first, const Triple& voxel, Point (&layers)[4]) {
  const Cell outer = cell_at(shared, job, axis == 0, voxel), inner = cell_at(shared, job, axis == 2 ? 1 : 2, voxel);
  const u32 wide = sizeof(Point), high = shared.grid[2] * wide, deep = shared.grid[1] * high;
  const u32 across = axis == 0 ? deep : axis == 1 ? high : wide, outer_step = axis == 0 ? high : deep, inner_step = axis == 2 ? high : wide;
  u32 offset = first * across + outer.first * outer_step + inner.first * inner_step;
  Weights of_rows = weights_at(outer.part), in_row = weights_at(inner.part);
  ROLLED for (int i = 0; i < 4; ++i, offset += outer_step - 4 * inner_step) {
    ROLLED for (int j = 0; j < 4; ++j, offset += inner_step) {
      const f32 next = in_row.at[0], weight = of_rows.at[0] * next;
      UNROLL for (int k = 0; k < 4; ++k) {
        const Point point = load<Point>(launch.buffer[3] + job.points + (offset + k * across));
        EACH_COORDINATE layers[k].at[a] += weight * point.at[a];
        in_row.at[k] = k < 3 ? in_row.at[(k + 1) % 4] : next;
      }
    }
    UNROLL for (int k = 0; k < 3; ++k) of_rows.at[k] = of_rows.at[k + 1];
  }
}

// A displacement as a polynomial of the number of steps from a voxel, which holds for `count` of them.
struct Cubic {
  Point term[4];
  i32 count;

  DEVICE f32 at(int a, f32 k) const { return ((term[3].at[a] * k + term[2].at[a]) * k + term[1].at[a]) * k + term[0].at[a]; }
};

DEVICE Cubic spline_from(const Launch& launch, const Shared& shared, const Job& job, const Triple& voxel, i32 step, i32 most_steps) {
  const bool deep = job.to_grid[0][LINE_AXIS] != 0, high = job.to_grid[1][LINE_AXIS] != 0, wide = job.to_grid[2][LINE_AXIS] != 0;
  const int axis = wide ? 2 : high;
  const Cell cell = cell_at(shared, job, axis, voxel);
  Point p[4] = {};
  sum_layers(launch, shared, job, axis, cell.first, voxel, p);
  const f32 t = cell.part, pace = job.to_grid[axis][LINE_AXIS] * step, room = pace > 0 ? 1 - t : t;
  Cubic cubic;
  if (deep + high + wide > 1 || cell.is_clamped) cubic.count = 1;
  else cubic.count = room >= absolute(pace) * most_steps ? most_steps : least((i32)(room / absolute(pace)) + 1, most_steps);
  EACH_COORDINATE {
    const f32 slope = (p[2].at[a] - p[0].at[a]) * 0.5f, bend = (p[0].at[a] + p[2].at[a]) * 0.5f - p[1].at[a];
    const f32 twist = (p[3].at[a] - p[0].at[a]) * (1.0f / 6) + (p[1].at[a] - p[2].at[a]) * 0.5f;
    cubic.term[0].at[a] = ((twist * t + bend) * t + slope) * t + (p[1].at[a] + bend * (1.0f / 3));
    cubic.term[1].at[a] = ((3 * twist * t + 2 * bend) * t + slope) * pace;
    cubic.term[2].at[a] = (3 * twist * t + bend) * pace * pace;
    cubic.term[3].at[a] = twist * pace * pace * pace;
  }
  return cubic;
}
