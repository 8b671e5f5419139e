// A Gaussian blur along all three axes in one pass. A block steps through its box along D. It
// blurs each slice along W and H, and keeps as many of those as the blur along D needs.
//
//   RADIUS  the most that a job may have
//
// Taps beyond a job's own radius are skipped: a weight of zero would still spread a NaN.
#include "filter/gaussian.h"

#if RPP3D_CPU
#include "filter/blur_cpu.h"
#elif defined(TILE_W)
#include "filter/blur_gpu.h"
#else
#include "filter/blur_columns.h"
#endif
#include "common/entry.h"
