// A Gaussian blur along H and W, for radii too large for blur.hip. A pass before it sees D as H.
//
//   RADIUS  the most that a job may have
#include "gaussian.h"

#if RPP3D_CPU
#include "blur_axis_cpu.h"
#else
#include "blur_axis_gpu.h"
#endif
#include "entry.h"
