// What the kernels that search a label have in common. A job is one sample, and has a record in
// buffer 1 that the host zeroes first and downloads last.
#pragma once
#include "labels/voxels.h"

// The record's words. A class is known by its channel and its key.
enum Word { CLASS_CHANNEL, CLASS_KEY, OUTCOME, FOUND, NOT_BINARY = FOUND + 6, HIGHEST_KEY, FAULT, COMPONENTS };
enum Outcome { NOTHING, SUCCESS, TABLE_FULL, NOT_WHOLE };

DEVICE Address word_at(const Launch& launch, i64 record, int word) { return launch.buffer[1] + record + 8 * word; }

// Keys order as the positive values do, and are 0 for the others.
DEVICE u64 key_of(SRC element) {
  const auto x = widen(element);
  if constexpr (IS_REAL<decltype(widen(element))>) return x > 0 ? bit_cast<u64>((f64)x) : 0;
  else return x > 0 ? (u64)x : 0;
}

DEVICE Plane channel_of(Plane plane, i64 channel_stride, u64 channel) {
  plane.src += (i64)channel * channel_stride;
  return plane;
}
