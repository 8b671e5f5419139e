// Picks a random class of a label and a random voxel of it, in four launches of this kernel. Its
// cost does not depend on the number of classes, and any positive value may be one.
//
//   COLLECT  puts the keys of channel 0 into a hash set, and notes which channels have any
//   CHOOSE   takes the class of a given rank among those present
//   COUNT    counts that class in each block
//   LOCATE   finds the block, and then the voxel, of a given rank within the class
//
// If there are several channels and all hold only 0 and 1, each channel is a class.
//
//   MOST_LOCATIONS  that one class offers
#include "labels/search.h"

enum Phase { COLLECT, CHOOSE, COUNT, LOCATE };
constexpr u32 MOST_PROBES = 64;

struct Shared {
  u64 slots;  // of a hash set: a power of two
  u32 phase, channels;
  u32 block_bits;  // a block has 2 to this power of voxels
};

struct Job {
  i64 first_block;
  Plane plane;
  i64 channel_stride;
  i64 record, present, set, counts;  // offsets in buffer 1; `present` has a word for each channel
  f64 class_number, voxel_number;    // uniform from 0 to 1
  f64 within_stretch;                // see `_rank` in kernels/labels/host_search.py
};

// A slot never changes once it is set, so a stale load only costs an exchange that fails.
DEVICE bool insert(const Launch& launch, const Shared& shared, const Job& job, u64 key) {
  u64 slot = (key ^ key >> 32) * 0x9e3779b97f4a7c15ull >> 32;  // ids may differ only in high bits
  for (u32 probe = 0; probe < MOST_PROBES; ++probe, ++slot) {
    const Address at = launch.buffer[1] + job.set + 8 * (slot & (shared.slots - 1));
    u64 held = load<u64>(at);
    if (!held && !(held = compare_exchange<u64>(at, 0, key))) raise_to<u64>(word_at(launch, job.record, HIGHEST_KEY), key);
    if (!held || held == key) return true;
  }
  return false;
}

DEVICE void set_once(Address at, u64 value) {
  if (!load<u64>(at)) compare_exchange<u64>(at, 0, value);
}

DEVICE void collect(const Launch& launch, const Shared& shared, const Job& job, i64 begin, i64 end) {
  for (u32 channel = 0; channel < shared.channels; ++channel) {
    typename Bits<sizeof(SRC)>::type last = 0;
    bool present = false, binary = true, full = false;
    u64 fault = 0;
    each_voxel(launch.buffer[0], channel_of(job.plane, job.channel_stride, channel), begin, end, [&](SRC element, i64 number) {
      const auto bits = bit_cast<decltype(last)>(element);
      if (bits == last) return;
      last = bits;
      const auto x = widen(element);
      binary &= (x == 0) | (x == 1);
      if (!(x > 0)) return;
      present = true;
      if (channel) return;
      if (IS_REAL<decltype(widen(element))> && x - round_down((f64)x) != 0) fault = key_of(element);
      // Only the first of a run inserts its class, or all threads would contend for a few slots.
      if (!RPP3D_CPU && number && key_of(load<SRC>(address_of(launch.buffer[0], job.plane, number - 1))) == key_of(element)) return;
      if (!full && !fault) full = !insert(launch, shared, job, key_of(element));
    });
    if (present && shared.channels > 1) set_once(launch.buffer[1] + job.present + 8 * channel, 1);
    if (!binary && shared.channels > 1) set_once(word_at(launch, job.record, NOT_BINARY), 1);
    if (fault) set_once(word_at(launch, job.record, FAULT), fault);
    if (full) set_once(word_at(launch, job.record, OUTCOME), TABLE_FULL);
  }
}

struct Ranked {
  i64 index, rank;  // the item, and the rank within its weight; a negative index for none
};

// Of `count` items with weight(index), the one that holds rank_among(their total). All threads call this.
template <class Weight, class Rank> DEVICE Ranked find_rank(u32 count, Weight weight, Rank rank_among) {
  BLOCK_SHARED Ranked found;
  const u32 share = (count + THREADS - 1) / THREADS, begin = THREAD * share, end = least(begin + share, count);
  u64 own = 0;
  for (u32 k = begin; k < end; ++k) own += weight(k);
  const Scan scan = scan_over_block(own);
  if (!scan.total) return {-1, 0};
  u64 rank = rank_among((i64)scan.total) - scan.before;
  if (rank < own) {
    u32 k = begin;
    for (u64 next; rank >= (next = weight(k)); ++k) rank -= next;
    found = {(i64)k, (i64)rank};
  }
  barrier();
  return found;
}

DEVICE void choose(const Launch& launch, const Shared& shared, const Job& job) {
  const auto word = [&](int number) { return word_at(launch, job.record, number); };
  const auto class_among = [&](i64 classes) { return (i64)(job.class_number * classes); };
  const u64 fault = load<u64>(word(FAULT)), highest = load<u64>(word(HIGHEST_KEY)), failed = load<u64>(word(OUTCOME));
  u64 channel = 0, key = fault;
  if (fault || failed) {
  } else if (shared.channels > 1 && !load<u64>(word(NOT_BINARY))) {
    const Ranked found = find_rank(shared.channels, [&](i64 k) { return load<u64>(launch.buffer[1] + job.present + 8 * k); }, class_among);
    channel = most<i64>(found.index, 0), key = found.index < 0 ? 0 : key_of(convert<SRC>(1));
  } else if (highest) {
    const auto keys_up_to = [&](u64 limit) {
      u64 count = 0;
      for (u64 k = THREAD; k < shared.slots; k += THREADS) count += load<u64>(launch.buffer[1] + job.set + 8 * k) - 1 < limit;
      return (i64)scan_over_block(count).total;
    };
    const i64 rank = class_among(keys_up_to(highest));
    key = highest;
    for (u64 low = 1; low < key;) {
      const u64 middle = low + (key - low) / 2;
      if (keys_up_to(middle) > rank) key = middle;
      else low = middle + 1;
    }
  }
  barrier();
  if (THREAD) return;
  store(word(CLASS_CHANNEL), channel), store(word(CLASS_KEY), key);
  store<u64>(word(OUTCOME), fault ? NOT_WHOLE : failed ? failed : key ? SUCCESS : NOTHING);
}

// A large class offers only so many of its voxels, one from each of equal stretches.
DEVICE i64 voxel_among(const Job& job, i64 count) {
  const i64 stretches = MOST_LOCATIONS, chosen = (i64)(job.voxel_number * least(count, stretches));
  if (count <= stretches) return chosen;
  const i64 begin = chosen * count / stretches, end = (chosen + 1) * count / stretches;
  return begin + (i64)(job.within_stretch * (end - begin));
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const i64 size = 1ll << shared.block_bits, begin = block * size, end = least(begin + size, job.plane.voxels);
  if (shared.phase == COLLECT) return collect(launch, shared, job, begin, end);
  if (shared.phase == CHOOSE) return choose(launch, shared, job);
  if (load<u64>(word_at(launch, job.record, OUTCOME)) != SUCCESS) return;
  const Plane plane = channel_of(job.plane, job.channel_stride, load<u64>(word_at(launch, job.record, CLASS_CHANNEL)));
  const u64 key = load<u64>(word_at(launch, job.record, CLASS_KEY));
  const Address counts = launch.buffer[1] + job.counts;
  if (shared.phase == COUNT) {
    u32 own = 0;
    each_voxel(launch.buffer[0], plane, begin, end, [&](SRC x, i64) { own += key_of(x) == key; });
    const u64 total = scan_over_block(own).total;
    if (THREAD == 0) store(counts + 4 * (u64)block, (u32)total);
    return;
  }
  const Ranked outer = find_rank((plane.voxels + size - 1) >> shared.block_bits, [&](i64 k) { return load<u32>(counts + 4 * k); },
                                 [&](i64 count) { return voxel_among(job, count); });
  if (outer.index < 0) return;  // the label has changed under the search
  const i64 first = outer.index * size;
  const Ranked inner = find_rank(least(size, plane.voxels - first),
                                 [&](i64 k) { return key_of(load<SRC>(address_of(launch.buffer[0], plane, first + k))) == key; },
                                 [&](i64 count) { return least(outer.rank, count - 1); });
  if (THREAD == 0) store(word_at(launch, job.record, FOUND), first + most<i64>(inner.index, 0));
}

#include "common/entry.h"
