// Finds the box of one connected component of the class that foreground.hip chose, in five launches
// of this kernel. Voxels connect through faces. A thread takes a row, and works on its runs.
//
//   LINK    points each voxel of the class at the first of its run
//   UNITE   joins runs that touch, always under the lower number, so a root is a first voxel
//   NUMBER  gives each root a number of its own, from which its box is found
//   BOUND   widens each root's box around its runs
//   PICK    takes the box of a given rank by size; of equal ones, the earlier is the larger
//
// Buffer 2 has a u32 for each voxel, and buffer 3 six for each component.
#include "labels/search.h"
#include "labels/union_find.h"

enum Phase { LINK, UNITE, NUMBER, BOUND, PICK };
constexpr u32 OUTSIDE = ~0u, NUMBERED = 1u << 31;

struct Shared {
  u64 most_boxes;  // that each sample has room for
  u32 phase, block_rows, largest;
};

struct Job {
  i64 first_block;
  Plane plane;
  i64 channel_stride;
  i64 record, parents, boxes;  // offsets in buffers 1, 2 and 3
  f64 box_number;              // uniform from 0 to 1
};

// A box is its first voxel, the complements of its start along H and W, and its end. So all grow from 0.
DEVICE Address box_at(const Launch& launch, const Job& job, u64 number) { return launch.buffer[3] + job.boxes + 24 * number; }

DEVICE void visit_row(const Launch& launch, const Shared& shared, const Job& job, u32 row) {
  const Address parents = launch.buffer[2] + job.parents;
  const u32 width = job.plane.width, height = job.plane.height, first = row * width, d = row / height, h = row % height;
  const auto parent = [&](u32 voxel) { return load<u32>(parents + 4ull * voxel); };
  if (shared.phase == LINK) {
    const Plane plane = channel_of(job.plane, job.channel_stride, load<u64>(word_at(launch, job.record, CLASS_CHANNEL)));
    const u64 key = load<u64>(word_at(launch, job.record, CLASS_KEY));
    const Address at = address_of(launch.buffer[0], plane, first);
    for (u32 w = 0, start = OUTSIDE; w < width; ++w) {
      start = key_of(load<SRC>(at + w * plane.stride[2])) == key ? least(start, first + w) : OUTSIDE;
      store(parents + 4ull * (first + w), start);
    }
    return;
  }
  for (u32 begin = first, end; begin < first + width; begin = end + 1) {
    for (end = begin; end < first + width && parent(end) != OUTSIDE;) ++end;
    if (end == begin) continue;
    if (shared.phase == UNITE) {
      UNROLL for (int axis = 0; axis < 2; ++axis) {
        const u32 back = axis ? width : width * height;
        bool touched = false;
        for (u32 voxel = begin; (axis ? h : d) && voxel < end; ++voxel) {
          const bool touches = parent(voxel - back) != OUTSIDE;
          if (touches && !touched) unite(parents, begin, voxel - back);
          touched = touches;
        }
      }
    } else if (shared.phase == NUMBER) {
      if (parent(begin) != begin) continue;
      const u64 number = fetch_add<u64>(word_at(launch, job.record, COMPONENTS), 1);
      store(parents + 4ull * begin, NUMBERED | (u32)number);
      for (u32 k = 0; k < 6 && number < shared.most_boxes; ++k) store(box_at(launch, job, number) + 4 * k, k ? 0 : begin);
    } else if (const u32 number = parent(root_of(parents, begin)) - NUMBERED; number < shared.most_boxes) {
      const u32 values[5] = {~h, ~(begin - first), d + 1, h + 1, end - first};
      const Address box = box_at(launch, job, number) + 4;
      UNROLL for (int k = 0; k < 5; ++k) if (load<u32>(box + 4 * k) < values[k]) raise_to<u32>(box + 4 * k, values[k]);
    }
  }
}

struct Box {
  u32 first, start[3], end[3];

  DEVICE Box(const Launch& launch, const Job& job, u64 number) {
    const Address at = box_at(launch, job, number);
    first = load<u32>(at), start[0] = first / (job.plane.width * job.plane.height);
    UNROLL for (int a = 0; a < 3; ++a) end[a] = load<u32>(at + 12 + 4 * a);
    UNROLL for (int a = 1; a < 3; ++a) start[a] = ~load<u32>(at + 4 * a);
  }

  // No two boxes have the same.
  DEVICE u64 order() const { return (u64)((end[0] - start[0]) * (end[1] - start[1]) * (end[2] - start[2])) << 32 | ~first; }
};

DEVICE void pick(const Launch& launch, const Shared& shared, const Job& job) {
  const u64 count = load<u64>(word_at(launch, job.record, COMPONENTS));
  if (count > shared.most_boxes) {
    barrier();
    if (THREAD == 0) store<u64>(word_at(launch, job.record, OUTCOME), TABLE_FULL);
    return;
  }
  const u64 rank = (u64)(job.box_number * least<u64>(count, shared.largest));
  u64 order = 0;  // becomes the highest that more than `rank` boxes reach
  for (u64 bit = 1ull << 63; bit; bit >>= 1) {
    u64 reaching = 0;
    for (u64 k = THREAD; k < count; k += THREADS) reaching += Box(launch, job, k).order() >= (order | bit);
    if (scan_over_block(reaching).total > rank) order |= bit;
  }
  for (u64 k = THREAD; k < count; k += THREADS) {
    const Box box(launch, job, k);
    if (box.order() != order) continue;
    UNROLL for (int a = 0; a < 3; ++a) {
      store<u64>(word_at(launch, job.record, FOUND + a), box.start[a]);
      store<u64>(word_at(launch, job.record, FOUND + 3 + a), box.end[a]);
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  if (load<u64>(word_at(launch, job.record, OUTCOME)) != SUCCESS) return;
  if (shared.phase == PICK) return pick(launch, shared, job);
  const u32 begin = block * shared.block_rows, end = least<u32>(begin + shared.block_rows, (u32)job.plane.voxels / job.plane.width);
  for (u32 row = begin + THREAD; row < end; row += THREADS) visit_row(launch, shared, job, row);
}

#include "common/entry.h"
