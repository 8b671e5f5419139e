// Finds the bounds of each plane: its lowest value, or the box around its values above a threshold.
// A job has words in buffer 1, which the host zeroes and which only ever grow.
//
//   LOWEST  if set, the one word is the key of lowest.h. If not, there are six: for each of D, H and
//           W the complement of the box's start, and then the box's exclusive ends.
#include "common/lowest.h"
#include "labels/voxels.h"

constexpr int WORDS = LOWEST ? 1 : 6;

struct Shared {
  f64 above;
  u32 block_voxels;
};

struct Job {
  i64 first_block;
  Plane plane;
  i64 words;
};

// All threads call this. One of them updates the word, so that blocks seldom contend for it.
DEVICE void raise_over_block(Address word, u64 own) {
  BLOCK_SHARED u64 highest[MAX_THREADS];
  barrier();
  highest[THREAD] = own;
  for (u32 reach = THREADS / 2; reach; reach /= 2) {
    barrier();
    if (THREAD < reach) highest[THREAD] = own = most(own, highest[THREAD + reach]);
  }
  if (THREAD == 0) raise_to<u64>(word, own);
}

DEVICE void include_voxel(u32 (&box)[6], const Plane& plane, u64 number) {
  const u32 w = peel(number, plane.width, plane.by_width), h = peel(number, plane.height, plane.by_height);
  const u32 at[3] = {(u32)number, h, w};
  UNROLL for (int a = 0; a < 3; ++a) box[a] = most(box[a], ~at[a]), box[3 + a] = most(box[3 + a], at[a] + 1);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 first = (i64)block * shared.block_voxels, end = least<i64>(first + shared.block_voxels, job.plane.voxels);
  const Address words = launch.buffer[1] + job.words;
#if LOWEST
  f64 lowest = lowest_of_key(0);
  each_voxel(launch.buffer[0], job.plane, first, end, [&](SRC element, i64) {
    const f64 x = widen(element);
    lowest = x < lowest || lowest != lowest ? x : lowest;
  });
  raise_over_block(words, key_of_lowest(lowest));
#else
  // Float32 data is compared in float32, as NumPy compares it with a Python number.
  const f64 above = SAME<decltype(widen(SRC{})), f32> ? (f32)shared.above : shared.above;
  u32 box[6] = {};
#if RPP3D_CPU
  const auto is_content = [&](i64 number) { return widen(load<SRC>(address_of(launch.buffer[0], job.plane, number))) > above; };
  for (i64 begin = first, row_end; begin < end; begin = row_end) {  // only a row's outermost content counts
    row_end = least<i64>(end, begin - begin % job.plane.width + job.plane.width);
    i64 last = row_end - 1;
    while (begin < row_end && !is_content(begin)) ++begin;
    if (begin == row_end) continue;
    while (last > begin && !is_content(last)) --last;
    include_voxel(box, job.plane, begin), include_voxel(box, job.plane, last);
  }
#else
  each_voxel(launch.buffer[0], job.plane, first, end, [&](SRC element, i64 number) {
    if (widen(element) > above) include_voxel(box, job.plane, number);
  });
#endif
  UNROLL for (int k = 0; k < WORDS; ++k) raise_over_block(words + 8 * k, box[k]);
#endif
}

#include "common/entry.h"
