// Index arithmetic.
#pragma once
#include "common/platform.h"

template <class T> DEVICE T least(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T most(T a, T b) { return a < b ? b : a; }

// GPUs have no divide instruction, and sizes are arguments, so the host sends the reciprocal
// floor((2^64 - 1) / divisor) of each size that a kernel divides by.
DEVICE u32 divide(u32 n, u32, u64 reciprocal) {
  u32 above = n + 1;  // makes up for the reciprocal's rounding down; n is below 2^32 - 1
  u64 carry = (u64)above * (u32)reciprocal >> 32;
  return (u32)(((u64)above * (u32)(reciprocal >> 32) + carry) >> 32);
}

DEVICE u64 divide(u64 n, u64 divisor, u64 reciprocal) {
  u64 quotient = multiply_high(n, reciprocal);  // at most one too small, for n below 2^63
  return quotient + (n - quotient * divisor >= divisor);
}

// Divides n in place and returns the remainder.
template <class T> DEVICE u32 peel(T& n, u32 divisor, u64 reciprocal) {
  T quotient = divide(n, (T)divisor, reciprocal);
  u32 remainder = (u32)n - (u32)quotient * divisor;
  n = quotient;
  return remainder;
}
