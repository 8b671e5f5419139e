// The stages that only converted MONAI transforms need. rpp3d/integrations/monai/intensity_steps.py
// names their parameters.
#pragma once
#include "pointwise/stages.h"

// The last two parameters say what becomes of a plane whose range is empty.
DEVICE Real scale_range(Real x, const Stage& s, const Voxel&) {
  const Real range = s.in.high - s.in.low, above = x - s.in.low;
  return range == 0 ? above + (s.in.low * s.p[4] + s.p[5]) : least(most(above / range * s.p[0] + s.p[1], s.p[2]), s.p[3]);
}

DEVICE Real clip_to_range(Real x, const Stage& s, const Voxel&) { return least(most(x, s.in.low), s.in.high); }

DEVICE Real scale_about_mean(Real x, const Stage& s, const Voxel& voxel) {
  const Real centre = s.p[1] != 0 ? s.in.mean : 0, y = (x - centre) * s.p[0] + centre;
  return s.p[2] != 0 ? clip_to_range(y, s, voxel) : y;
}

DEVICE Real shift_by_std(Real x, const Stage& s, const Voxel&) { return (s.p[1] != 0) & (x == 0) ? x : x + s.p[0] * s.in.std; }

// The noise of the channel that the last parameter names, so that several images can share theirs.
DEVICE Real shared_noise(Real x, const Stage& s, const Voxel& voxel) { return gaussian_noise(x, {s.p, (u32)s.p[5], {}, {}}, voxel); }

// The Legendre polynomials at x, one after the other.
struct Legendre {
  Real x, value = 1, before = 0;

  // Goes from degree n to the next.
  DEVICE void advance(int n) {
    const Real last = value, share = (Real)1 / (n + 1);
    value = (2 - share) * x * last - (1 - share) * before, before = last;
  }
};

// Times e to a sum of products of Legendre polynomials of the coordinates, which run from -1 to 1. Its
// terms are ordered by the degree along D, then H, then W.
template <int DEGREE> DEVICE Real legendre_field(Real x, const Stage& s, const Voxel& voxel) {
  constexpr int N = DEGREE + 1;
  Real wide[N], sum = 0;
  Legendre w = {voxel.at[2] * s.p[2] - 1}, deep = {voxel.at[0] * s.p[0] - 1};
  UNROLL for (int k = 0; k < N; w.advance(k++)) wide[k] = w.value;
  const Real* term = s.p + 3;
#if !RPP3D_CPU && (defined(__clang__) || defined(__CUDACC_RTC__))
  // A job with many terms lies in memory, and unrolled they would not fit in a GPU's registers.
  constexpr int UNROLLED = DEGREE < 6 ? N : 1;
#define EACH_DEGREE _Pragma("unroll UNROLLED")
#else
#define EACH_DEGREE UNROLL
#endif
  EACH_DEGREE for (int d = 0; d < N; deep.advance(d++)) {
    Legendre high = {voxel.at[1] * s.p[1] - 1};
    EACH_DEGREE for (int h = 0; h < N - d; term += N - d - h, high.advance(h++)) {
      Real row = 0;
      UNROLL for (int k = 0; k < N; ++k) row += k < N - d - h ? term[k] * wide[k] : 0;
      sum += row * deep.value * high.value;
    }
  }
#undef EACH_DEGREE
  return x * exponential(sum);
}
