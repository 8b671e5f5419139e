// Merges the Moments that the blocks of a pass left, into the Statistics of each channel.
//
//   REAL  the type of the statistics
#include "common/launch.h"
#include "reduce/moments.h"

struct Shared {
  i64 step;    // bytes from one block's moments to the next's
  u64 pooled;  // a bit for each slot whose statistics are those of the whole sample
};

struct Job {
  i64 first_block;
  i64 moments, statistics;  // offsets in the buffer
  i64 slot;                 // which of the statistics there to write; a negative one skips the job
  i64 count;
  i64 sample_moments, sample_count;  // of all its sample's planes, which follow each other
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32) {
  if (job.slot < 0) return;
  const bool pools = shared.pooled >> job.slot & 1;
  const Address first = launch.buffer[0] + (pools ? job.sample_moments : job.moments);
  const i64 count = pools ? job.sample_count : job.count, step = pools ? sizeof(Moments) : shared.step;
  Moments m = no_values<f64>();
#if RPP3D_CPU
  for (i64 k = 0; k < count; ++k) m = merged(m, load_moments(first + k * step));
#else
  for (i64 k = threadIdx.x; k < count; k += blockDim.x) m = merged(m, load_moments(first + k * step));
  m = merged_over_block(m);
  if (threadIdx.x) return;
#endif
  const bool is_empty = m.count == 0;  // as within an empty mask; normalizing then changes nothing
  if (is_empty) m = {1, 0, 0, 0, 0, 0};
  f64 offset = m.sum / m.count, poison = 0 * m.squares;
  f64 std = square_root(most(m.squares / m.count - offset * offset, 0.0)), range = m.high - m.low;
  REAL mean = (REAL)(m.pivot + offset);
  f64 values[8] = {m.low, m.high, mean, (m.pivot - mean) + offset, std, std > 0 ? 1 / std : is_empty, range, 1 / most(range, 1e-7)};
  UNROLL for (int k = 0; k < 8; ++k) store(launch.buffer[0] + job.statistics + (8 * job.slot + k) * sizeof(REAL), (REAL)(values[k] + poison));
}

#include "common/entry.h"
