// What binary.hip computes from two elements. Integers saturate, and floats follow IEEE 754.
#pragma once
#include "common/numbers.h"

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, AND, OR, XOR };  // Operation in binary.py
template <int NUMBER> struct Operation {};

typedef decltype(widen(SRC{})) Value;
typedef decltype(widen(DST{})) Result;

template <bool CONDITION, class A, class B> struct Choice { typedef A type; };
template <class A, class B> struct Choice<false, A, B> { typedef B type; };

// Calls the combine_all() of binary.hip, which is compiled for each operation that these types have.
template <class... Arguments> DEVICE void dispatch(u32 number, Arguments&... arguments) {
  if constexpr (!SAME<SRC, DST>) combine_all(Operation<DIVIDE>{}, arguments...);
  else if (number == ADD) combine_all(Operation<ADD>{}, arguments...);
  else if (number == SUBTRACT) combine_all(Operation<SUBTRACT>{}, arguments...);
  else if (number == MULTIPLY) combine_all(Operation<MULTIPLY>{}, arguments...);
  else if constexpr (IS_REAL<Result>) combine_all(Operation<DIVIDE>{}, arguments...);
  else if (number == AND) combine_all(Operation<AND>{}, arguments...);
  else if (number == OR) combine_all(Operation<OR>{}, arguments...);
  else combine_all(Operation<XOR>{}, arguments...);
}

template <int NUMBER, class T> DEVICE T plain(T a, T b) {
  if constexpr (NUMBER == ADD) return a + b;
  else if constexpr (NUMBER == SUBTRACT) return a - b;
  else if constexpr (NUMBER == MULTIPLY) return a * b;
  else if constexpr (NUMBER == DIVIDE) return a / b;
  else if constexpr (NUMBER == AND) return a & b;
  else if constexpr (NUMBER == OR) return a | b;
  else return a ^ b;
}

template <int NUMBER, class T> DEVICE T saturated(T a, T b) {
  constexpr bool SIGNED = (T)-1 < 0;
  constexpr T HIGH = (T)(~0ull >> (64 - 8 * sizeof(T) + SIGNED)), LOW = SIGNED ? -HIGH - 1 : 0;
  if constexpr (!SIGNED && NUMBER == SUBTRACT) {
    return a - least(a, b);
  } else if constexpr (!SIGNED && NUMBER == ADD) {
    return a + least<T>(HIGH - a, b);
  } else if constexpr (sizeof(T) < 8) {
    typedef typename Choice<SIGNED, i32, u32>::type Word;
    typedef typename Choice<sizeof(T) < 4, Word, typename Choice<SIGNED, i64, u64>::type>::type Exact;
    return (T)least<Exact>(most<Exact>(plain<NUMBER, Exact>(a, b), LOW), HIGH);
  } else if constexpr (NUMBER == MULTIPLY) {
    const bool negative = (a < 0) != (b < 0);
    const u64 x = a < 0 ? 0 - (u64)a : a, y = b < 0 ? 0 - (u64)b : b, limit = (u64)HIGH + negative;
    const u64 magnitude = multiply_high(x, y) ? limit : least(x * y, limit);
    return (T)(negative ? 0 - magnitude : magnitude);
  } else {
    const T wrapped = (T)plain<NUMBER, u64>(a, b);
    const bool overflows = ((a ^ wrapped) & (NUMBER == ADD ? ~(a ^ b) : a ^ b)) < 0;
    return overflows ? (a < 0 ? LOW : HIGH) : wrapped;
  }
}

template <int NUMBER> DEVICE DST combine(Operation<NUMBER>, SRC a, SRC b) {
  if constexpr (NUMBER >= AND) {
    return bit_cast<DST>(plain<NUMBER>(bit_cast<Bits<sizeof(SRC)>::type>(a), bit_cast<Bits<sizeof(SRC)>::type>(b)));
  } else if constexpr (IS_REAL<Result>) {
    typedef typename Choice<SAME<Value, f64>, f64, Result>::type Real;
    return convert<DST>(plain<NUMBER>(convert<Real>(a), convert<Real>(b)));
  } else {
    return convert<DST>(saturated<NUMBER>(widen(a), widen(b)));
  }
}

// Four saturated sums of unsigned bytes. Only their low seven bits are added, so none carries over.
DEVICE u32 add_bytes(u32 a, u32 b) {
  constexpr u32 TOP = 0x80808080;
  const u32 low = (a & ~TOP) + (b & ~TOP), carries = ((a & b) | ((a | b) & low)) & TOP;
  return low | ((a | b) & TOP) | (carries >> 7) * 255;
}
