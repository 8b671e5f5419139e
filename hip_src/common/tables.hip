// Writes out another kernel's table of jobs, which for thousands of samples takes a host longer
// than the work itself takes a GPU. Buffer 0 is the table, and buffer 1 the recipe.
//
// Each word of a job is that of the job `period` before it, plus a constant. Then the call's own
// values replace some halves of words.
#include "common/integers.h"
#include "common/launch.h"

// The recipe begins with one of these for each word of the first `period` jobs.
struct Series {
  u64 first, step;
};

// Then comes one for each half of a word of one job, and then the rows of values.
struct Source {
  u64 by_share;
  u32 offset;  // in the recipe, for the first row; 0 if this half has no such value
  u32 row_bytes;
};

struct Shared {
  u64 by_words, by_period;
  u32 words;  // in a job
  u32 period, total;
};

struct Job {
  i64 first_block;
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job&, u32 block) {
  const u32 index = block * blockDim.x + threadIdx.x;
  if (index >= shared.total) return;
  u32 job = index;
  const u32 word = peel(job, shared.words, shared.by_words);
  u32 turn = job;
  const u32 place = peel(turn, shared.period, shared.by_period);
  const Address recipe = launch.buffer[1], sources = recipe + shared.period * shared.words * sizeof(Series);
  const Series series = load<Series>(recipe + (place * shared.words + word) * sizeof(Series));
  u64 bits = series.first + turn * series.step;
  UNROLL for (int half = 0; half < 2; ++half) {
    const Source source = load<Source>(sources + (2 * word + half) * sizeof(Source));
    if (!source.offset) continue;
    const u64 value = load<u32>(recipe + source.offset + divide(job, 0u, source.by_share) * source.row_bytes);
    bits = (bits & 0xffffffffull << 32 * (1 - half)) | value << 32 * half;
  }
  store(launch.buffer[0] + (u64)index * 8, bits);
}

#include "common/entry.h"
