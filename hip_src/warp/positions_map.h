// The map of a job of positions.hip at any position, with its slope, and the way back through it.
#pragma once

#define EACH_AXIS UNROLL for (int a = 0; a < 3; ++a)

struct Vector {
  f64 at[3];
};

struct Matrix {
  Vector row[3];
};

DEVICE f64 dot(const Vector& x, const Vector& y) { return x.at[0] * y.at[0] + x.at[1] * y.at[1] + x.at[2] * y.at[2]; }

DEVICE Vector cross(const Vector& x, const Vector& y) {
  Vector z;
  EACH_AXIS z.at[a] = x.at[(a + 1) % 3] * y.at[(a + 2) % 3] - x.at[(a + 2) % 3] * y.at[(a + 1) % 3];
  return z;
}

DEVICE Vector applied(const f64 (&affine)[3][4], const Vector& x, f64 shift = 1) {
  Vector y;
  EACH_AXIS y.at[a] = affine[a][0] * x.at[0] + affine[a][1] * x.at[1] + affine[a][2] * x.at[2] + affine[a][3] * shift;
  return y;
}

DEVICE Vector product(const Matrix& m, const Vector& x) { return {{dot(m.row[0], x), dot(m.row[1], x), dot(m.row[2], x)}}; }

// The x for which m x = y, or zero if m is singular.
DEVICE Vector solution(const Matrix& m, const Vector& y) {
  Vector x = {};
  const f64 determinant = dot(m.row[0], cross(m.row[1], m.row[2])), scale = determinant != 0 ? 1 / determinant : 0;
  UNROLL for (int k = 0; k < 3; ++k) {
    const Vector column = cross(m.row[(k + 1) % 3], m.row[(k + 2) % 3]);
    EACH_AXIS x.at[a] += column.at[a] * y.at[k] * scale;
  }
  return x;
}

// The weight of one of the four control points of a cubic B-spline at t, and its derivative.
struct Weight {
  f32 value, slope;
};

DEVICE Weight weight_of(int point, f32 t) {
  const f32 u = point == 1 || point == 3 ? t : 1 - t, sign = point == 1 || point == 3 ? 1 : -1;
  if (point == 0 || point == 3) return {u * u * u * (1.0f / 6), sign * u * u * 0.5f};
  return {(u * 0.5f - 1) * u * u + 2.0f / 3, sign * (u * 1.5f - 2) * u};
}

struct alignas(16) ControlPoint {
  f32 at[4];  // the last is padding
};

struct Map {
  const Launch& launch;
  const Shared& shared;
  const Job& job;

  // Adds the spline to a position and its slope. Beyond the grid, it stays as it is at the edge.
  DEVICE void bend(const Vector& result, Vector& source, Matrix& slope) const {
    const Vector given = applied(job.to_grid, result);
    i32 first[3];
    f32 part[3], sums[4][3] = {};  // the displacement, and its derivatives along the grid's axes
    bool is_free[3];
    EACH_AXIS {
      const f64 g = least<f64>(given.at[a] > 0 ? given.at[a] : 0, shared.grid[a] - 3);
      first[a] = least((i32)g, shared.grid[a] - 4), part[a] = g - first[a], is_free[a] = absolute(g - given.at[a]) < 1e-9;
    }
    ROLLED for (int row = 0; row < 16; ++row) {
      const Weight deep = weight_of(row >> 2, part[0]), high = weight_of(row & 3, part[1]);
      const u32 index = ((first[0] + (row >> 2)) * shared.grid[1] + first[1] + (row & 3)) * shared.grid[2] + first[2];
      f32 value[3] = {}, rise[3] = {};
      UNROLL for (int k = 0; k < 4; ++k) {
        const ControlPoint point = load<ControlPoint>(launch.buffer[3] + job.points + (index + k) * sizeof(ControlPoint));
        const Weight wide = weight_of(k, part[2]);
        EACH_AXIS value[a] += wide.value * point.at[a], rise[a] += wide.slope * point.at[a];
      }
      EACH_AXIS {
        sums[0][a] += deep.value * high.value * value[a], sums[1][a] += deep.slope * high.value * value[a];
        sums[2][a] += deep.value * high.slope * value[a], sums[3][a] += deep.value * high.value * rise[a];
      }
    }
    EACH_AXIS {
      source.at[a] += sums[0][a];
      UNROLL for (int g = 0; g < 3; ++g) UNROLL for (int k = 0; k < 3; ++k) slope.row[a].at[k] += is_free[g] * sums[1 + g][a] * job.to_grid[g][k];
    }
  }

  DEVICE Vector source_of(const Vector& result, Matrix& slope) const {
    Vector source = applied(job.matrix, result);
    EACH_AXIS slope.row[a] = {{job.matrix[a][0], job.matrix[a][1], job.matrix[a][2]}};
    if (ELASTIC && job.bends) bend(result, source, slope);
    return source;
  }

  DEVICE Vector source_of(const Vector& result) const {
    Matrix unused;
    return source_of(result, unused);
  }

  // Newton's method ends in a few steps, but can go astray near a fold. So its rounds begin from a
  // walker, which goes by the matrix alone and is drawn to a solution from wherever it begins. A
  // shortest stride takes it past the places that only nearly are solutions.
  DEVICE Vector result_of(const Vector& source) const {
    constexpr int STEPS = 384, ROUND = 24, NEWTON = 8;
    constexpr f64 NEAR = 1e-4, RELAXATION = 0.3, SHORTEST = 0.1;
    Vector now = applied(job.inverse, source), best = now, walker = now;
    if (!ELASTIC || !job.bends) return now;
    f64 least_error = 0;
    ROLLED for (int step = 0; step < STEPS; ++step) {
      Matrix slope;
      Vector miss = source_of(now, slope);
      EACH_AXIS miss.at[a] = source.at[a] - miss.at[a];
      const f64 error = dot(miss, miss);
      if (!step || error < least_error) least_error = error, best = now;
      if (!(error > NEAR * NEAR)) break;
      const Vector plain = applied(job.inverse, miss, 0), steep = solution(slope, miss);
      const f64 length = MATH(sqrt)(dot(plain, plain)), stride = most(RELAXATION, SHORTEST / length);
      if (step % ROUND < NEWTON - 1 && dot(steep, steep) < 1e6 * length * length) EACH_AXIS now.at[a] += steep.at[a];
      if (step % ROUND >= NEWTON) EACH_AXIS walker.at[a] += stride * plain.at[a];
      if (step % ROUND >= NEWTON - 1) now = walker;
    }
    return best;
  }
};
