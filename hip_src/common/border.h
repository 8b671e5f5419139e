// What lies beyond the ends of an axis, under numpy.pad's names.
#pragma once
#include "common/platform.h"

enum Border { CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP };

// Indices i, i + 1, ... read `length` voxels from `index` on, each `direction` from the last.
// A negative index stands for the fill value.
struct Stretch {
  i32 index, direction, length;
};

DEVICE i32 modulo(i32 i, i32 period) {
  if (i < 0) i += period;
  if ((u32)i < (u32)period) return i;  // spares the division unless the border is very wide
  i %= period;
  return i < 0 ? i + period : i;
}

// For an axis of n voxels, n below 2^30.
DEVICE Stretch follow(i32 i, i32 n, i32 border) {
  if ((u32)i < (u32)n) return {i, 1, n - i};
  i32 to_volume = i < 0 ? -i : 0x7fffffff;
  if (border == CONSTANT) return {-1, 0, to_volume};
  if (border == EDGE || n == 1) return {i < 0 ? 0 : n - 1, 0, to_volume};
  i32 half = border == REFLECT ? n - 1 : n;
  i32 m = modulo(i, border == WRAP ? n : 2 * half);
  if (m < half) return {m, 1, half - m};
  return {2 * half - m - (border == SYMMETRIC), -1, 2 * half - m};
}
