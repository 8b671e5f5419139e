// The threads of a block, for kernels that are written once for a GPU's many and for the CPU's one.
#pragma once
#include "common/platform.h"

#if RPP3D_CPU
constexpr u32 THREAD = 0, THREADS = 1;
DEVICE void barrier() {}
#define BLOCK_SHARED
#else
#define THREAD threadIdx.x
#define THREADS blockDim.x
#define BLOCK_SHARED __shared__
DEVICE void barrier() { __syncthreads(); }
#endif
