// Clears one random connected component of a mask, in place, in five launches of this kernel. Voxels
// of equal value connect through faces, edges and corners. A thread takes a row, and works on its runs.
//
//   LINK   points each voxel of the mask at the first of its run
//   UNITE  joins runs that touch
//   COUNT  adds each run's length to its root's size
//   PICK   finds, among the roots that are small enough, the one whose number has the highest hash
//   CLEAR  clears that root's runs
//
// In buffer 1 a job has a u64 for what was picked, and then two u32 for each voxel: parents and sizes.
#include "common/random.h"
#include "labels/masks.h"
#include "labels/union_find.h"

enum Phase { LINK, UNITE, COUNT, PICK, CLEAR };

struct Shared {
  u32 phase, block_rows;
};

struct Job {
  i64 first_block;
  Mask mask;
  i64 memory, too_large;  // its offset in buffer 1, and the least size that is spared
  u32 key[2];
};

DEVICE void visit_row(const Launch& launch, const Shared& shared, const Job& job, u32 row) {
  const Plane& plane = job.mask.plane;
  const Address picked = launch.buffer[1] + job.memory, parents = picked + 8, sizes = parents + 4 * plane.voxels;
  const i32 width = plane.width, d = row / plane.height, h = row % plane.height;
  const Address own = row_address(launch, job.mask, d, h);
  const auto value_at = [&](Address row, i32 w) { return load<SRC>(row + w * plane.stride[2]); };
  if (shared.phase == LINK && row == 0) store<u64>(picked, 0);
  for (i32 begin = 0, end; begin < width; begin = end) {
    const SRC value = value_at(own, begin);
    for (end = begin + 1; end < width && widen(value_at(own, end)) == widen(value);) ++end;
    if (!is_within(job.mask, value)) continue;
    const u32 first = row * width + begin;
    if (shared.phase == LINK) {
      ROLLED for (i32 k = 0; k < end - begin; ++k) store(parents + 4ull * (first + k), first);
      store<u32>(sizes + 4ull * first, 0);
    } else if (shared.phase == UNITE) {
      ROLLED for (i32 k = 0; k < 4; ++k) {  // the four rows before this one that touch it
        const i32 near_d = d - (k < 3), near_h = k < 3 ? h - 1 + k : h - 1;
        if (near_d < 0 || (u32)near_h >= plane.height) continue;
        const Address near = row_address(launch, job.mask, near_d, near_h);
        bool touched = false;
        ROLLED for (i32 w = most(begin - 1, 0); w < least(end + 1, width); ++w) {
          const bool touches = widen(value_at(near, w)) == widen(value);
          if (touches && !touched) unite(parents, first, (near_d * plane.height + near_h) * width + w);
          touched = touches;
        }
      }
    } else if (const u32 root = root_of(parents, first); shared.phase == COUNT) {
      fetch_add<u32>(sizes + 4ull * root, end - begin);
      lower_to<u32>(parents + 4ull * first, root);
    } else if (shared.phase == PICK) {
      if (root == first && load<u32>(sizes + 4ull * root) < job.too_large) raise_to<u64>(picked, (u64)hash(Key{job.key[0], job.key[1]}, root) << 32 | (root + 1));
    } else if ((u32)load<u64>(picked) == root + 1) {
      ROLLED for (i32 w = begin; w < end; ++w) store(own + w * plane.stride[2], SRC{});
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const u32 begin = block * shared.block_rows, end = least<u32>(begin + shared.block_rows, (u32)job.mask.plane.voxels / job.mask.plane.width);
  ROLLED for (u32 row = begin + THREAD; row < end; row += THREADS) {
    visit_row(launch, shared, job, row);
    if (!RPP3D_CPU) break;  // a GPU has a thread for each row, and a loop would cost registers
  }
}

#include "common/entry.h"
