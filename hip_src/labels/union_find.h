// Sets of voxels that many threads join at once. Each voxel has a u32 with the number of its parent,
// which is a lower one. A root has its own number, or any higher one.
#pragma once
#include "common/atomics.h"
#include "common/integers.h"

// A stale parent is still an ancestor, and `unite` finds out by its exchange.
DEVICE u32 root_of(Address parents, u32 voxel) {
  for (u32 parent; (parent = load<u32>(parents + 4ull * voxel)) < voxel;) voxel = parent;
  return voxel;
}

DEVICE void unite(Address parents, u32 a, u32 b) {
  const u32 one = a, other = b;
  while ((a = root_of(parents, a)) != (b = root_of(parents, b))) {
    const u32 low = least(a, b), high = most(a, b), held = compare_exchange<u32>(parents + 4ull * high, high, low);
    a = low, b = held == high ? low : held;
  }
  // Later walks from these two are then short.
  if (a < one) lower_to<u32>(parents + 4ull * one, a);
  if (a < other) lower_to<u32>(parents + 4ull * other, a);
}
