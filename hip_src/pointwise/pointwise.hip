// Takes each voxel through a chain of stages (chain.h), then stores it, measures it, or both.
//
//   SRC, DST     element types
//   WRITE        whether results are stored
//   LANES        channels in a job: those that lie side by side in memory
//   STRIDED      whether planes have gaps; if not, voxels are one step apart
//   COORDINATES  whether the kernel works out each voxel's D, H and W
//   PACKED       elements that a GPU thread moves in one access; above 1, all is dense and aligned
//   GATHERED     but for src, whose elements are then loaded one by one
//   BLENDS       whether there is a second source, in buffer 3 and laid out as the first. The chain
//                then turns a 1 into that source's share of the result.
#include "pointwise/chain.h"

struct Shared {
  i64 moments;
  i64 src_step, dst_step;
  u32 block_voxels;
  u32 partial;  // whether a job is left out if none of its lanes has a stage on, or measures
};

struct Job {
  i64 first_block;
  i64 voxels;
#if BLENDS
  i64 second;  // is added to the lanes' offsets
#endif
#if COORDINATES
  u64 by_width, by_height;
  i32 size[3];
#endif
#if STRIDED
  i64 src_stride[3], dst_stride[3];
#endif
  Lane lane[LANES];
};

#if RPP3D_CPU || WIDE
typedef i64 Offset;
#else
typedef i32 Offset;
#endif

// May wrap, for a voxel past the end.
DEVICE Offset times(Index count, i64 stride) { return (Offset)(count * (Bits<sizeof(Offset)>::type)stride); }

struct Location {
  i32 d, h, w;
  Index flat;
  Offset src, dst;
};

DEVICE Location location_of(const Shared& shared, const Job& job, Index flat) {
  Location location = {0, 0, 0, flat, times(flat, shared.src_step), times(flat, shared.dst_step)};
#if COORDINATES
  location.w = peel(flat, job.size[2], job.by_width);
  location.h = peel(flat, job.size[1], job.by_height);
  location.d = (i32)flat;
#endif
#if STRIDED
  location.src = times(location.d, job.src_stride[0]) + times(location.h, job.src_stride[1]) + times(location.w, job.src_stride[2]);
  location.dst = times(location.d, job.dst_stride[0]) + times(location.h, job.dst_stride[1]) + times(location.w, job.dst_stride[2]);
#endif
  return location;
}

// The voxel `along` further in the same row.
DEVICE Voxel voxel_of(const Job& job, const Lane& lane, const Location& location, int along) {
#if COORDINATES
  return voxel_at(lane, job.size, location.d, location.h, location.w + along);
#else
  return {{}, location.flat + along};
#endif
}

constexpr int SOURCES = 1 + BLENDS;

DEVICE Address source_address(const Launch& launch, const Job& job, int number) {
#if BLENDS
  if (number) return launch.buffer[3] + job.second;
#endif
  return launch.buffer[0];
}

// A value that has the whole share is taken as it is, whatever its type.
DEVICE DST blended(SRC first, SRC second, Real share) {
  const Real start = convert<Real>(first), between = start + share * (convert<Real>(second) - start);
  return share == 0 ? convert<DST>(first) : share == 1 ? convert<DST>(second) : convert<DST>(between);
}

DEVICE bool is_left_out(const Shared& shared, const Job& job) {
  if (!shared.partial) return false;
  u64 wanted = 0;
  UNROLL for (int l = 0; l < LANES; ++l) wanted |= job.lane[l].on | job.lane[l].measure;
  return !wanted;
}

#if RPP3D_CPU

DEVICE void blend_run(const Launch& launch, const Job& job, const Lane& lane, const Location& location, int count, i64 src_step, i64 dst_step) {
  Real share[RUN];
  EACH_VALUE share[k] = 1;
  apply_chain(launch, lane, share, count, [&](int k) { return voxel_of(job, lane, location, k); });
  const Address first = launch.buffer[0] + lane.src + location.src, second = source_address(launch, job, 1) + lane.src + location.src;
  const Address dst = launch.buffer[1] + lane.dst + location.dst;
  const auto blend = [&](i64 in, i64 out) { EACH_VALUE store(dst + k * out, blended(load<SRC>(first + k * in), load<SRC>(second + k * in), share[k])); };
  if (src_step == sizeof(SRC) && dst_step == sizeof(DST)) blend(sizeof(SRC), sizeof(DST));
  else blend(src_step, dst_step);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  if (is_left_out(shared, job)) return;
  Moments moments[LANES];
  for (Moments& m : moments) m = no_values<f64>();
  i64 src_step = shared.src_step, dst_step = shared.dst_step;
  const i64 end = least(job.voxels, (block + 1ll) * shared.block_voxels);
  for (i64 flat = (i64)block * shared.block_voxels; flat < end;) {
    const Location location = location_of(shared, job, (Index)flat);
    int count = (int)least<i64>(RUN, end - flat);
#if COORDINATES
    count = least(count, job.size[2] - location.w);
#endif
#if STRIDED
    src_step = job.src_stride[2], dst_step = job.dst_stride[2];
#endif
    if (BLENDS) {
      for (const Lane& lane : job.lane) blend_run(launch, job, lane, location, count, src_step, dst_step);
      flat += count;
      continue;
    }
    // Lanes that lie side by side are parted and joined all at once, which vectorises.
    const bool src_joined = LANES > 1 && src_step == LANES * sizeof(SRC), dst_joined = LANES > 1 && dst_step == LANES * sizeof(DST);
    const Address src = launch.buffer[0] + job.lane[0].src + location.src, dst = launch.buffer[1] + job.lane[0].dst + location.dst;
    Real x[LANES][RUN];
    if (src_joined) EACH_VALUE UNROLL for (i64 l = 0; l < LANES; ++l) x[l][k] = convert<Real>(load<SRC>(src + (k * (i64)LANES + l) * sizeof(SRC)));
    _Pragma("GCC unroll 1") for (int l = 0; l < LANES; ++l) {
      const Lane& lane = job.lane[l];
      if (!src_joined) load_run<SRC>(x[l], count, launch.buffer[0] + lane.src + location.src, src_step);
      apply_chain(launch, lane, x[l], count, [&](int k) { return voxel_of(job, lane, location, k); });
      if (WRITE && !dst_joined) store_run<DST>(x[l], count, launch.buffer[1] + lane.dst + location.dst, dst_step);
      if (MEASURE && lane.measure) measure_run(moments[l], lane, x[l], count);
    }
    if (WRITE && dst_joined) EACH_VALUE UNROLL for (i64 l = 0; l < LANES; ++l) store(dst + (k * (i64)LANES + l) * sizeof(DST), convert<DST>(x[l][k]));
    flat += count;
  }
  for (int l = 0; MEASURE && l < LANES; ++l)
    if (job.lane[l].measure) store_moments(moments_address(launch, shared.moments, job.first_block + block, LANES, l), moments[l]);
}

#else

// A group is the fewest voxels whose lanes fill whole accesses. A thread loads several groups
// before it uses the first.
constexpr int LOWEST_BIT = LANES & -LANES;
constexpr int GROUP = PACKED > LOWEST_BIT ? PACKED / LOWEST_BIT : 1, ACCESSES = GROUP * LANES / PACKED;
constexpr int IN_FLIGHT = PACKED > 1 && PACKED < 16 ? 2 : PACKED == 1 && !COORDINATES ? 8 : PACKED == 1 ? 4 : 1;
constexpr int GROUPS = (IN_FLIGHT + ACCESSES - 1) / ACCESSES;

DEVICE i64 along_row(const Shared& shared, const Job& job) {
#if STRIDED
  return job.src_stride[2];
#else
  return shared.src_step;
#endif
}

template <class T> struct Elements {
  T at[PACKED];
};

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  if (is_left_out(shared, job)) return;
  Sums<Real> sums[LANES];
  UNROLL for (int l = 0; l < LANES; ++l) sums[l] = no_values<Real>();
  const Index begin = (Index)block * shared.block_voxels, stride = blockDim.x * GROUP;
  const Index end = least<Index>(job.voxels, begin + shared.block_voxels);
  for (Index first = begin + threadIdx.x * GROUP; first < end; first += GROUPS * stride) {
    Location locations[GROUPS];
    Elements<SRC> in[SOURCES][GROUPS][ACCESSES] = {};
    UNROLL for (int g = 0; g < GROUPS; ++g) {
      locations[g] = location_of(shared, job, first + g * stride);
      UNROLL for (int s = 0; s < SOURCES; ++s) {
        const Address source = source_address(launch, job, s);
#if GATHERED
        UNROLL for (int e = 0; e < GROUP * LANES; ++e)
          if (locations[g].flat < end)
            in[s][g][e / PACKED].at[e % PACKED] = load<SRC>(source + job.lane[e % LANES].src + (locations[g].src + times(e / LANES, along_row(shared, job))));
#else
        const Address at = source + (PACKED > 1 ? (u64)locations[g].flat * (LANES * sizeof(SRC)) : locations[g].src);
        UNROLL for (int a = 0; a < ACCESSES; ++a)
          if (locations[g].flat < end) in[s][g][a] = load<Elements<SRC>>(at + (PACKED > 1 ? job.lane[0].src + a * sizeof(Elements<SRC>) : job.lane[a % LANES].src));
#endif
      }
    }
    Elements<DST> out[GROUPS][ACCESSES];
    UNROLL for (int l = 0; l < LANES; ++l) {
      const Lane& lane = job.lane[l];
      Real x[GROUPS * GROUP];
      const auto input = [&](int s, int k) {
        const int element = k % GROUP * LANES + l;
        return in[s][k / GROUP][element / PACKED].at[element % PACKED];
      };
      UNROLL for (int k = 0; k < GROUPS * GROUP; ++k) x[k] = BLENDS ? 1 : convert<Real>(input(0, k));
      apply_chain(launch, lane, x, 0, [&](int k) { return voxel_of(job, lane, locations[k / GROUP], k % GROUP); });
      UNROLL for (int k = 0; k < GROUPS * GROUP; ++k) {
        int element = k % GROUP * LANES + l;
        out[k / GROUP][element / PACKED].at[element % PACKED] = BLENDS ? blended(input(0, k), input(SOURCES - 1, k), x[k]) : convert<DST>(x[k]);
        if (MEASURE) measure_value(sums[l], lane, x[k], locations[k / GROUP].flat < end);
      }
    }
    UNROLL for (int g = 0; g < (WRITE ? GROUPS : 0); ++g) {
      Address at = launch.buffer[1] + (PACKED > 1 ? (u64)locations[g].flat * (LANES * sizeof(DST)) : locations[g].dst);
      UNROLL for (int a = 0; a < ACCESSES; ++a)
        if (locations[g].flat < end) store(at + (PACKED > 1 ? job.lane[0].dst + a * sizeof out[0][0] : job.lane[a % LANES].dst), out[g][a]);
    }
  }
  UNROLL for (int l = 0; l < (MEASURE ? LANES : 0); ++l)
    if (job.lane[l].measure) leave_moments(moments_address(launch, shared.moments, job.first_block + block, LANES, l), sums[l]);
}

#endif
#include "common/entry.h"
