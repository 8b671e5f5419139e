// What the two kernels that normalize over any set of axes share.
// A group is the elements that have one index along all the axes that are not reduced.
//
//   WIDE  whether indices and offsets within a job need 64 bits
#pragma once
#include "common/launch.h"
#include "common/numbers.h"
#include "common/strided_walk.h"

// A group's result is (x - mean) * factor + shift.
struct alignas(16) Scaling {
  f64 mean, factor;
};
