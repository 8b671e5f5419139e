// Dilates, erodes, closes or opens a mask by a ball, in place, in four launches of this kernel.
// The mask is held as a bit for each voxel, in rows of whole words, and a thread takes one word.
//
//   PACK    writes the mask as bits
//   SPREAD  makes the first of the operation's two moves
//   GAIN    makes the second, and writes the voxels that the mask has gained
//   LOSE    clears those that it has lost
//
// A move that erodes is a dilation of the complement. Buffer 1 has three sets of bits for each job.
#include "common/latency.h"
#include "labels/masks.h"

enum Phase { PACK, SPREAD, GAIN, LOSE };
constexpr i32 REACH = 16;  // the furthest that a voxel looks along W

struct Shared {
  u32 phase, block_words;
};

struct Job {
  i64 first_block;
  Mask mask;
  i64 bits, words;     // where its sets begin, and the words in each
  i64 channel_stride;
  i32 channel, rivals;  // a gained voxel is cleared in all other channels below `rivals`
  i32 depth, row_words;
  i32 side[2], erodes[2];  // of each move's ball; a side of 1 moves nothing
};

struct Word {
  i32 d, h, number;
};

DEVICE Address word_address(const Launch& launch, const Job& job, int set, const Word& word) {
  return launch.buffer[1] + job.bits + 4 * (set * job.words + ((i64)word.d * job.mask.plane.height + word.h) * job.row_words + word.number);
}

// The bits of a word that stand for voxels.
DEVICE u32 real_bits(const Job& job, i32 number) { return ~0u >> most(32 * (number + 1) - (i32)job.mask.plane.width, 0); }

// A word with REACH more bits to each side, perhaps complemented. All beyond the volume is 0.
DEVICE u64 with_margins(const Launch& launch, const Job& job, int set, const Word& word, bool complements) {
  if ((u32)word.d >= (u32)job.depth || (u32)word.h >= job.mask.plane.height) return 0;
  const auto at = [&](i32 number) -> u64 {
    const bool is_outside = (u32)number >= (u32)job.row_words;
    if (!AMD_SOURCE && is_outside) return 0;
    if (is_outside) number = word.number;
    const u32 bits = load<u32>(word_address(launch, job, set, {word.d, word.h, number}));
    // Without a branch, the three loads are in flight together.
    if (AMD_SOURCE) return (bits ^ -(u32)complements) & real_bits(job, number) & -(u32)!is_outside;
    return complements ? ~bits & real_bits(job, number) : bits;
  };
  return at(word.number - 1) >> (32 - REACH) | at(word.number) << REACH | at(word.number + 1) << (32 + REACH);
}

// A ball of an even side lies half a voxel off its voxel, towards higher indices.
DEVICE u32 moved(const Launch& launch, const Job& job, int set, const Word& word, i32 side, bool erodes) {
  const i32 diameter = side - 1, before = diameter / 2;
  u32 found = 0;
  ROLLED for (i32 d = 0; d < side && ~found; ++d)
    ROLLED for (i32 h = 0; h < side; ++h) {
      const i32 room = diameter * diameter - (2 * d - diameter) * (2 * d - diameter) - (2 * h - diameter) * (2 * h - diameter);
      if (room < (diameter & 1)) continue;
      u64 bits = with_margins(launch, job, set, {word.d + d - before, word.h + h - before, word.number}, erodes);
      if (!bits) continue;
      const i32 first = (side - (i32)square_root(room + 0.5f)) / 2, length = side - 2 * first;
      ROLLED for (i32 done = 1; done < length; done *= 2) bits |= bits >> least(done, length - done);
      found |= (u32)(bits >> (REACH + first - before));
    }
  return (erodes ? ~found : found) & real_bits(job, word.number);
}

// The value of the mask's voxel that is nearest to one that it has gained. Of equals it is the first.
DEVICE SRC nearest_value(const Launch& launch, const Job& job, const Word& word, i32 bit) {
  const i32 reach = job.side[0] / 2 + 1;
  i32 best = 0x7fffffff;
  Address found = 0;
  ROLLED for (i32 d = -reach; d <= reach; ++d)
    ROLLED for (i32 h = -reach; h <= reach; ++h) {
      const u64 bits = d * d + h * h < best ? with_margins(launch, job, 0, {word.d + d, word.h + h, word.number}, false) >> bit : 0;
      ROLLED for (i32 w = -reach; bits && w <= reach; ++w) {
        if (!(bits >> (REACH + w) & 1) || d * d + h * h + w * w >= best) continue;
        best = d * d + h * h + w * w;
        found = row_address(launch, job.mask, word.d + d, word.h + h) + (32 * word.number + bit + w) * job.mask.plane.stride[2];
      }
    }
  return found ? load<SRC>(found) : SRC{};
}

DEVICE void visit_word(const Launch& launch, const Shared& shared, const Job& job, const Word& word) {
  const i64 step = job.mask.plane.stride[2];
  const Address first = row_address(launch, job.mask, word.d, word.h) + 32 * word.number * step;
  const auto set_at = [&](int set) { return word_address(launch, job, set, word); };
  if (shared.phase == PACK) {
    const i32 last = least((i32)job.mask.plane.width - 32 * word.number, 32) - 1;
    u32 bits = 0;
    UNROLL for (int k = 0; k < 32; ++k) bits |= (u32)is_within(job.mask, load<SRC>(first + least(k, last) * step)) << k;
    return store(set_at(0), bits & real_bits(job, word.number));
  }
  if (shared.phase == SPREAD) return store(set_at(1), moved(launch, job, 0, word, job.side[0], job.erodes[0]));
  const u32 old = load<u32>(set_at(0));
  if (shared.phase == LOSE) {
    const u32 lost = old & ~load<u32>(set_at(2));
    ROLLED for (int k = 0; lost && k < 32; ++k) if (lost >> k & 1) store(first + k * step, SRC{});
    return;
  }
  const u32 now = moved(launch, job, 1, word, job.side[1], job.erodes[1]), gained = now & ~old;
  store(set_at(2), now);
  ROLLED for (int k = 0; gained && k < 32; ++k) {
    if (!(gained >> k & 1)) continue;
    store(first + k * step, job.mask.value ? value_of(job.mask) : nearest_value(launch, job, word, k));
    ROLLED for (i32 c = 0; c < job.rivals; ++c) if (c != job.channel) store(first + k * step + (c - job.channel) * job.channel_stride, SRC{});
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const u32 begin = block * shared.block_words, end = (u32)least<i64>((i64)begin + shared.block_words, job.words);
  ROLLED for (u32 k = begin + THREAD; k < end; k += THREADS) {
    const u32 row = k / job.row_words;
    visit_word(launch, shared, job, {(i32)(row / job.mask.plane.height), (i32)(row % job.mask.plane.height), (i32)(k % job.row_words)});
    if (!RPP3D_CPU) break;  // a GPU has a thread for each word, and a loop would cost registers
  }
}

#include "common/entry.h"
