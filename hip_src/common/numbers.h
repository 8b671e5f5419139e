// The element types, and conversions among them.
//
// Floats round to nearest even. Integer results round likewise and saturate, and NaN gives 0. An
// integer reaches another integer type without passing through a float. The code has no branches,
// so that loops over it vectorise on the CPU.
#pragma once
#include "common/integers.h"
#include "common/memory.h"

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct boolean { u8 bits; };
template <class T> struct Swapped { typename Bits<sizeof(T)>::type bits; };  // big-endian

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool IS_REAL = SAME<T, f32> || SAME<T, f64>;

template <class U> DEVICE U swap_bytes(U bits) {
  U swapped = 0;
  UNROLL for (int b = 0; b < (int)sizeof(U); ++b) swapped |= (U)(u8)(bits >> 8 * b) << 8 * (sizeof(U) - 1 - b);
  return swapped;
}

// An element as the built-in type that holds it exactly.
template <class T> DEVICE T widen(T x) { return x; }
DEVICE u8 widen(boolean x) { return x.bits != 0; }
DEVICE f32 widen(bf16 x) { return bit_cast<f32>((u32)x.bits << 16); }
DEVICE f32 widen(f16 x) {
#if HAS_HALF
  return half_to_float(x.bits);
#else
  u32 magnitude = x.bits & 0x7fff;
  u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  u32 subnormal = bit_cast<u32>((f32)(i32)magnitude * 0x1p-24f);
  return bit_cast<f32>((magnitude < 0x400 ? subnormal : normal) | (u32)(x.bits & 0x8000) << 16);
#endif
}
template <class T> DEVICE auto widen(Swapped<T> x) { return widen(bit_cast<T>(swap_bytes(x.bits))); }

// A float32 that rounds to a shorter type as x itself would: inexact results get an odd last bit.
template <class T> DEVICE f32 before_rounding(T x) {
  f32 rounded = (f32)x;
  if constexpr (sizeof(T) > 2 && !SAME<T, f32>) {
    u32 bits = bit_cast<u32>(rounded);
    f64 error = absolute((f64)x) - absolute((f64)rounded);
    rounded = bit_cast<f32>(error > 0 ? bits | 1 : error < 0 ? (bits - 1) | 1 : bits);
  }
  return rounded;
}

template <class To> struct Narrow {
  template <class T> static DEVICE To from(T x) {
    if constexpr (IS_REAL<To>) {
      return (To)x;
    } else {
      constexpr bool SIGNED = (To)-1 < 0;
      constexpr To HIGH = (To)(~0ull >> (64 - 8 * sizeof(To) + SIGNED)), LOW = SIGNED ? -HIGH - 1 : 0;
      if constexpr (IS_REAL<T> && sizeof(To) < 4) {
        return (To)(i32)round_even(x == x ? least(most(x, (T)LOW), (T)HIGH) : 0);
      } else if constexpr (IS_REAL<T>) {
        T rounded = round_even(x);  // (T)HIGH may have been rounded up, hence the >=
        return rounded >= (T)HIGH ? HIGH : rounded <= (T)LOW ? LOW : x == x ? (To)rounded : 0;
      } else {
        return x < 0 ? ((i64)x < (i64)LOW ? LOW : (To)x) : (u64)x > (u64)HIGH ? HIGH : (To)x;
      }
    }
  }
};

template <> struct Narrow<boolean> {
  template <class T> static DEVICE boolean from(T x) { return {x != 0}; }
};

template <> struct Narrow<bf16> {
  template <class T> static DEVICE bf16 from(T x) {
    u32 bits = bit_cast<u32>(before_rounding(x));
    return {(u16)(x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0)};
  }
};

template <> struct Narrow<f16> {
  template <class T> static DEVICE f16 from(T x) {
#if HAS_HALF
    return {float_to_half(before_rounding(x))};
#else
    u32 bits = bit_cast<u32>(before_rounding(x)), magnitude = bits & 0x7fffffff;
    u32 normal = least((magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13, 0x7c00u);
    u32 subnormal = bit_cast<u32>(bit_cast<f32>(magnitude) + 0.5f) & 0xfff;  // the addition rounds
    u32 half = magnitude > 0x7f800000 ? 0x7e00 : magnitude < 113u << 23 ? subnormal : normal;
    return {(u16)(half | (bits >> 16 & 0x8000))};
#endif
  }
};

template <class To> struct Narrow<Swapped<To>> {
  template <class T> static DEVICE Swapped<To> from(T x) {
    return {swap_bytes(bit_cast<typename Bits<sizeof(To)>::type>(Narrow<To>::from(x)))};
  }
};

// Between equal types every bit is kept.
template <class To, class From> DEVICE To convert(From x) {
  if constexpr (SAME<To, From>) return x;
  else return Narrow<To>::from(widen(x));
}
