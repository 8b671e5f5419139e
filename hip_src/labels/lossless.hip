// Finds a value that a conversion to DST would change. Buffer 1 has a word that the host zeroes, and
// that then holds the bits of such a value as a float64, which are never all zero.
//
//   DST  an integer type, or boolean
#include "labels/voxels.h"

struct Shared {
  f64 lowest_marker;  // whole numbers from this one up to 0 only mark the outside, and may be lost
  u32 block_voxels;
};

struct Job {
  i64 first_block;
  Plane plane;
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 begin = (i64)block * shared.block_voxels;
  f64 lost = 0;
  each_voxel(launch.buffer[0], job.plane, begin, least<i64>(begin + shared.block_voxels, job.plane.voxels), [&](SRC element, i64) {
    const auto x = widen(element);
    const bool is_marker = (x < 0) & (x >= shared.lowest_marker) & ((f64)x == round_down((f64)x));
    if (widen(convert<SRC>(convert<DST>(element))) != x && !is_marker) lost = (f64)x;
  });
  if (lost != 0 && !load<u64>(launch.buffer[1])) compare_exchange<u64>(launch.buffer[1], 0, bit_cast<u64>(lost));
}

#include "common/entry.h"
