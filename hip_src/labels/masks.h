// What the kernels that edit masks have in common. A mask is one class of one plane of a label.
#pragma once
#include "labels/voxels.h"

struct Mask {
  Plane plane;
  u64 value;  // the bits of its class, or 0 if it is all voxels above 0
};

DEVICE SRC value_of(const Mask& mask) { return bit_cast<SRC>((Bits<sizeof(SRC)>::type)mask.value); }

DEVICE bool is_within(const Mask& mask, SRC x) { return mask.value ? widen(x) == widen(value_of(mask)) : widen(x) > 0; }

DEVICE Address row_address(const Launch& launch, const Mask& mask, i64 d, i64 h) {
  return launch.buffer[0] + mask.plane.src + d * mask.plane.stride[0] + h * mask.plane.stride[1];
}
