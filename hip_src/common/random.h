// Random numbers as a function of a key and a position, so that no state is carried and the order
// in which voxels are visited does not matter.
#pragma once
#include "common/maths.h"

struct Key {
  u32 low, high;
};

// The multipliers and shifts of Chris Wellons's triple32. It needs only 32-bit products, which
// every vector unit has. Its upper bits are the well-mixed ones.
template <class Index> DEVICE u32 hash(Key key, Index position) {
  u32 x = (u32)position + key.low;
  x = (x ^ x >> 17) * 0xed5ad4bbu;
  x = (x ^ x >> 11 ^ (key.high + (u32)((u64)position >> 32) * 0x7feb352du)) * 0xac4c1b51u;
  return (x ^ x >> 15) * 0x31848babu;
}

// The normal quantile of 24 random bits, so within 5.5 of 0. One polynomial, fitted to 2e-6, covers
// the centre and the tails: a branch between the two would keep a thread's values from overlapping.
template <class Index> DEVICE f32 normal(Key key, Index position) {
  f32 x = (f32)((i32)hash(key, position) >> 7 | 1) * 0x1p-24f;
  f32 t = quick_square_root(5 - quick_log2((1 - x) * (1 + x))) - 3.75f;
  return x * polynomial<f32>(t, 3.31231047, 1.4412954, -0.0534569113, -0.0119731448, 0.0250838525, -0.0160907473,
                             0.00256290305, 0.0035236792, -0.00173086999, -0.000275097734, 0.000219905939);
}

// Evenly from 0 to 1, and never either.
template <class Index> DEVICE f32 uniform(Key key, Index position) { return (f32)(i32)(hash(key, position) >> 8 | 1) * 0x1p-24f; }

// Small means count up through the distribution. From 16 on, the Cornish-Fisher expansion of its
// quantile misses no probability by more than 1e-4.
template <class Index> DEVICE f32 poisson(Key key, Index position, f32 mean) {
  if (mean >= 16) {
    const f32 z = normal(key, position), root = quick_square_root(mean);
    return most(round_down(mean + (root * z + (2 + z * z) / 6 - z * (2 + z * z) / (72 * root))), 0.0f);
  }
  f32 count = 0;
  ROLLED for (f32 rest = uniform(key, position), chance = exponential(-mean); rest > chance && chance > 1e-9f; chance *= mean / ++count) rest -= chance;
  return count;
}
