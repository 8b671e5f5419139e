// An update of a word in a block's shared memory that many of a GPU's threads may make at once.
#pragma once
#include "common/platform.h"

DEVICE void add_to_shared(u32* word, u32 amount) {
#if defined(__CUDACC_RTC__)
  atomicAdd(word, amount);
#else
  __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
#endif
}
