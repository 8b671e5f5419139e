// The GPU's walk through a tile. Neighbouring threads take a compact box of results, since a
// rotation spreads a long row over many cache lines of the source.
//
//   FOOT_D, _H, _W   the results of 32 neighbouring threads
//   GROUP_D, _H, _W  the results that are worked on together, which share the first-level cache
#pragma once

constexpr u32 TILE_VOXELS = TILE_D * TILE_H * TILE_W;
constexpr int IN_FLIGHT = LANES > 2 ? 4 : 8;  // voxels of each lane that a thread takes at a time

// Takes from `slot` the place of a box of size d, h, w within one of size D, H, W.
template <u32 d, u32 h, u32 w, u32 D, u32 H, u32 W> DEVICE void descend(Triple& voxel, u32& slot) {
  voxel.at[2] += slot % (W / w) * w, slot /= W / w;
  voxel.at[1] += slot % (H / h) * h, slot /= H / h;
  voxel.at[0] += slot % (D / d) * d, slot /= D / d;
}

DEVICE Triple in_boxes(Triple voxel, u32 slot) {
  descend<1, 1, 1, FOOT_D, FOOT_H, FOOT_W>(voxel, slot);
  descend<FOOT_D, FOOT_H, FOOT_W, GROUP_D, GROUP_H, GROUP_W>(voxel, slot);
  descend<GROUP_D, GROUP_H, GROUP_W, TILE_D, TILE_H, TILE_W>(voxel, slot);
  return voxel;
}

DEVICE Triple in_rows(Triple voxel, u32 slot) {
  descend<1, 1, 1, TILE_D, TILE_H, TILE_W>(voxel, slot);
  return voxel;
}

DEVICE bool is_result(const Job& job, const Triple& voxel) {
  return (voxel.at[0] < job.size[0]) & (voxel.at[1] < job.size[1]) & (voxel.at[2] < job.size[2]);
}

DEVICE Position position_of(const Launch& launch, const Shared& shared, const Job& job, const Triple& voxel) {
  const i32 d = voxel.at[0], h = voxel.at[1], w = voxel.at[2];
  Position x;
  UNROLL for (int a = 0; a < 3; ++a) x.at[a] = affine(job, a, d, h, w);
#if DISPLACED
  UNROLL for (int a = 0; a < 3; ++a) x.at[a] += displacement(launch, job, a, d, h, w);
#elif ELASTIC
  if (job.bends) {
    const Point by = bend(launch, shared, job, d, h, w);
    UNROLL for (int a = 0; a < 3; ++a) x.at[a] += by.at[a];
  }
#endif
  return x;
}

// Takes a lane's values through its chain, measures them and stores them.
template <int SIZE, class T>
DEVICE void finish(const Launch& launch, const Job& job, const Lane& lane, const T (&values)[SIZE], const Triple (&voxels)[SIZE],
                   const bool (&wanted)[SIZE], Sums<Real>& sums) {
  Real x[SIZE];
  DST results[SIZE];
  EACH_VALUE x[k] = convert<Real>(values[k]), results[k] = convert<DST>(values[k]);
  if (SLOTS > 0 && lane.on) {
    apply_chain(launch, lane, x, 0, [&](int k) { return voxel_at(lane, job.size, voxels[k].at[0], voxels[k].at[1], voxels[k].at[2]); });
    EACH_VALUE results[k] = convert<DST>(x[k]);
  }
  if (MEASURE && lane.measure) EACH_VALUE if (wanted[k]) add_value(sums, x[k], (lane.measure != 2) | (x[k] != 0));
  EACH_VALUE {
    Offset offset = 0;
    UNROLL for (int a = 0; a < 3; ++a) offset += (typename Bits<sizeof(Offset)>::type)voxels[k].at[a] * job.dst_stride[a];
    if (wanted[k]) store(launch.buffer[1] + lane.dst + offset, results[k]);
  }
}

// One load for each result. `walk(slot)` is a result's voxel, and `source(voxel)` where it comes from.
template <int SIZE, class Walk, class Source>
DEVICE void take_tile(const Launch& launch, const Shared& shared, const Job& job, const Address (&box)[LANES],
                      Sums<Real> (&sums)[LANES], const Walk& walk, const Source& source) {
  for (u32 first = threadIdx.x; first < TILE_VOXELS; first += SIZE * blockDim.x) {
    Triple voxels[SIZE];
    Tap taps[SIZE];
    bool wanted[SIZE];
    EACH_VALUE {
      const u32 slot = first + k * blockDim.x;
      voxels[k] = walk(slot);
      wanted[k] = (TILE_VOXELS >= SIZE * MAX_THREADS || slot < TILE_VOXELS) & is_result(job, voxels[k]);
      taps[k] = wanted[k] ? tap_at(shared, job, source(voxels[k])) : Tap{0, false};
    }
    SRC loaded[LANES][SIZE] = {};
    EACH_VALUE UNROLL for (int l = 0; l < LANES; ++l) if (taps[k].real) loaded[l][k] = load<SRC>(box[l] + taps[k].offset);
    UNROLL for (int l = 0; l < LANES; ++l) {
      Taken values[SIZE];
      EACH_VALUE values[k] = taps[k].real ? convert<Taken>(loaded[l][k]) : fill_of<Taken>(shared);
      finish(launch, job, job.lane[l], values, voxels, wanted, sums[l]);
    }
  }
}

template <class T>
DEVICE void interpolate_tile(const Launch& launch, const Shared& shared, const Job& job, const Address (&box)[LANES],
                             Sums<Real> (&sums)[LANES], const Triple& origin) {
  for (u32 slot = threadIdx.x; slot < TILE_VOXELS; slot += blockDim.x) {
    const Triple voxel = in_boxes(origin, slot);
    if (!is_result(job, voxel)) continue;
    const Position position = position_of(launch, shared, job, voxel);
    Split x[3];
    bool inner = true;
    UNROLL for (int a = 0; a < 3; ++a) {
      x[a] = split(position.at[a], job.box[0][a]);
      inner &= (absolute(position.at[a]) < 0x1p30) & has_all_taps(x[a].index, job.box[1][a]);
    }
    T values[LANES];
    if (inner) {
      Taps taps[3];
      UNROLL for (int a = 0; a < 3; ++a) taps[a] = inner_taps(x[a], job.src_stride[a]);
      interpolate<LANES, true>(values, box, taps, T{});
    } else {
      UNROLL for (int a = 0; a < 3; ++a)
        if (!(absolute(position.at[a]) < 0x1p30)) x[a] = {(position.at[a] > 0 ? 1 << 30 : -(1 << 30)) - job.box[0][a], 0};
      interpolate_anywhere<LANES>(shared, job, values, box, x);
    }
    UNROLL for (int l = 0; l < LANES; ++l) finish<1, T>(launch, job, job.lane[l], {values[l]}, {voxel}, {true}, sums[l]);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Triple origin = tile_origin(job, block);
  Address box[LANES];
  Sums<Real> sums[LANES];
  UNROLL for (int l = 0; l < LANES; ++l) box[l] = box_of(launch, job, job.lane[l]), sums[l] = no_values<Real>();
  if (is_exact(job)) {
    take_tile<IN_FLIGHT>(launch, shared, job, box, sums, [&](u32 slot) { return in_rows(origin, slot); }, WholeMap(job));
  } else if constexpr (INTERPOLATION == NEAREST) {
    auto source = [&](const Triple& voxel) {
      const Position x = position_of(launch, shared, job, voxel);
      Triple index;
      UNROLL for (int a = 0; a < 3; ++a) index.at[a] = nearest_index(x.at[a], job.box[0][a], job.box[1][a], shared.border);
      return index;
    };
    take_tile<ELASTIC ? 1 : 4>(launch, shared, job, box, sums, [&](u32 slot) { return in_boxes(origin, slot); }, source);
  } else {
    interpolate_tile<Value>(launch, shared, job, box, sums, origin);
  }
  UNROLL for (int l = 0; l < (MEASURE ? LANES : 0); ++l)
    if (job.lane[l].measure) leave_moments(moments_address(launch, shared.moments, job.first_block + block, LANES, l), sums[l]);
}
