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

// A curve of s.p[0] straight pieces over the plane's range. The other parameters are their rises.
template <int PIECES> DEVICE Real piecewise_linear(Real x, const Stage& s, const Voxel&) {
  const Real along = s.in.range > 0 ? (x - s.in.low) / s.in.range * s.p[0] : 0;
  Real height = 0;
  UNROLL for (int k = 0; k < PIECES; ++k) height += least<Real>(most<Real>(along - k, 0), 1) * s.p[1 + k];
  return height * s.in.range + s.in.low;
}

template <int DEGREE> struct Legendre {
  Real at[DEGREE + 1];

  DEVICE Legendre(Real x) {
    at[0] = 1, at[1] = x;
    UNROLL for (int n = 2; n <= DEGREE; ++n) at[n] = (Real)(2 * n - 1) / n * x * at[n - 1] - (Real)(n - 1) / n * at[n - 2];
  }
};

DEVICE constexpr int triangle(int n) { return n * (n + 1) / 2; }
DEVICE constexpr int tetrahedron(int n) { return n * (n + 1) * (n + 2) / 6; }

// As bias_field, with products of Legendre polynomials in place of powers.
template <int DEGREE> DEVICE Real legendre_field(Real x, const Stage& s, const Voxel& voxel) {
  constexpr int A = LINE_AXIS, B = (A + 1) % 3, C = (A + 2) % 3, N = DEGREE + 1;
  const Legendre<DEGREE> a(voxel.at[A] * s.p[A] - 1), b(voxel.at[B] * s.p[B] - 1), c(voxel.at[C] * s.p[C] - 1);
  Real sum = 0;
  UNROLL for (int i = 0; i < N; ++i) {
    Real of_a = 0;
    UNROLL for (int j = 0; j < N; ++j) {
      Real of_b = 0;
      UNROLL for (int k = 0; k < N; ++k) {
        const int d = A == 0 ? i : B == 0 ? j : k, h = A == 1 ? i : B == 1 ? j : k, w = i + j + k - d - h;
        if (i + j + k < N) of_b += s.p[3 + tetrahedron(N) - tetrahedron(N - d) + triangle(N - d) - triangle(N - d - h) + w] * c.at[k];
      }
      if (i + j < N) of_a += of_b * b.at[j];
    }
    sum += of_a * a.at[i];
  }
  return x * exponential(sum);
}
