// Keeps loads in flight together on AMD GPUs, whose compiler moves a load down into the branch that
// uses it, and then waits for it there. NVIDIA's makes such a load conditional without a branch, and
// its instructions read arguments directly, so nothing here changes its code.
// tests/backends/test_loads_in_flight.py checks the outcome in the machine code.
#pragma once
#include "common/memory.h"

// The tests' stand-in runs the source as AMD's compiler sees it.
#if RPP3D_CPU || defined(__CUDACC_RTC__)
constexpr bool AMD_SOURCE = false;
#else
constexpr bool AMD_SOURCE = true;
#endif

// Replaces `value` by what lies at base + offset(), if that is wanted. If not, AMD GPUs read at `base`
// and drop the result, so that address must be valid too.
template <class T, class Where> DEVICE void load_if(bool wanted, T& value, Address base, const Where& offset) {
  if constexpr (AMD_SOURCE) {
    const T loaded = load<T>(base + (wanted ? offset() : 0));
    value = wanted ? loaded : value;
  } else if (wanted) {
    value = load<T>(base + offset());
  }
}

// A part of the kernel's arguments: a copy for AMD's compiler, which would otherwise read it again after
// `read_arguments`, and a reference for the others.
template <class T, bool COPIES = AMD_SOURCE> struct Holder { typedef const T type; };
template <class T> struct Holder<T, false> { typedef const T& type; };
template <class T> using Held = typename Holder<T>::type;

#if defined(__AMDGCN__)

template <class T> DEVICE void append_words(u32* words, int& count, const T& value) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "scalar registers hold whole words");
  const u64 bits = bit_cast<typename Bits<sizeof(T)>::type>(value);
  words[count++] = (u32)bits;
  if (sizeof(T) == 8) words[count++] = (u32)(bits >> 32);
}

template <class T, int COUNT> DEVICE void append_words(u32* words, int& count, const T (&values)[COUNT]) {
  UNROLL for (int k = 0; k < COUNT; ++k) append_words(words, count, values[k]);
}

// Reads these parts of the kernel's arguments here, with one wait for all. Each would otherwise be read
// where it is first used, and waited for there. Later uses of a `Held` part find it in scalar registers.
// It takes a single statement, since the compiler waits before each.
template <class... T> DEVICE void read_arguments(const T&... parts) {
  static_assert((sizeof(T) + ...) <= 4 * 64, "there are too few scalar registers");
  u32 words[64] = {};
  int count = 0;
  (append_words(words, count, parts), ...);
#define FOUR(k) "s"(words[k]), "s"(words[k + 1]), "s"(words[k + 2]), "s"(words[k + 3])
#define SIXTEEN(k) FOUR(k), FOUR(k + 4), FOUR(k + 8), FOUR(k + 12)
  asm volatile("" ::SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48));
#undef SIXTEEN
#undef FOUR
}

// The same object, which the compiler must read anew from here on instead of keeping it in registers.
template <class T> DEVICE const T& read_anew(const T& object) {
  u32 zero = 0;
  asm volatile("" : "+s"(zero));
  return (&object)[zero];
}

// As `funnel`, with no shift of 64 bits. That needs its words in a pair of registers, and the compiler
// waits for a load in order to copy them there.
DEVICE u32 funnel_loaded(u32 low, u32 high, u32 bit) { return __builtin_amdgcn_alignbit(high, low, bit); }

// Stops the loads of these values from moving any further down.
template <class T, int COUNT> DEVICE void finish_loads(const T (&values)[COUNT]) {
  UNROLL for (int k = 0; k < COUNT; ++k) {
    if constexpr (sizeof(T) < 4) asm volatile("" ::"v"((u32)values[k]));
    else asm volatile("" ::"v"(values[k]));
  }
}

#else

template <class... T> DEVICE void read_arguments(const T&...) {}
template <class T> DEVICE const T& read_anew(const T& object) { return object; }
DEVICE u32 funnel_loaded(u32 low, u32 high, u32 bit) { return funnel(low, high, bit); }
template <class T> DEVICE void finish_loads(const T&) {}

#endif
