// Normal numbers as a function of a key and a position, so that no state is carried and the order
// in which voxels are visited does not matter.
#pragma once
#include "maths.h"

// SplitMix64's finaliser, as in rpp3d/ops/seeds.py.
DEVICE u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

DEVICE u64 derive(u64 key, u64 number) { return mix(mix(key) + (number + 1) * 0x9e3779b97f4a7c15ull); }

// Chris Wellons's lowbias32. It needs only 32-bit products, which every vector unit has.
DEVICE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// The normal quantile of 24 random bits, so within 5.5 of 0. The coefficients are those of Mike
// Giles's approximation to erfinv.
template <class Index> DEVICE f32 normal(u64 key, Index position) {
  u32 high = (u32)(key >> 32) + (u32)((u64)position >> 32) * 0x9e3779b9u;
  u32 bits = mix(mix((u32)position + (u32)key) ^ high);
  f32 x = (f32)((i32)bits >> 7 | 1) * 0x1p-24f;
  f32 w = -0.693147181f * quick_log2((1 - x) * (1 + x));
  f32 ratio = polynomial<f32>(w - 2.5f, 1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087,
                              -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08);
  if (RPP3D_CPU || w >= 5) {  // rare, so a GPU branches round it; a vector loop cannot
    f32 tail = polynomial<f32>(square_root(w) - 3, 2.83297682, 1.00167406, 0.00943887047, -0.0076224613,
                               0.00573950773, -0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257);
    ratio = w >= 5 ? tail : ratio;
  }
  return 1.41421356f * x * ratio;
}
