// Two percentiles of each job's voxels, exactly, by a radix select.
//
// Each value has a key, an unsigned number with the same order. A percentile lies between the keys
// of two ranks, and each pass over the voxels finds one more digit of all four keys: it counts the
// next digit among the voxels that begin as a key does, and picks the digit that holds the rank.
//
// A job of one block does all of that in the phase START. For a larger one, START clears a
// histogram in buffer 2, and each digit then takes two launches: in COUNT the blocks add to that
// histogram, and in NARROW one block picks the digits.
//
//   SRC, STRIDED  as in voxels.h
//   REAL          the type of the results, which go to buffer 1
//   DIGIT_BITS    of a key, that one pass finds
#include "common/maths.h"
#include "common/shared_atomics.h"
#include "labels/voxels.h"

enum Phase { START, COUNT, NARROW };

struct Shared {
  i64 channel_step;  // from the results of one of a job's channels to the next's
  u32 results;       // that each channel gets; those after the second are 0
  u32 phase, digit;
  u32 nonzero;  // whether zeros are left out
};

struct Job {
  i64 first_block;
  Plane plane;
  i64 channel_stride;
  i64 block_voxels;  // of each channel
  i64 dst, work;     // offsets in buffers 1 and 2
  f64 fraction[2];   // the percentiles, from 0 to 1
  u32 channels;      // that are counted together
  u32 is_on;
};

typedef Bits<sizeof(SRC)>::type Raw;
typedef Bits<sizeof(SRC) == 8 ? 8 : 4>::type Key;
constexpr int KEY_BITS = 8 * sizeof(SRC), DIGITS = (KEY_BITS + DIGIT_BITS - 1) / DIGIT_BITS, RANKS = 4;
constexpr u32 BINS = 1 << DIGIT_BITS;  // for each rank; ranks whose keys begin alike use the first one's
constexpr u32 NAN_BIN = BINS, NO_BIN = RANKS * BINS;  // the first digit needs only the first rank's bins

// What is known so far. In buffer 2 it follows the job's histogram.
struct Search {
  u64 key[RANKS];   // the digits that were found
  u64 rank[RANKS];  // among the voxels that begin with them
  f64 position[2];  // of the percentiles among the sorted values
  u64 is_undefined;
};

template <class T> struct Native {
  typedef T type;
  static DEVICE Raw bits(T x) { return bit_cast<Raw>(x); }
};
template <class T> struct Native<Swapped<T>> {
  typedef T type;
  static DEVICE Raw bits(Swapped<T> x) { return swap_bytes(x.bits); }
};
typedef Native<SRC>::type Element;
typedef decltype(widen(Element{})) Value;
constexpr Raw SIGN = (Raw)1 << (KEY_BITS - 1);

// Negative floats are ordered as the inverse of their bits.
DEVICE Key key_of(SRC x) {
  const Raw bits = SAME<SRC, boolean> ? widen(x) != 0 : Native<SRC>::bits(x);
  if constexpr (IS_REAL<Value>) return (Raw)(bits ^ (-(bits >> (KEY_BITS - 1)) | SIGN));
  else return (Value)-1 < 0 ? bits ^ SIGN : bits;
}

DEVICE f64 value_of(Raw key) {
  const Raw bits = IS_REAL<Value> && !(key & SIGN) ? ~key : (Value)-1 < 0 ? key ^ SIGN : key;
  return (f64)widen(bit_cast<Element>(bits));
}

// The last digit may overlap the one before it.
DEVICE int shift_of(int digit) { return most(KEY_BITS - DIGIT_BITS * (digit + 1), 0); }

// Says in which bin a pass counts a voxel.
struct Binning {
  Key known, key[RANKS];
  int shift;
  bool nonzero;

  DEVICE Binning(const Shared& shared, const Search& search, int digit) : shift(shift_of(digit)), nonzero(shared.nonzero) {
    known = digit ? ~(Key)0 << shift_of(digit - 1) : 0;
    UNROLL for (int r = 0; r < RANKS; ++r) key[r] = (Key)search.key[r];
  }

  DEVICE u32 operator()(SRC x) const {
    const Key own = key_of(x);
    const u32 digit = (u32)(own >> shift) & (BINS - 1);
    u32 bin = NO_BIN;
    UNROLL for (int r = RANKS - 1; r >= 0; --r) bin = (own & known) == key[r] ? r * BINS + digit : bin;
    const Value value = widen(x);
    return value != value ? NAN_BIN : nonzero & (value == 0) ? NO_BIN : bin;
  }
};

#if RPP3D_CPU

constexpr int RUN = 256, GROUP = 16, SPARE_BINS = GROUP, AHEAD = 4096;

DEVICE bool are_equal(const u32* bins, int count) {
  u32 differences = 0;
  _Pragma("GCC unroll 1") for (int k = 0; k < count; ++k) differences |= bins[k] ^ bins[0];
  return !differences;
}

// The bins of a run are worked out in a loop that vectorises. A run or a group of voxels in one bin,
// such as air or those that no longer matter, then takes one addition.
DEVICE void count_plane(Address buffer, const Plane& plane, i64 begin, i64 end, const Binning bin_of, u32* counts) {
  for (int count; begin < end; begin += count) {
    count = (int)least<i64>(least<i64>(RUN, end - begin), STRIDED ? plane.width - begin % plane.width : RUN);
    const Address at = address_of(buffer, plane, begin);
    alignas(64) u32 bins[RUN], spread[RUN];
    UNROLL for (u32 line = 0; line < RUN * sizeof(SRC); line += 64) __builtin_prefetch((const void*)(at + AHEAD + line));
    if (plane.stride[2] == sizeof(SRC)) for (i64 k = 0; k < count; ++k) bins[k] = bin_of(load<SRC>(at + k * sizeof(SRC)));
    else for (i64 k = 0; k < count; ++k) bins[k] = bin_of(load<SRC>(at + k * plane.stride[2]));
    if (are_equal(bins, count)) {
      counts[bins[0]] += count;
      continue;
    }
    for (int k = count; k < RUN; ++k) bins[k] = NO_BIN;
    // Each place in a group has a spare bin of its own, as additions to one word wait for each other.
    for (u32 k = 0; k < RUN; ++k) spread[k] = bins[k] == NO_BIN ? NO_BIN + k % GROUP : bins[k];
    for (int first = 0; first < count; first += GROUP) {
      if (are_equal(bins + first, GROUP)) counts[bins[first]] += GROUP;
      else UNROLL for (int k = 0; k < GROUP; ++k) ++counts[spread[first + k]];
    }
  }
}

#else

constexpr int SPARE_BINS = 0;

// A thread adds a run of voxels in one bin at once, or all would contend for the bin of air.
DEVICE void count_plane(Address buffer, const Plane& plane, i64 begin, i64 end, const Binning bin_of, u32* counts) {
  u32 last = NO_BIN, length = 0;
  each_voxel(buffer, plane, begin, end, [&](SRC x, i64) {
    const u32 bin = bin_of(x);
    if (bin != last && last != NO_BIN) add_to_shared(counts + last, length);
    length = bin == last ? length + 1 : 1, last = bin;
  });
  if (last != NO_BIN) add_to_shared(counts + last, length);
}

#endif

// All threads call this and the functions below.
DEVICE void count_block(const Launch& launch, const Job& job, u32 block, const Binning& bin_of, u32* counts) {
  for (u32 bin = THREAD; bin < NO_BIN + SPARE_BINS; bin += THREADS) counts[bin] = 0;
  barrier();
  const i64 begin = block * job.block_voxels, end = least(begin + job.block_voxels, job.plane.voxels);
  for (u32 channel = 0; channel < job.channels; ++channel)
    count_plane(launch.buffer[0] + channel * job.channel_stride, job.plane, begin, end, bin_of, counts);
  barrier();
}

// Adds a digit to each key, from a histogram with count_in(bin).
template <class Count> DEVICE void narrow(const Job& job, Search& search, int digit, Count count_in) {
  const u32 share = BINS / THREADS, begin = THREAD * share;
  // Ranks go from the last, so that each finds the keys before its own as they were counted.
  for (int r = RANKS - 1; r >= 0; --r) {
    u32 first = 0;
    while (search.key[first] != search.key[r]) ++first;
    u64 rank = search.rank[r], own = 0;
    for (u32 k = 0; k < share; ++k) own += count_in(first * BINS + begin + k);
    const Scan scan = scan_over_block(own);
    if (digit == 0) {
      const f64 position = (f64)((i64)scan.total - 1) * job.fraction[r / 2];
      rank = least<u64>((u64)most(position, 0.0) + r % 2, scan.total - 1);
      if (THREAD == 0) search.position[r / 2] = position, search.is_undefined = !scan.total || count_in(NAN_BIN);
    }
    if ((rank -= scan.before) < own) {
      u32 k = begin;
      for (u64 next; rank >= (next = count_in(first * BINS + k)); ++k) rank -= next;
      search.key[r] |= (u64)k << shift_of(digit), search.rank[r] = rank;
    }
    barrier();
  }
}

// Goes from the nearer end, as NumPy does.
DEVICE f64 interpolated(f64 low, f64 high, f64 weight) {
  const f64 gap = high - low;
  if (weight == 0 || low == high) return low;
  if (!(gap < infinity())) return low * (1 - weight) + high * weight;
  return weight < 0.5 ? low + gap * weight : high - gap * (1 - weight);
}

DEVICE void store_results(const Launch& launch, const Shared& shared, const Job& job, const Search& search) {
  for (u32 k = 0; k < shared.results; ++k) {
    f64 value = k < 2 ? not_a_number() : 0;
    if (k < 2 && !search.is_undefined) {
      const f64 weight = search.position[k] - round_down(search.position[k]);
      value = interpolated(value_of((Raw)search.key[2 * k]), value_of((Raw)search.key[2 * k + 1]), weight);
    }
    for (u32 channel = THREAD; channel < job.channels; channel += THREADS)
      store(launch.buffer[1] + job.dst + channel * shared.channel_step + k * sizeof(REAL), (REAL)value);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  constexpr u32 WORDS = sizeof(Search) / 8;
  BLOCK_SHARED u32 counts[NO_BIN + SPARE_BINS];
  BLOCK_SHARED Search search;
  const bool is_one_block = job.plane.voxels <= job.block_voxels;
  const Address histogram = launch.buffer[2] + job.work, kept = histogram + 8 * NO_BIN;
  if (!job.is_on) return;
  for (u32 k = THREAD; k < WORDS; k += THREADS) {
    const u64 word = shared.phase == START ? 0 : load<u64>(kept + 8 * k);
    COPY_BYTES((u64*)&search + k, &word, 8);
  }
  barrier();
  if (is_one_block) {
    for (int digit = 0; digit < DIGITS && !search.is_undefined; ++digit) {
      count_block(launch, job, 0, Binning(shared, search, digit), counts);
      narrow(job, search, digit, [&](u32 bin) { return (u64)counts[bin]; });
    }
    return store_results(launch, shared, job, search);
  }
  if (shared.phase == COUNT) {
    if (search.is_undefined) return;
    count_block(launch, job, block, Binning(shared, search, shared.digit), counts);
    for (u32 bin = THREAD; bin < NO_BIN; bin += THREADS)
      if (counts[bin]) fetch_add<u64>(histogram + 8 * bin, counts[bin]);
    return;
  }
  if (shared.phase == NARROW) {
    narrow(job, search, shared.digit, [&](u32 bin) { return load<u64>(histogram + 8 * bin); });
    if (shared.digit == DIGITS - 1) return store_results(launch, shared, job, search);
  }
  for (u32 bin = THREAD; bin < NO_BIN; bin += THREADS) store<u64>(histogram + 8 * bin, 0);
  for (u32 k = THREAD; k < WORDS; k += THREADS) {
    u64 word;
    COPY_BYTES(&word, (const u64*)&search + k, 8);
    store(kept + 8 * k, word);
  }
}

#include "common/entry.h"
