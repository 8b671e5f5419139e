// Statistics of a channel. Each block of a pass leaves its Moments in scratch memory, and
// statistics.hip merges them. The order of every sum is fixed, so results repeat exactly.
#pragma once
#include "common/maths.h"

// The sums are of differences from a pivot, one of the values, so a large offset costs no digits.
template <class T> struct Sums {
  T count, pivot, sum, squares, low, high;
};
typedef Sums<f64> Moments;

template <class T> DEVICE Sums<T> no_values() { return {0, 0, 0, 0, infinity(), -infinity()}; }

template <class T> DEVICE void add_value(Sums<T>& sums, T x, bool counts) {
  sums.pivot = sums.count == 0 ? x : sums.pivot;
  T difference = counts ? x - sums.pivot : 0;
  sums.count += counts ? 1 : 0;
  sums.sum += difference;
  sums.squares += difference * difference;
  sums.low = counts & (x < sums.low) ? x : sums.low;
  sums.high = counts & (x > sums.high) ? x : sums.high;
}

template <class T> DEVICE Moments merged(const Moments& a, const Sums<T>& b) {
  if (b.count == 0) return a;
  f64 pivot = a.count == 0 ? b.pivot : a.pivot, shift = b.pivot - pivot;
  return {a.count + b.count, pivot, a.sum + (b.sum + b.count * shift),
          a.squares + (b.squares + shift * (2.0 * b.sum + b.count * shift)),
          least<f64>(a.low, b.low), most<f64>(a.high, b.high)};
}

DEVICE Moments load_moments(Address at) {
  return {load<f64>(at), load<f64>(at + 8), load<f64>(at + 16), load<f64>(at + 24), load<f64>(at + 32), load<f64>(at + 40)};
}

DEVICE void store_moments(Address at, const Moments& m) {
  store(at, m.count), store(at + 8, m.pivot), store(at + 16, m.sum);
  store(at + 24, m.squares), store(at + 32, m.low), store(at + 40, m.high);
}

#if RPP3D_CPU

// Adds `count` values, some hundreds at most, in eight independent columns that vectorise.
template <class T> DEVICE void add_values(Moments& total, const T* x, int count, bool skip_zeros) {
  int first = 0;
  while (skip_zeros && first < count && x[first] == 0) ++first;
  if (first == count) return;
  constexpr int WIDTH = 32 / sizeof(T);
  typedef T Vector __attribute__((vector_size(32)));
  const Vector zero = {}, pivot = zero + x[first];
  Vector n = zero, sum = zero, squares = zero, low = pivot, high = pivot;
  for (; first + WIDTH <= count; first += WIDTH) {
    Vector v;
    COPY_BYTES(&v, x + first, sizeof v);
    n += skip_zeros ? (v == zero ? zero : zero + 1) : zero + 1;
    v = skip_zeros ? (v == zero ? pivot : v) : v;
    sum += v - pivot;
    squares += (v - pivot) * (v - pivot);
    low = v < low ? v : low;
    high = v > high ? v : high;
  }
  Moments part = {0, pivot[0], 0, 0, pivot[0], pivot[0]};
  for (int k = 0; k < WIDTH; ++k) {
    part.count += n[k], part.sum += sum[k], part.squares += squares[k];
    part.low = least<f64>(part.low, low[k]), part.high = most<f64>(part.high, high[k]);
  }
  for (; first < count; ++first) add_value<f64>(part, x[first], !skip_zeros || x[first] != 0);
  total = merged(total, part);
}

#else

// All threads call this. The result is thread 0's.
template <class T> DEVICE Moments merged_over_block(const Sums<T>& own) {
  __shared__ Moments upper[MAX_THREADS];  // each step has a part of its own, so needs one barrier
  Moments total = {own.count, own.pivot, own.sum, own.squares, own.low, own.high};
  __syncthreads();
  for (u32 half = blockDim.x / 2; half; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) upper[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < half) total = merged(total, upper[threadIdx.x + half]);
  }
  return total;
}

#endif

// All are NaN if a value was NaN or infinite. The mean is the sum of its two parts.
template <class T> struct Statistics {
  T low, high, mean, mean_rest, std, per_std, range, per_range;
};
