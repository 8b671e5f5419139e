// The GPU's loop for blur.hip, on planes that fill its tiles with aligned rows. A slice and its
// margin go through shared memory, and the sums along D stay in registers. A thread makes four
// neighbours along W, in each of ROWS rows.
#pragma once
#include "filter/gaussian.h"

constexpr int QUADS = TILE_W / 4, THREADS = TILE_H * QUADS / ROWS;
constexpr int MARGIN = (RADIUS + 3) / 4 * 4;  // along W, in whole quads
constexpr int PADDED_H = TILE_H + 2 * RADIUS, PADDED_W = TILE_W + 2 * MARGIN;
constexpr int LOADS = (PADDED_H * PADDED_W + THREADS - 1) / THREADS;
static_assert(LOADS <= 64 && THREADS <= MAX_THREADS && !BUNDLED, "the tile does not suit the block");

// A thread's share of each slice. Borders and strides are worked out once, for all slices.
struct Share {
  Address lowest;                          // in slice 0
  Bits<sizeof(Near)>::type offset[LOADS];  // from there; a signed one would take two registers
  typename Bits<LOADS <= 32 ? 4 : 8>::type inside;  // a bit for each value that is not the fill
  SRC value[LOADS];
  bool filled;

  DEVICE void locate(const Shared& shared, const Box& box, i32 radius_h, i32 radius_w) {
    constexpr Near UNUSED = (Near)(1ull << (8 * sizeof(Near) - 1));
    __shared__ Near along[PADDED_H + PADDED_W];
    for (i32 i = threadIdx.x; i < PADDED_H + PADDED_W; i += THREADS) {
      const bool is_row = i < PADDED_H;
      const i32 k = is_row ? i - RADIUS : i - PADDED_H - MARGIN, radius = is_row ? radius_h : radius_w;
      const i32 index = follow((is_row ? box.h : box.w) + k, is_row ? box.geometry.size[1] : box.geometry.size[2], shared.border).index;
      const bool used = index >= 0 && k >= -radius && k < (is_row ? box.height : box.width) + radius;
      along[i] = used ? index * (Near)(is_row ? box.geometry.src_stride[1] : box.geometry.src_stride[2]) : UNUSED;
    }
    __syncthreads();
    const Geometry& geometry = box.geometry;
    const Near back = least<Near>((geometry.size[1] - 1) * (Near)geometry.src_stride[1], 0) +
                      least<Near>((geometry.size[2] - 1) * (Near)geometry.src_stride[2], 0);
    lowest = box.src + back, inside = 0;
    UNROLL for (int k = 0; k < LOADS; ++k) {
      const u32 i = least<u32>(threadIdx.x + k * THREADS, PADDED_H * PADDED_W - 1);
      const Near row = along[i / PADDED_W], column = along[PADDED_H + i % PADDED_W];
      const bool used = row != UNUSED && column != UNUSED;
      // What is not used is loaded all the same, from a voxel that the block reads anyway.
      offset[k] = (used ? row + column : along[RADIUS] + along[PADDED_H + MARGIN]) - back;
      inside |= (decltype(inside))used << k;
    }
  }

  DEVICE void fetch(const Shared& shared, const Box& box, i32 d) {
    d = follow(d, box.geometry.size[0], shared.border).index;
    filled = d < 0;
    const Address slice = lowest + most(d, 0) * (Offset)box.geometry.src_stride[0];
    UNROLL for (int k = 0; k < LOADS; ++k) value[k] = load<SRC>(slice + offset[k]);
  }

  DEVICE void publish(const Shared& shared, Real* tile) const {
    const auto real = filled ? 0 : inside;
    if (shared.border == CONSTANT) {
      UNROLL for (int k = 0; k < LOADS; ++k) tile[threadIdx.x + k * THREADS] = real >> k & 1 ? convert<Real>(value[k]) : shared.fill;
    } else {
      UNROLL for (int k = 0; k < LOADS; ++k) tile[threadIdx.x + k * THREADS] = convert<Real>(value[k]);
    }
  }
};

DEVICE void blur_along_w(const Quad* tile, Quad* across, const Real* weights, i32 radius) {
  UNROLL for (int first = 0; first < PADDED_H * QUADS; first += THREADS) {
    const u32 i = first + threadIdx.x;
    if (first + THREADS > PADDED_H * QUADS && i >= PADDED_H * QUADS) break;
    Real in[4 + 2 * MARGIN];
    UNROLL for (int q = 0; q <= MARGIN / 2; ++q) {
      const Quad quad = tile[i / QUADS * (PADDED_W / 4) + i % QUADS + q];
      UNROLL for (int j = 0; j < 4; ++j) in[4 * q + j] = quad.at[j];
    }
    Quad sum;
    UNROLL for (int j = 0; j < 4; ++j) sum.at[j] = in[MARGIN + j] * weights[0];
    UNROLL for (int k = 1; k <= RADIUS; ++k) {
      if (k > radius) break;
      UNROLL for (int j = 0; j < 4; ++j) sum.at[j] += (in[MARGIN + j - k] + in[MARGIN + j + k]) * weights[k];
    }
    across[i] = sum;
  }
}

// `centre` is the thread's quad in the first of its rows.
DEVICE void blur_along_h(const Quad* centre, Quad (&sum)[ROWS], const Real* weights, i32 radius) {
  Quad in[ROWS + 2 * RADIUS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    in[RADIUS + r] = centre[r * QUADS];
    UNROLL for (int j = 0; j < 4; ++j) sum[r].at[j] = in[RADIUS + r].at[j] * weights[0];
  }
  UNROLL for (int k = 1; k <= RADIUS; ++k) {
    if (k > radius) break;
    in[RADIUS - k] = centre[-k * QUADS], in[RADIUS + ROWS - 1 + k] = centre[(ROWS - 1 + k) * QUADS];
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int j = 0; j < 4; ++j) sum[r].at[j] += (in[RADIUS + r - k].at[j] + in[RADIUS + r + k].at[j]) * weights[k];
  }
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  constexpr int TAPS = (2 * RADIUS + 4) / 4 * 4;  // rounded up to whole quads
  __shared__ Quad tile[LOADS * THREADS / 4], across[PADDED_H * QUADS], weight_quads[3 * TAPS / 4];
  __shared__ Real bells[3][RADIUS + 1];
  const i32 radius_d = radius_of(shared, job, box, 0), radius_h = radius_of(shared, job, box, 1), radius_w = radius_of(shared, job, box, 2);

  for (i32 i = threadIdx.x; i < 3 * (RADIUS + 1); i += THREADS) {
    const i32 axis = i / (RADIUS + 1), k = i % (RADIUS + 1);
    bells[axis][k] = bell(k, axis == 0 ? job.sigma[0] : axis == 1 ? job.sigma[1] : job.sigma[2]);
  }
  Share share;
  share.locate(shared, box, radius_h, radius_w);
  share.fetch(shared, box, box.d - radius_d);
  // The weights along D run from end to end, and the others from the middle outwards.
  Real* weights = (Real*)weight_quads;
  for (i32 i = threadIdx.x; i < 3 * TAPS; i += THREADS) {
    const i32 axis = i / TAPS, radius = axis == 0 ? radius_d : axis == 1 ? radius_h : radius_w;
    const i32 k = axis == 0 ? most(i - radius, radius - i) : i % TAPS;
    weights[i] = k <= radius ? bells[axis][k] / total_weight(bells[axis], radius) : 0;
  }

  const i32 row = threadIdx.x / QUADS * ROWS, quad = threadIdx.x % QUADS, steps = box.depth + 2 * radius_d;
  Quad pending[2 * RADIUS + 1][ROWS] = {};  // the sums so far of the coming results
  for (i32 step = 0; step < steps; ++step) {
    share.publish(shared, (Real*)tile);
    if (step + 1 < steps) share.fetch(shared, box, box.d - radius_d + step + 1);
    __syncthreads();
    blur_along_w(tile, across, weights + 2 * TAPS, radius_w);
    __syncthreads();
    Quad slice[ROWS], done[ROWS];
    blur_along_h(across + (RADIUS + row) * QUADS + quad, slice, weights + TAPS, radius_h);

    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int j = 0; j < 4; ++j) done[r].at[j] = pending[0][r].at[j] + slice[r].at[j] * weights[0];
    UNROLL for (int k = 1; k <= 2 * RADIUS; ++k) {
      if ((k + 1) / 2 > radius_d) break;
      UNROLL for (int r = 0; r < ROWS; ++r)
        UNROLL for (int j = 0; j < 4; ++j) pending[k - 1][r].at[j] = pending[k][r].at[j] + slice[r].at[j] * weights[k];
    }
    if (step < 2 * radius_d) continue;
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const i32 count = row + r < box.height ? box.width - 4 * quad : 0;
      put_values<true>(box, tally, done[r].at, count, box.d + step - 2 * radius_d, box.h + row + r, box.w + 4 * quad);
    }
  }
}
