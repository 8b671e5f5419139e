// From a flat index to offsets in arrays with any strides. See kernels/strided_walk.py.
#pragma once
#include "common/integers.h"
#include "common/offsets.h"

// Up to four axes, innermost first, that a flat index runs over.
struct Walk {
  i64 count;
  u64 by_size[3];
  u32 size[4];
  u32 axes;
};

struct Position {
  u32 at[4];
};

DEVICE Position position_in(const Walk& walk, Index index) {
  Position position;
  UNROLL for (u32 k = 0; k < 3; ++k) {
    position.at[k] = (u32)index;
    if (k + 1 < walk.axes) position.at[k] = peel(index, walk.size[k], walk.by_size[k]);
    else index = 0;
  }
  position.at[3] = (u32)index;
  return position;
}

DEVICE Offset offset_of(const Position& position, const i64 (&stride)[4]) {
  Index offset = 0;
  UNROLL for (int k = 0; k < 4; ++k) offset += position.at[k] * (Index)stride[k];
  return offset;
}
