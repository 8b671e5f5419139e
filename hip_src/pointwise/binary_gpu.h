// binary.hip on a GPU. A thread finds all its packs, then loads them all, and only then computes
// and stores. No load is conditional, so none waits for another.
#pragma once
#include "common/latency.h"

// The ways to load a pack of a source.
enum {
  ALIGNED,    // in one access
  SHIFTED,    // dense, but at any element: in words, which are shifted into place
  REPEATED,   // the same period all along the row, which may be one value
  STRETCHED,  // consecutive values, each for a whole period
  STRIDED,    // element by element
};

constexpr int PACKS = PACKED > 1 ? 4 : 8;  // for each thread, as binary.py plans

// A pack in registers. Small elements share a word, and are reached by constant shifts.
template <class T> struct Values {
  static constexpr int BYTES = PACKED * sizeof(T), WORDS = (BYTES + 3) / 4;
  typedef typename Bits<sizeof(T)>::type Raw;
  u32 word[WORDS];

  DEVICE T get(int e) const {
    if constexpr (sizeof(T) == 8) return bit_cast<T>((u64)word[2 * e + 1] << 32 | word[2 * e]);
    else return bit_cast<T>((Raw)(word[e * sizeof(T) / 4] >> e * sizeof(T) % 4 * 8));
  }
  // The element's bits must be 0 so far.
  DEVICE void set(int e, T x) {
    const Raw bits = bit_cast<Raw>(x);
    word[e * sizeof(T) / 4] |= (u32)bits << e * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) == 8) word[2 * e + 1] = (u32)(bits >> 32);
  }
};

// A pack that would leave its row is moved inside. It then stores only elements begin to end.
struct Place {
  Offset row[2], dst;
  u32 first, begin, end;  // elements of the row
};

DEVICE Place place_of(const Job& job, Address dst, Index unit) {
  Position position = position_in(job.units, unit);
  const u32 column = position.at[0] * PACKED;
  position.at[0] = 0;
  Place place = {{}, offset_of(position, job.dst_stride), column, column, column + PACKED};
  UNROLL for (int s = 0; s < 2; ++s) place.row[s] = offset_of(position, job.source[s].stride);
  if (RAGGED) {
    const u32 head = (u32)(dst + place.dst) / sizeof(DST) % PACKED;
    place.begin = most(column, head) - head;
    place.end = least(column + PACKED - head, job.width);
    place.first = least(place.begin, job.width - PACKED);
  }
  place.dst += (Offset)(place.first * (PACKED > 1 ? (Index)sizeof(DST) : (Index)job.dst_stride[0]));
  return place;
}

DEVICE Values<SRC> load_dense_elements(Address address) {
  Values<SRC> x = {};
  UNROLL for (int e = 0; e < PACKED; ++e) x.set(e, load<SRC>(address + e * sizeof(SRC)));
  return x;
}

// With a constant PERIOD, elements that far apart share an address register, or the load itself.
template <int MODE> DEVICE Values<SRC> load_periodic(Address base, const Job& job, const Source& source, Offset row, u32 first) {
  const u32 period = PERIOD ? PERIOD : job.period;
  const u32 turn = PERIOD ? first / period : divide(first, period, job.by_period);
  const u32 phase = PERIOD && !RAGGED && PACKED % period == 0 ? 0 : first - turn * period;
  const Index inner = MODE == STRETCHED ? 0 : (Index)source.inner;
  const Index step = MODE == REPEATED ? 0 : MODE == STRETCHED ? sizeof(SRC) : (Index)source.stride[0];
  Values<SRC> x = {};
  UNROLL for (u32 e = 0; e < PACKED; ++e) {
    const u32 along = phase + (PERIOD ? e % period : e), turns = PERIOD ? e / period : 0;
    const Index offset = (Index)row + turn * step + along * inner + (along >= period ? step - period * inner : 0);
    x.set(e, load<SRC>(base + (Offset)offset + turns * (i64)(Offset)step));
  }
  return x;
}

// A pack whose loads may be in flight.
template <int MODE> struct Loading {
  static constexpr bool IN_WORDS = MODE == SHIFTED && sizeof(SRC) < 4 && Values<SRC>::BYTES >= 4;
  static constexpr int WORDS = Values<SRC>::WORDS;
  Values<SRC> x;
  u32 last_word;
  Offset offset;

  DEVICE bool words_are_inside(const Source& source) const { return (offset >= (Offset)source.low) & (offset <= (Offset)source.high); }

  DEVICE void begin(Address base, const Job& job, const Source& source, Offset row, u32 first) {
    offset = MODE <= SHIFTED ? row + (Offset)(first * (Index)sizeof(SRC)) : 0;
    if constexpr (IN_WORDS) {
      const Address words = (base + (words_are_inside(source) ? offset : (Offset)source.low)) & ~3ull;
      UNROLL for (int w = 0; w < WORDS; ++w) x.word[w] = load<u32>(words + 4 * w);
      last_word = load<u32>(words + 4 * WORDS);
    } else if constexpr (MODE == ALIGNED && Values<SRC>::BYTES >= 4) {
      x = load<Values<SRC>>(base + offset);
    } else if constexpr (MODE <= SHIFTED) {
      x = load_dense_elements(base + offset);
    } else {
      x = load_periodic<MODE>(base, job, source, row, first);
    }
  }

  DEVICE void finish(Address base, const Source& source) {
    if constexpr (IN_WORDS) {
      UNROLL for (int w = 0; w < WORDS; ++w)
        x.word[w] = funnel(x.word[w], w + 1 < WORDS ? x.word[(w + 1) % WORDS] : last_word, (u32)(base + offset) % 4 * 8);
      if (!words_are_inside(source)) x = load_dense_elements(base + offset);  // at the source's two ends
    }
  }
};

template <int NUMBER> DEVICE Values<DST> combine(Operation<NUMBER> operation, const Values<SRC>& a, const Values<SRC>& b) {
  Values<DST> y = {};
  if constexpr (NUMBER >= AND) {
    UNROLL for (int w = 0; w < y.WORDS; ++w) y.word[w] = plain<NUMBER>(a.word[w], b.word[w]);
  } else if constexpr (SAME<DST, u8> && NUMBER != MULTIPLY) {
    constexpr u32 FLIP = NUMBER == SUBTRACT ? ~0u : 0;  // a - b = 255 - ((255 - a) + b)
    UNROLL for (int w = 0; w < y.WORDS; ++w) y.word[w] = add_bytes(a.word[w] ^ FLIP, b.word[w]) ^ FLIP;
  } else {
    UNROLL for (int e = 0; e < PACKED; ++e) y.set(e, combine(operation, a.get(e), b.get(e)));
  }
  return y;
}

template <int NUMBER>
DEVICE void combine_all(Operation<NUMBER> operation, const Loading<FIRST> (&a)[PACKS], const Loading<SECOND> (&b)[PACKS], Values<DST> (&y)[PACKS]) {
  UNROLL for (int k = 0; k < PACKS; ++k) y[k] = combine(operation, a[k].x, b[k].x);
}

template <class T> DEVICE void store_pack(Address address, const Place& place, const Values<T>& y) {
  if constexpr (PACKED == 1) {
    store(address, y.get(0));
  } else if (!RAGGED || place.begin + PACKED == place.end) {
    store(address, y);
  } else {
    UNROLL for (int e = 0; e < PACKED; ++e)
      if (place.first + e >= place.begin && place.first + e < place.end) store(address + e * sizeof(T), y.get(e));
  }
}

DEVICE void read_ahead(const Launch& launch, const Job& job) {
  if constexpr (INLINE_JOBS) {
    const Source &a = job.source[0], &b = job.source[1];
    read_arguments(launch.buffer[0], launch.buffer[1], launch.buffer[RESULT], (u32)blockDim.x, job.first_block, a.start, b.start, job.dst,
                   a.stride, b.stride, job.dst_stride, job.units.by_size, job.units.size, job.units.axes, job.part_units, job.by_parts,
                   job.parts, job.width, job.block_units);
  }
}

DEVICE void run(const Launch& given_launch, const Shared& shared, const Job& given_job, u32 block) {
  Held<Launch> launch = given_launch;
  Held<Job> job = given_job;
  read_ahead(launch, job);
  const Address first = launch.buffer[0] + job.source[0].start, second = launch.buffer[1] + job.source[1].start;
  const Address dst = launch.buffer[RESULT] + job.dst;
  const Range range = units_of(job, block);
  const Index unit = range.begin + threadIdx.x;
  Place places[PACKS];  // a thread past the end repeats the last pack's loads
  UNROLL for (int k = 0; k < PACKS; ++k) places[k] = place_of(job, dst, least<Index>(unit + k * blockDim.x, range.end - 1));
  Loading<FIRST> a[PACKS];
  Loading<SECOND> b[PACKS];
  UNROLL for (int k = 0; k < PACKS; ++k) {
    a[k].begin(first, job, job.source[0], places[k].row[0], places[k].first);
    b[k].begin(second, job, job.source[1], places[k].row[1], places[k].first);
  }
  UNROLL for (int k = 0; k < PACKS; ++k) a[k].finish(first, job.source[0]), b[k].finish(second, job.source[1]);
  Values<DST> y[PACKS];
  dispatch(shared.operation, a, b, y);
  UNROLL for (int k = 0; k < PACKS; ++k)
    if (unit + k * blockDim.x < range.end) store_pack(dst + places[k].dst, places[k], y[k]);
}
