// Pooling on a GPU. Threads run flat over dst, and the cache serves taps that windows share.
//
//   ORDER  the axes as threads take them, from the innermost: that of src, which has more voxels
#pragma once

constexpr int FOLD = LANES > 1 && !ALONG_C ? 2 : 1;  // taps along W that one load holds for a result

template <class T, int COUNT> struct Vector {
  T lane[COUNT];
};

// The loads do not depend on each other, so an unrolled loop has them in flight together.
template <class Body> DEVICE void for_taps(const Shared& shared, int k, Body body) {
  if (k == 2 && FOLD == 2) {
    body(0);
  } else if (SIDE) {
    UNROLL for (int tap = 0; tap < SIDE; ++tap) body(tap);
  } else if (k == (FOLD == 2 ? 1 : 2)) {
    _Pragma("unroll 4") for (u32 tap = 0; tap < shared.taps[k]; ++tap) body(tap);
  } else {
    ROLLED for (u32 tap = 0; tap < shared.taps[k]; ++tap) body(tap);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  Index index = (Index)block * blockDim.x + threadIdx.x;
  if (index >= (Index)job.steps) return;
  u32 at[5];
  constexpr int order[4] = {ORDER};
  UNROLL for (int k = 0; k < 4; ++k) at[order[k]] = peel(index, job.size[order[k]], job.by_size[order[k]]);
  at[N] = (u32)index;
  const bool ends_row = at[W] + 1 == job.size[W];
  at[ALONG_C ? C : W] *= LANES;
  // Worked out now, so that the job need not stay in registers through the loops.
  const REAL counted = counted_taps(shared, job, 0, at[D] + 1 == job.size[D]) *
                       counted_taps(shared, job, 1, at[H] + 1 == job.size[H]) * counted_taps(shared, job, 2, ends_row);
  Index target = 0;
  UNROLL for (int k = N; k <= W; ++k) target += at[k] * (Index)job.dst_stride[k];

  const Address src = launch.buffer[0] + job.src;
  const Index channel = at[N] * (Index)job.src_stride[N] + at[C] * (Index)job.src_stride[C];
  Value values[LANES];
  UNROLL for (int lane = 0; lane < LANES; ++lane) values[lane] = neutral();
  for_taps(shared, 0, [&](u32 i) {
    for_taps(shared, 1, [&](u32 j) {
      for_taps(shared, 2, [&](u32 k) {
        u32 d = tap_index(shared, 0, at[D], i), h = tap_index(shared, 1, at[H], j), w = tap_index(shared, 2, at[W], k);
        bool inside = (d < job.extent[0]) & (h < job.extent[1]) & (w < job.extent[2]);
        // A tap in the padding reads the axis's last voxel, which keeps the code free of branches.
        Offset offset = channel + least(d, job.extent[0] - 1) * (Index)job.src_stride[D] +
                        least(h, job.extent[1] - 1) * (Index)job.src_stride[H] +
                        least(w, job.extent[2] - 1) * (Index)job.src_stride[W];
        auto taps = load<Vector<IN, LANES * FOLD>>(src + offset);
        UNROLL for (int t = 0; t < LANES * FOLD; ++t)
          values[t / FOLD] = combine(values[t / FOLD], inside ? (Value)widen(taps.lane[t]) : neutral());
      });
    });
  });

  Vector<OUT, LANES> results;
  UNROLL for (int lane = 0; lane < LANES; ++lane) results.lane[lane] = finish(values[lane], counted);
  store(launch.buffer[1] + job.dst + (Offset)target, results);
}
