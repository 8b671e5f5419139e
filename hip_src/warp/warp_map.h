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
