// Logarithms, powers and the cosine. A host's float32 versions are written out, as calls would not vectorise.
#pragma once
#include "common/numbers.h"

DEVICE f32 not_a_number() { return bit_cast<f32>(0x7fc00000u); }
DEVICE f32 infinity() { return bit_cast<f32>(0x7f800000u); }

template <class T> DEVICE T polynomial(T, T constant) { return constant; }
template <class T, class... Rest> DEVICE T polynomial(T x, T constant, Rest... rest) {
  return polynomial<T>(x, (T)rest...) * x + constant;
}

DEVICE f64 natural_log(f64 x) { return MATH(log)(x); }
DEVICE f64 log_one_plus(f64 x) { return MATH(log1p)(x); }
DEVICE f64 exponential(f64 x) { return MATH(exp)(x); }
DEVICE f64 unit_power(f64 x, f64 exponent) { return MATH(pow)(x, exponent); }

#if HAS_DEVICE_MATH
DEVICE f32 natural_log(f32 x) { return MATH(logf)(x); }
DEVICE f32 log_one_plus(f32 x) { return MATH(log1pf)(x); }
#else
DEVICE f32 quick_square_root(f32 x) { return square_root(x); }

// For a positive normal x. With x = m * 2^e and m near 1, ln m = 2 atanh((m - 1) / (m + 1)).
DEVICE f32 quick_log2(f32 x) {
  i32 e = (bit_cast<i32>(x) - 0x3f3504f3) >> 23;
  f32 m = bit_cast<f32>(bit_cast<u32>(x) - ((u32)e << 23)), s = (m - 1) / (m + 1);
  return (f32)e + s * 2.88539008f * polynomial<f32>(s * s, 1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9);
}

DEVICE f32 quick_exp2(f32 x) {
  x = least(most(x, -127.0f), 128.0f);
  f32 whole = round_even(x == x ? x : 0), r = (x - whole) * 0.693147181f;
  f32 series = polynomial<f32>(r, 1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040);
  return series * bit_cast<f32>((u32)((i32)whole + 127) << 23);
}

DEVICE f32 natural_log(f32 x) {
  bool subnormal = x < 0x1p-126f;
  f32 finite = (quick_log2(subnormal ? x * 0x1p24f : x) - (subnormal ? 24.0f : 0.0f)) * 0.693147181f;
  f32 special = x == 0 ? -infinity() : x < 0 ? not_a_number() : x;
  return (x > 0) & (x < infinity()) ? finite : special;
}

DEVICE f32 log_one_plus(f32 x) {
  f32 sum = 1 + x, correction = (x - (sum - 1)) / sum;  // for what the sum rounded away
  return natural_log(sum) + ((sum > 0) & (sum < infinity()) ? correction : 0);
}
#endif

DEVICE f32 exponential(f32 x) { return quick_exp2(x * 1.44269504f); }

// The cosine of an angle that is given in whole turns.
DEVICE f32 cosine_of_turns(f32 turns) {
  const f32 x = (0.25f - absolute(turns - round_even(turns))) * 6.28318531f;  // whose sine it is
  return x * polynomial<f32>(x * x, 1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800);
}

// For x from 0 to 1, or NaN, and a positive exponent.
DEVICE f32 unit_power(f32 x, f32 exponent) {
  f32 power = quick_exp2(exponent * quick_log2(x));
  return x >= 0x1p-126f ? power : 0 * x;
}
