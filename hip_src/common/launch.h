// What every kernel is told about its launch.
//
// A launch works through a table of jobs, usually one a sample, and each job is cut into blocks.
// A kernel file defines
//   struct Shared   values common to all jobs
//   struct Job      one row of the table, with a field `i64 first_block`
//   run(launch, shared, job, block)
// and then includes entry.h. On a GPU the threads of a workgroup call run() together; on the CPU
// one thread does the whole block. Python reads the structs' layouts from this source.
#pragma once
#include "common/integers.h"
#include "common/memory.h"

struct Launch {
  u64 buffer[6];       // base addresses; a job holds offsets from them
  u64 table;           // where the jobs are, unless they follow in the arguments; a guard ends here
  u64 first_block;     // a grid too large for the device is launched in parts
  u64 by_blocks;       // reciprocal of blocks_per_job
  u32 blocks_per_job;  // 0 when jobs differ in size
  u32 jobs;
};
