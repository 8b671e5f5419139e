// A chain of pointwise stages, which any kernel can apply to its results before it stores them.
//
//   REAL        the type of the arithmetic
//   CHAIN       STAGE(number, function, first parameter, statistics it reads: 0 to 3) for each
//   PARAMETERS  of all stages
//   SLOTS       statistics that are kept for each plane: one for each stage number; 0 if all are stencils
//   MEASURE     whether the kernel can also take the Moments of its results
//   MAGNITUDES  whether a lane may ask for those of their magnitudes
//   WIDE        whether positions need 64 bits
//
// A plane is one channel of one sample. Buffer 2 holds the statistics, and then the moments.
#pragma once
#include "common/launch.h"
#include "pointwise/artefact_stages.h"
#include "pointwise/monai_stages.h"
#include "pointwise/stages.h"

// What one plane needs.
struct Lane {
  i64 src, dst;
  u64 on;  // a bit for each stage that applies
  u32 plane, channel;
  u32 mirror;   // a bit for each of D, H, W along which stages count positions from the far end
  u32 measure;  // 0: nothing; 1: all results; 2: those that are not zero; 3: the magnitudes of all
  REAL p[PARAMETERS];
};

DEVICE Statistics<Real> statistics_of(const Launch& launch, const Lane& lane, int number) {
  Address at = launch.buffer[2] + ((u64)lane.plane * SLOTS + number) * sizeof(Statistics<Real>);
  struct { Pack pack[sizeof(Statistics<Real>) / 16]; } raw;
  UNROLL for (u32 k = 0; k < sizeof raw / 16; ++k) raw.pack[k] = load<Pack>(at + 16 * k);
  return bit_cast<Statistics<Real>>(raw);
}

// The voxel as the lane's stages see it.
DEVICE Voxel voxel_at(const Lane& lane, const i32* size, i32 d, i32 h, i32 w) {
  Voxel voxel = {{d, h, w}, 0};
  UNROLL for (int k = 0; k < 3; ++k) {
    voxel.at[k] = lane.mirror >> k & 1 ? size[k] - 1 - voxel.at[k] : voxel.at[k];
    voxel.flat = voxel.flat * (u32)size[k] + (u32)voxel.at[k];
  }
  return voxel;
}

// A GPU has a few values in registers, and the CPU a run of them that its loops vectorise over.
#if RPP3D_CPU
#define EACH_VALUE for (int k = 0; k < count; ++k)
#else
#define EACH_VALUE UNROLL for (int k = 0; k < SIZE; ++k)
#endif

// `given(k)` is the Voxel of x[k].
template <int SIZE, class Where>
DEVICE void apply_chain(const Launch& launch, const Lane& lane, Real (&x)[SIZE], int count, const Where& given) {
#if RPP3D_CPU
  // A run lies along W. Written as a line, its voxels keep the stages' loops simple enough to vectorise.
  const Voxel start = given(0), next = given(1);
  const auto where = [=](int k) -> Voxel {
    return {{start.at[0], start.at[1], start.at[2] + k * (next.at[2] - start.at[2])}, start.flat + k * (next.flat - start.flat)};
  };
#else
  const Where& where = given;
#endif
#define STAGE(number, function, first, reads)                                                 \
  if (lane.on >> number & 1) {                                                                \
    Stage stage = {lane.p + first, lane.channel, {}, {}};                                     \
    if (reads > 0) stage.in = statistics_of(launch, lane, number);                            \
    if (reads > 1) stage.other = statistics_of(launch, lane, number + (reads == 2 ? -1 : 1)); \
    EACH_VALUE x[k] = function(x[k], stage, where(k));                                        \
  }
  CHAIN
#undef STAGE
}

// Where a block leaves the moments of one of its `lanes`. `block` counts over the whole launch.
DEVICE Address moments_address(const Launch& launch, i64 offset, i64 block, int lanes, int lane) {
  return launch.buffer[2] + offset + (block * lanes + lane) * sizeof(Moments);
}

#if RPP3D_CPU

constexpr int RUN = 256;  // values that the CPU takes through the chain at a time

template <class T> DEVICE void load_run(Real (&x)[RUN], int count, Address at, i64 step) {
  if (step == sizeof(T)) EACH_VALUE x[k] = convert<Real>(load<T>(at + k * sizeof(T)));
  else EACH_VALUE x[k] = convert<Real>(load<T>(at + k * step));
}

template <class T> DEVICE void store_run(const Real (&x)[RUN], int count, Address at, i64 step) {
  if (step == sizeof(T)) EACH_VALUE store(at + k * sizeof(T), convert<T>(x[k]));
  else EACH_VALUE store(at + k * step, convert<T>(x[k]));
}

DEVICE void measure_run(Moments& moments, const Lane& lane, const Real (&x)[RUN], int count) {
  if (!MAGNITUDES || lane.measure != 3) return add_values(moments, x, count, lane.measure == 2);
  Real magnitudes[RUN];
  EACH_VALUE magnitudes[k] = absolute(x[k]);
  add_values(moments, magnitudes, count, false);
}

#else

DEVICE void measure_value(Sums<Real>& sums, const Lane& lane, Real x, bool counts) {
  add_value(sums, MAGNITUDES && lane.measure == 3 ? absolute(x) : x, counts & ((lane.measure != 2) | (x != 0)));
}

template <class T> DEVICE void leave_moments(Address at, const Sums<T>& own) {
  Moments total = merged_over_block(own);
  if (threadIdx.x == 0) store_moments(at, total);
}

#endif
