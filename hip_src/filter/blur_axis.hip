// A Gaussian blur along H and W, for radii too large for blur.hip. A pass before it sees D as H.
//
//   RADIUS  the most that a job may have
#include "filter/gaussian.h"

// A pass leaves alone the axes that it has no reach along.
DEVICE i32 radius_in_pass(const Shared& shared, const Job& job, const Box& box, int axis) {
  return least(radius_of(shared, job, box, axis), shared.reach[axis - 1]);
}

#if RPP3D_CPU
#include "filter/blur_axis_cpu.h"
#else
#include "filter/blur_axis_gpu.h"
#endif
#include "common/entry.h"
