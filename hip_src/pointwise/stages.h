// The pointwise stages. Each is one function of a value, and rpp3d/kernels/pointwise/stages.py names its
// parameters. See chain.h for how kernels string them together.
#pragma once
#include "reduce/moments.h"
#include "common/random.h"

typedef REAL Real;
#if WIDE
typedef u64 Index;
#else
typedef u32 Index;
#endif

// The axis along which the values lie that a thread takes through a chain together.
#ifndef LINE_AXIS
#define LINE_AXIS 2
#endif

struct Voxel {
  i32 at[3];
  Index flat;  // its number in the order D, H, W
};

struct Stage {
  const Real* p;
  u32 channel;
  Statistics<Real> in;     // of this stage's input
  Statistics<Real> other;  // of the previous stage's input, or in the next stage's slot

  // From 64 well-mixed bits that are split over three parameters.
  DEVICE Key key(u32 stream) const {
    u32 middle = (u32)p[1], number = 2 * channel + stream;
    return {((u32)p[0] | middle << 22) + number * 0x9e3779b9u, (middle >> 10 | (u32)p[2] << 12) + number * 0x85ebca6bu};
  }
};

DEVICE Real scale_shift(Real x, const Stage& s, const Voxel&) { return x * s.p[0] + s.p[1]; }
DEVICE Real clip(Real x, const Stage& s, const Voxel&) { return least(most(x, s.p[0]), s.p[1]); }
DEVICE Real magnitude(Real x, const Stage&, const Voxel&) { return absolute(x); }
DEVICE Real logarithm(Real x, const Stage&, const Voxel&) { return natural_log(x); }
DEVICE Real logarithm_1p(Real x, const Stage&, const Voxel&) { return log_one_plus(x); }

// A parameter that is NaN stands for the measured value.
DEVICE Real standardize(Real x, const Stage& s, const Voxel&) {
  bool has_mean = s.p[0] == s.p[0], has_std = s.p[2] == s.p[2];
  Real centred = (x - (has_mean ? s.p[0] : s.in.mean)) - (has_mean ? s.p[1] : s.in.mean_rest);
  return (s.p[3] != 0) & (x == 0) ? x : centred * (has_std ? s.p[2] : s.in.per_std);
}

// Only the lowest and highest value are read, which may be percentiles. An empty range counts as 1.
DEVICE Real rescale(Real x, const Stage& s, const Voxel&) {
  const Real range = s.in.high - s.in.low, y = (x - s.in.low) / (range == 0 ? 1 : range) * (s.p[1] - s.p[0]) + s.p[0];
  return (s.p[3] != 0) & (x == 0) ? x : s.p[2] != 0 ? least(most(y, s.p[0]), s.p[1]) : y;
}

// Maps percentiles to landmarks, along straight pieces. The parameters say whether it clips and
// spares zeros, and then come the landmarks. The percentiles fill this stage's slot and the next.
template <int LANDMARKS> DEVICE Real to_landmarks(Real x, const Stage& s, const Voxel&) {
  struct Slot { Real at[8]; };
  const Slot slots[2] = {bit_cast<Slot>(s.in), bit_cast<Slot>(s.other)};
  Real y = s.p[2];
  UNROLL for (int k = 1; k < LANDMARKS; ++k) {
    const Real start = slots[(k - 1) / 8].at[(k - 1) % 8], width = slots[k / 8].at[k % 8] - start;
    Real along = width == 0 ? x >= start : (x - start) * (1 / width);
    along = (k > 1) | (s.p[0] != 0) ? most<Real>(along, 0) : along;
    y += ((k < LANDMARKS - 1) | (s.p[0] != 0) ? least<Real>(along, 1) : along) * (s.p[2 + k] - s.p[1 + k]);
  }
  return (s.p[1] != 0) & (x == 0) ? x : y;
}

DEVICE Real contrast(Real x, const Stage& s, const Voxel&) {
  const Real y = (x - s.in.mean) * s.p[0] + s.in.mean;
  return s.p[1] != 0 ? least(most(y, s.in.low), s.in.high) : y;
}

DEVICE Real gamma_curve(Real x, const Stage& s, const Voxel&) {
  Real start = s.p[1] != 0 ? s.in.high : s.in.low, range = s.p[1] != 0 ? -s.in.range : s.in.range;
  return unit_power(least<Real>(absolute(x - start) * s.in.per_range, 1), s.p[0]) * range + start;
}

// A curve of s.p[0] straight pieces over the plane's range. The other parameters are its
// first height and their rises.
template <int PIECES> DEVICE Real piecewise_linear(Real x, const Stage& s, const Voxel&) {
  const Real along = (x - s.in.low) * (s.p[0] / (s.in.range > 0 ? s.in.range : 1));
  Real height = s.p[1];
  UNROLL for (int k = 0; k < PIECES; ++k) height += least<Real>(most<Real>(along - k, 0), 1) * s.p[2 + k];
  return height * s.in.range + s.in.low;
}

DEVICE Real restore_statistics(Real x, const Stage& s, const Voxel&) {
  Real scale = s.other.std * least<Real>(s.in.per_std, 1e7);
  return ((x - s.in.mean) - s.in.mean_rest) * scale + s.other.mean;
}

DEVICE Real gaussian_noise(Real x, const Stage& s, const Voxel& voxel) {
  return x + (normal(s.key(0), voxel.flat) * s.p[3] + s.p[4]);
}

// The magnitude of a complex signal with noise in both parts, as in MRI.
DEVICE Real rician_noise(Real x, const Stage& s, const Voxel& voxel) {
  Real real = x + normal(s.key(0), voxel.flat) * s.p[3], imaginary = normal(s.key(1), voxel.flat) * s.p[3];
  return square_root(real * real + imaginary * imaginary);
}

// Times e to a cubic of the coordinates, which run from -1 to 1. Its terms are ordered by the power
// of D, then H, then W. With LINE_AXIS outermost, the values of a line share all but three products.
DEVICE Real bias_field(Real x, const Stage& s, const Voxel& voxel) {
  constexpr int A = LINE_AXIS, B = (A + 1) % 3, C = (A + 2) % 3;
  const Real a = voxel.at[A] * s.p[A] - 1, b = voxel.at[B] * s.p[B] - 1, c = voxel.at[C] * s.p[C] - 1;
  Real sum = 0;
  UNROLL for (int i = 3; i >= 0; --i) {
    Real of_a = 0;
    UNROLL for (int j = 3 - i; j >= 0; --j) {
      Real of_b = 0;
      UNROLL for (int k = 3 - i - j; k >= 0; --k) {
        const int d = A == 0 ? i : B == 0 ? j : k, h = A == 1 ? i : B == 1 ? j : k, w = i + j + k - d - h;
        const Real term = s.p[3 + d * (d * d - 15 * d + 74) / 6 + h * (9 - 2 * d - h) / 2 + w];
        of_b = i + j + k == 3 ? term : of_b * c + term;
      }
      of_a = i + j == 3 ? of_b : of_a * b + of_b;
    }
    sum = i == 3 ? of_a : sum * a + of_a;
  }
  return x * exponential(sum);
}

// The parameters are a flag that inverts the answer, and then each box's start and size.
template <int BOXES> DEVICE bool is_cut(const Real* p, const Voxel& voxel) {
  bool found = false;
  UNROLL for (int b = 0; b < BOXES; ++b) {
    bool inside = true;
    UNROLL for (int k = 0; k < 3; ++k) inside &= (u32)(voxel.at[k] - (i32)p[1 + 6 * b + k]) < (u32)p[4 + 6 * b + k];
    found |= inside;
  }
  return found ^ (p[0] != 0);
}

template <int BOXES> DEVICE Real cutout(Real x, const Stage& s, const Voxel& voxel) { return is_cut<BOXES>(s.p + 1, voxel) ? s.p[0] : x; }

// Fills evenly between two values. Where those are NaN, they are the plane's lowest and highest.
template <int BOXES> DEVICE Real cutout_noise(Real x, const Stage& s, const Voxel& voxel) {
  const Real low = s.p[3] == s.p[3] ? s.p[3] : s.in.low, high = s.p[4] == s.p[4] ? s.p[4] : s.in.high;
  const Real noise = low + uniform(s.key(0), voxel.flat) * (high - low);
  return is_cut<BOXES>(s.p + 5, voxel) ? noise : x;
}

// A Gaussian of the coordinates, scaled and shifted. Along each axis, its logarithm is a parabola that
// is given about the voxel where it is highest, so a centre far outside the volume costs no digits.
constexpr int WINDOW_PARAMETERS = 11;
DEVICE Real window(Real, const Stage& s, const Voxel& voxel) {
  Real sum = 0;
  UNROLL for (int k = 0; k < 3; ++k) {
    const Real along = voxel.at[k] - s.p[k];
    sum += along * (along * s.p[3 + k] + s.p[6 + k]);
  }
  return exponential(sum) * s.p[9] + s.p[10];
}

// Another stage, whose parameters follow those of the window, blended in under that.
template <Real INNER(Real, const Stage&, const Voxel&)> DEVICE Real under_window(Real x, const Stage& s, const Voxel& voxel) {
  return x + window(x, s, voxel) * (INNER(x, {s.p + WINDOW_PARAMETERS, s.channel, s.in, s.other}, voxel) - x);
}

// What the stages that are traced from users' functions call, beside maths.h. See tracing.py.
#define REAL_MATH(name, ...) (sizeof(Real) == 4 ? (Real)MATH(name##f)(__VA_ARGS__) : (Real)MATH(name)(__VA_ARGS__))

DEVICE Real largest_real() { return sizeof(Real) == 4 ? (Real)0x1.fffffep127 : (Real)0x1.fffffffffffffp1023; }

// These two are Python's % and //.
DEVICE Real floored_remainder(Real a, Real b) {
  const Real rest = REAL_MATH(fmod, a, b);
  return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

DEVICE Real floored_quotient(Real a, Real b) {
  const Real rest = REAL_MATH(fmod, a, b);
  return b == 0 ? a / b : round_even((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)));
}

DEVICE Real log_of_sum(Real a, Real b) { return most(a, b) + log_one_plus(a == b ? 1 : exponential(-absolute(a - b))); }
