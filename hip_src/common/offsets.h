// Counts and offsets within a job. A GPU is quicker with 32 bits, unless WIDE says they need more.
#pragma once
#include "common/platform.h"

#if RPP3D_CPU || WIDE
typedef u64 Index;
typedef i64 Offset;
#else
typedef u32 Index;
typedef i32 Offset;
#endif
