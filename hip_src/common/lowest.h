// The lowest of some values as a key that grows as they fall, so that it can begin as zero bytes.
// Zero stands for NaN, which is what remains if there was no other value.
#pragma once
#include "common/numbers.h"

DEVICE u64 key_of_lowest(f64 x) {
  const u64 bits = bit_cast<u64>(x);
  return x != x ? 0 : bits >> 63 ? bits : bits ^ ~0ull >> 1;
}

DEVICE f64 lowest_of_key(u64 key) { return bit_cast<f64>(key >> 63 ? key : key ^ ~0ull >> 1); }
