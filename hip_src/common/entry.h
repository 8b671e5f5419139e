// The entry point of a kernel: finds a block's job and calls run(). See launch.h.
#pragma once
#include "common/launch.h"

struct Arguments {
  Launch launch;
  Shared shared;
#if INLINE_JOBS
  Job jobs[INLINE_JOBS];
#endif
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES && sizeof(Job) == JOB_BYTES,
              "Python and the compiler lay the arguments out differently");

DEVICE Job job_at(const Arguments& arguments, u32 index) {
#if INLINE_JOBS
  return arguments.jobs[index];
#else
  struct { u64 word[sizeof(Job) / 8]; } raw;
  Address address = arguments.launch.table + (u64)index * sizeof(Job);
  UNROLL for (u32 k = 0; k < sizeof(Job) / 8; ++k) raw.word[k] = GLOBAL(const u64, address)[k];
  return bit_cast<Job>(raw);
#endif
}

DEVICE void run_block(const Arguments& arguments, u64 block) {
  const Launch& launch = arguments.launch;
#if RPP3D_CHECKED && RPP3D_CPU
  guard_end = launch.table;
#elif RPP3D_CHECKED
  if (threadIdx.x == 0) guard_end = launch.table;
  __syncthreads();
#endif
#ifdef INTERLEAVED
  // So many jobs at a time take turns with their blocks, as they use the same lines of the cache.
  u32 rest = (u32)block / INTERLEAVED;
  const u32 within = peel(rest, launch.blocks_per_job, launch.by_blocks);
  block = (rest * INTERLEAVED + (u32)block % INTERLEAVED) * launch.blocks_per_job + within;
#endif
  u32 index = 0;
  if (launch.blocks_per_job) {
    index = divide((u32)block, launch.blocks_per_job, launch.by_blocks);
  } else {
    for (u32 end = launch.jobs; end - index > 1;) {
      u32 middle = index + (end - index) / 2;
      if ((u64)job_at(arguments, middle).first_block <= block) index = middle;
      else end = middle;
    }
  }
#if INLINE_JOBS
  const Job& job = arguments.jobs[index];  // read in place, as scalars, when needed
#elif !RPP3D_CPU && JOB_BYTES > 224
  __shared__ Job job;  // too large for registers
  for (u32 k = threadIdx.x; k < sizeof(Job) / 8; k += blockDim.x) {
    const u64 word = GLOBAL(const u64, launch.table + (u64)index * sizeof(Job))[k];
    COPY_BYTES((u64*)&job + k, &word, 8);
  }
  __syncthreads();
#else
  const Job job = job_at(arguments, index);
#endif
  run(launch, arguments.shared, job, (u32)(block - job.first_block));
}

#if RPP3D_CPU
// Each thread of the pool calls this, and takes blocks until none is left.
extern "C" __attribute__((visibility("default")))
void KERNEL_NAME(const void* bytes, u64* taken, u64 blocks) {
  Arguments arguments;
  COPY_BYTES(&arguments, bytes, sizeof arguments);
  for (u64 block; (block = __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED)) < blocks;)
    run_block(arguments, arguments.launch.first_block + block);
}
#else
// Unless told that one block at a time will do, NVIDIA's compiler may spill to make room for more.
#ifdef NEEDS_REGISTERS
#define LAUNCH_BOUNDS __launch_bounds__(MAX_THREADS, 1)
#else
#define LAUNCH_BOUNDS __launch_bounds__(MAX_THREADS)
#endif
extern "C" __global__ void LAUNCH_BOUNDS KERNEL_NAME(KERNEL_ARGUMENT Arguments given) {
  const Arguments& arguments = in_place(given);
  run_block(arguments, arguments.launch.first_block + blockIdx.x);
}
#endif
