// The stages that imitate a scanner. rpp3d/kernels/pointwise/artefact_stages.py names their parameters.
#pragma once
#include "pointwise/stages.h"

// Counts photons: p[3] for each unit of x, and p[4] more. A count then adds p[5], and with p[6] x is kept.
DEVICE Real poisson_noise(Real x, const Stage& s, const Voxel& voxel) {
  const f32 mean = (x > 0 && s.p[3] > 0 ? x * s.p[3] : 0) + s.p[4];
  if (!(mean > 0 && mean < 1e30f)) return x;
  return poisson(s.key(0), voxel.flat, mean) * s.p[5] + (s.p[6] != 0 ? x : 0);
}

// Adds plane waves, in units of the mean magnitude. The parameters are the sizes, their reciprocals,
// and for each wave its height and its whole number of periods along each axis.
template <int WAVES> DEVICE Real spikes(Real x, const Stage& s, const Voxel& voxel) {
  Real sum = 0;
  UNROLL for (int wave = 0; wave < WAVES; ++wave) {
    Real turns = 0;
    UNROLL for (int k = 0; k < 3; ++k) {
      const Real steps = voxel.at[k] * s.p[7 + 4 * wave + k];  // a whole number, as is its remainder
      turns += (steps - s.p[k] * round_even(steps * s.p[3 + k])) * s.p[3 + k];
    }
    sum += s.p[6 + 4 * wave] * cosine_of_turns(turns);
  }
  return x + sum * s.in.mean;
}

// The gains for a half spectrum, as rfftn gives it, of a volume with the sizes p[0..2]. A bin is kept
// if the sum of p[3..5] times its squared distances from the centre, in half bins, is at most p[6].
// On an even axis that centre lies between two bins. As only a result's real part counts, a bin
// and its opposite then share their fate. The mean is always kept, and all is scaled by p[7].
DEVICE Real spectrum_mask(Real, const Stage& s, const Voxel& voxel) {
  Real own = 0, opposite = 0;
  UNROLL for (int k = 0; k < 3; ++k) {
    const i32 size = (i32)s.p[k], doubled = 2 * voxel.at[k], shift = ~size & 1;
    const Real a = (doubled < size ? doubled : doubled - 2 * size) + shift, b = (doubled <= size ? -doubled : 2 * size - doubled) + shift;
    own += s.p[3 + k] * (a * a), opposite += s.p[3 + k] * (b * b);
  }
  const bool is_mean = !(voxel.at[0] | voxel.at[1] | voxel.at[2]);
  return s.p[7] * (is_mean ? 1 : ((own <= s.p[6]) + (opposite <= s.p[6])) * (Real)0.5);
}

// Turns a label into a normal number. Its mean and deviation lie evenly within p[3..6], unless the
// label is one of the LISTED that follow with their own.
template <int LISTED> DEVICE Real paint_label(Real x, const Stage& s, const Voxel& voxel) {
  const Real bounded = absolute(x) < (sizeof(Real) == 4 ? (Real)0x1p31 : (Real)0x1p63) ? x : 0;
  const u32 bits = hash(s.key(1), (u64)(sizeof(Real) == 4 ? (i32)bounded : (i64)bounded));
  Real mean = s.p[3] + (i32)(bits >> 16) * (s.p[4] * (Real)0x1p-16), std = s.p[5] + (i32)((bits ^ bits >> 16) & 0xffff) * (s.p[6] * (Real)0x1p-16);
  UNROLL for (int k = 0; k < LISTED; ++k) {
    const bool matches = x == s.p[7 + 3 * k];
    mean = matches ? s.p[8 + 3 * k] : mean, std = matches ? s.p[9 + 3 * k] : std;
  }
  return mean + std * normal(s.key(0), voxel.flat);
}
