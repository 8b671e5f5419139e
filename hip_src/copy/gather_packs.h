// Assembles aligned packs in registers, from units at any address and in either order.
#pragma once
#include "common/latency.h"

typedef Bits<GRAIN>::type Grain;

// Reverses the order of the first UNITS units. Every index is a constant once the loop is
// unrolled, which leaves at most three byte permutes a word, and none for units of whole words.
template <int UNITS, int WORDS> DEVICE void reverse_units(const u32 (&in)[WORDS], u32 (&out)[WORDS]) {
  UNROLL for (int w = 0; w < WORDS; ++w) {
    int from[4];
    UNROLL for (int b = 0; b < 4; ++b) from[b] = reversed_byte(4 * w + b, UNITS);
    int first = from[0] / 4, last = from[3] / 4;
    u32 selector = 0;
    bool from_two_words = true;
    UNROLL for (int b = 0; b < 4; ++b) {
      selector |= (from[b] % 4 + (from[b] / 4 == first ? 0 : 4)) << 4 * b;
      from_two_words &= from[b] / 4 == first || from[b] / 4 == last;
    }
    if (UNIT % 4 == 0) {
      out[w] = in[first];
    } else if (from_two_words) {
      out[w] = pick_bytes(in[first], in[last], selector);
    } else {
      u32 low = pick_bytes(in[first], in[from[1] / 4], from[0] % 4 | (4 + from[1] % 4) << 4);
      u32 high = pick_bytes(in[from[2] / 4], in[last], from[2] % 4 | (4 + from[3] % 4) << 4);
      out[w] = pick_bytes(low, high, 0x5410);
    }
  }
}

// A pack starts `phase` bytes into a unit, so it can touch this many units.
constexpr int WINDOW_UNITS = (16 + 2 * UNIT - GRAIN - 1) / UNIT;
constexpr int WINDOW_WORDS = (WINDOW_UNITS * UNIT + 3) / 4;
constexpr int LOADED_WORDS = WINDOW_WORDS + (GRAIN < 4);
constexpr int LOAD_BYTES = GRAIN < 4 ? 4 : GRAIN;

// A pack's worth of consecutive units, read as whole words. That takes in neighbouring bytes.
struct Window {
  u32 word[LOADED_WORDS];
};

// Where the window begins for a pack that starts in the unit at `unit`.
DEVICE Offset window_start(Offset unit, u32 phase, bool backwards) {
  return backwards ? unit - (WINDOW_UNITS - 1) * UNIT : unit + (Offset)phase;
}

DEVICE bool window_is_inside(const Job& job, Offset start) {
  constexpr int SLACK = GRAIN < 4 ? 4 - GRAIN : 0;  // lost when the address is rounded down
  return start >= (Offset)job.src_begin + SLACK && start <= (Offset)job.src_end - 4 * LOADED_WORDS;
}

DEVICE Window load_window(Address start) {
  Window window;
  UNROLL for (int b = 0; b < 4 * LOADED_WORDS; b += LOAD_BYTES) {
    auto piece = load<Bits<LOAD_BYTES>::type>((GRAIN < 4 ? start & ~3ull : start) + b);
    COPY_BYTES(&window.word[b / 4], &piece, LOAD_BYTES);
  }
  return window;
}

DEVICE Pack window_pack(const Window& window, Address start, u32 phase, bool backwards) {
  u32 words[WINDOW_WORDS], turned[WINDOW_WORDS];
  UNROLL for (int w = 0; w < WINDOW_WORDS; ++w)
    words[w] = GRAIN < 4 ? funnel_loaded(window.word[w], window.word[w + (GRAIN < 4)], 8 * (u32)start) : window.word[w];
  if (!backwards) return {{words[0], words[1], words[2], words[3]}};
  reverse_units<WINDOW_UNITS>(words, turned);
  // Registers cannot be indexed, so whole words of the phase are dropped one step at a time.
  UNROLL for (int dropped = 4; dropped <= UNIT - GRAIN; dropped += 4)
    UNROLL for (int w = 0; w + 1 < WINDOW_WORDS; ++w) turned[w] = phase >= dropped ? turned[w + 1] : turned[w];
  Pack pack;
  UNROLL for (int w = 0; w < 4; ++w) {
    u32 next = turned[w + 1 < WINDOW_WORDS ? w + 1 : w];
    pack.word[w] = GRAIN < 4 && GRAIN < UNIT ? funnel(turned[w], next, 8 * phase) : turned[w];
  }
  return pack;
}

// Reads exactly bytes begin to end of a pack, from units any distance apart.
DEVICE Pack read_grains(Address src, Index unit, Index step, u32 phase, int begin, int end) {
  Pack pack = {};
  UNROLL for (int b = 0; b < 16; b += GRAIN) {
    Grain grain = {};
    const auto offset = [&] { return (Offset)(unit + (phase + b) / UNIT * step + (phase + b) % UNIT); };
    if constexpr (AMD_SOURCE) load_if(b >= begin && b < end, grain, src, offset);
    else if (b >= begin && b < end) grain = load<Grain>(src + offset());
    u32 words[LOAD_BYTES / 4] = {};
    COPY_BYTES(words, &grain, GRAIN);
    UNROLL for (int w = 0; w < LOAD_BYTES / 4; ++w) pack.word[b / 4 + w] |= words[w] << 8 * (b % 4);
  }
  return pack;
}

DEVICE void overwrite_from(int begin, const Pack& from, Pack& to) {
  UNROLL for (int w = 0; w < 4; ++w) {
    if (GRAIN >= 4) {
      to.word[w] = begin <= 4 * w ? from.word[w] : to.word[w];
    } else {
      u32 mask = (u32)(~0ull << least(most(8 * begin - 32 * w, 0), 32));
      to.word[w] = (from.word[w] & mask) | (to.word[w] & ~mask);
    }
  }
}

DEVICE void write_grains(Address target, int begin, int end, const Pack& pack) {
  UNROLL for (int b = 0; b < 16; b += GRAIN) {
    u32 words[LOAD_BYTES / 4];
    UNROLL for (int w = 0; w < LOAD_BYTES / 4; ++w) words[w] = pack.word[b / 4 + w] >> 8 * (b % 4);
    Grain grain;
    COPY_BYTES(&grain, words, GRAIN);
    if (b >= begin && b < end) store(target + b, grain);
  }
}
