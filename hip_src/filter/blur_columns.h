// The GPU's loop for blur.hip, on any planes. A thread loads a column of its own and blurs it
// along H and D in registers. Only the blur along W goes through shared memory.
#pragma once
#include "common/latency.h"
#include "filter/gaussian.h"

constexpr int LOADS = ROWS + 2 * RADIUS, QUADS = ROWS / 4;
constexpr int MAX_HEIGHT = 512;  // of a box

struct alignas(16) Bell {
  Real weight[RADIUS + 1];  // from the middle outwards
  i32 radius;
};

DEVICE Real sigma_of(const Job& job, i32 axis) {
  if (!AMD_SOURCE) return axis == 0 ? job.sigma[0] : axis == 1 ? job.sigma[1] : job.sigma[2];
  // All three are read first. LLVM 23 would choose among their addresses, which puts a bundle's job in scratch memory.
  const Real deep = job.sigma[0], high = job.sigma[1], wide = job.sigma[2];
  return axis == 0 ? deep : axis == 1 ? high : wide;
}

// The bells along D, H and W of the thread's member, which are ready after the next barrier.
DEVICE const Bell* share_bells(const Shared& shared, const Job& job, const Box& box, i32 member) {
  __shared__ Bell bells[BUNDLED ? MAX_MEMBERS : 1][3];
  const i32 axis = threadIdx.x / members_of(shared);
  if (axis < 3) {
    Bell& own = bells[member][axis];
    own.radius = axis == 0 ? radius_of(shared, job, box, 0) : axis == 1 ? radius_of(shared, job, box, 1) : radius_of(shared, job, box, 2);
    for (i32 k = 0; k <= RADIUS; ++k) own.weight[k] = 0;
    find_weights(own.weight, own.radius, sigma_of(job, axis));
  }
  return bells[member];
}

// A thread's column of each slice, with its margin along H.
struct Column {
  const Near* rows;
  Address top;  // in slice 0
  u32 inside;   // a bit for each value that is not the fill
  SRC value[LOADS];
  bool filled;

  DEVICE Column(const Shared& shared, const Box& box, i32 row, i32 w) {
    struct alignas(16) Table { Near at[MAX_HEIGHT + 2 * RADIUS]; };
    __shared__ Table table;
    const Geometry& geometry = box.geometry;
    for (i32 i = threadIdx.x; i < shared.height + 2 * RADIUS; i += blockDim.x) table.at[i] = row_offset(shared, box, box.h + i - RADIUS);
    w = follow(w, geometry.size[2], shared.border).index;
    rows = table.at + row, top = box.src + most(w, 0) * (Offset)geometry.src_stride[2], inside = 0;
    UNROLL for (int k = 0; k < LOADS; ++k) inside |= (u32)(w >= 0 && (u32)(box.h + row + k - RADIUS) < (u32)geometry.size[1]) << k;
  }

  DEVICE void fetch(const Shared& shared, const Box& box, i32 d) {
    d = follow(d, box.geometry.size[0], shared.border).index;
    filled = d < 0;
    const Address slice = top + most(d, 0) * (Offset)box.geometry.src_stride[0];
    UNROLL for (int k = 0; k < LOADS; ++k) value[k] = load_row(slice, rows[k]);
  }

  DEVICE void blur(const Shared& shared, const Bell& bell, Real (&sum)[ROWS]) const {
    Real in[LOADS];
    UNROLL for (int k = 0; k < LOADS; ++k) in[k] = convert<Real>(value[k]);
    if (shared.border == CONSTANT) {
      const u32 real = filled ? 0 : inside;
      UNROLL for (int k = 0; k < LOADS; ++k) in[k] = real >> k & 1 ? in[k] : shared.fill;
    }
    UNROLL for (int r = 0; r < ROWS; ++r) sum[r] = in[RADIUS + r] * bell.weight[0];
    UNROLL for (int k = 1; k <= RADIUS; ++k) {
      if (k > bell.radius) break;
      UNROLL for (int r = 0; r < ROWS; ++r) sum[r] += (in[RADIUS + r - k] + in[RADIUS + r + k]) * bell.weight[k];
    }
  }
};

// Adds a slice to the sums of the results around it, and swaps it for the one that is complete.
DEVICE void blur_along_d(const Bell& bell, Real (&pending)[2 * RADIUS][ROWS], Real (&x)[ROWS]) {
  UNROLL for (int r = 0; r < ROWS; ++r) {
    Real tap[RADIUS + 1];
    UNROLL for (int k = 0; k <= RADIUS; ++k) tap[k] = k == 0 || k <= bell.radius ? x[r] : (Real)-0.0;  // which adds nothing
    x[r] = pending[0][r] + tap[RADIUS] * bell.weight[RADIUS];
    UNROLL for (int k = 1; k < 2 * RADIUS; ++k) {
      const int distance = most(k - RADIUS, RADIUS - k);
      pending[k - 1][r] = pending[k][r] + tap[distance] * bell.weight[distance];
    }
    pending[2 * RADIUS - 1][r] = tap[RADIUS] * bell.weight[RADIUS];
  }
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  // Slices take the two halves in turn, which saves a barrier. The last cell holds the fill.
  __shared__ Quad cells[2][QUADS][MAX_THREADS + 1];
  const Seat seat(shared);
  const i32 w = box.w + seat.column;
  const bool works = seat.row < box.height && seat.column < box.width + shared.margin;
  const i32 count = (u32)seat.column < (u32)box.width ? box.height - seat.row : 0;
  const Bell* bells = share_bells(shared, job, box, seat.member);
  Column column(shared, box, works ? seat.row : 0, w);
  if (threadIdx.x < 2 * QUADS) cells[threadIdx.x % 2][threadIdx.x / 2][MAX_THREADS] = {{shared.fill, shared.fill, shared.fill, shared.fill}};
  __syncthreads();

  const Bell &along_d = bells[0], &along_h = bells[1], &along_w = bells[2];
  // The cells of the taps before and after the voxel, in 16 bits each. A box without a margin has
  // whole rows, and so holds what lies beyond their ends too.
  u32 taps[RADIUS];
  const auto cell_of = [&](i32 tap) -> u32 {
    const i32 index = shared.margin ? w + tap : follow(w + tap, box.geometry.size[2], shared.border).index;
    return !shared.margin && index < 0 ? MAX_THREADS : threadIdx.x + (index - w) * members_of(shared);
  };
  UNROLL for (int k = 1; k <= RADIUS; ++k) taps[k - 1] = cell_of(-k) | cell_of(k) << 16;

  const auto is_needed = [&](i32 d) { return works && d >= -along_d.radius && d < box.depth + along_d.radius; };
  Real pending[2 * RADIUS][ROWS] = {};
  for (i32 d = -RADIUS - 1; d < box.depth + RADIUS; ++d) {
    Real x[ROWS] = {};
    if (is_needed(d)) column.blur(shared, along_h, x);
    if (is_needed(d + 1)) column.fetch(shared, box, box.d + d + 1);
    if (d < -RADIUS) continue;
    blur_along_d(along_d, pending, x);
    if (d < RADIUS) continue;

    auto& half = cells[d & 1];
    UNROLL for (int q = 0; q < QUADS; ++q) half[q][threadIdx.x] = {{x[4 * q], x[4 * q + 1], x[4 * q + 2], x[4 * q + 3]}};
    __syncthreads();
    if (count <= 0) continue;
    UNROLL for (int r = 0; r < ROWS; ++r) x[r] *= along_w.weight[0];
    UNROLL for (int k = 1; k <= RADIUS; ++k) {
      if (k > along_w.radius) break;
      UNROLL for (int q = 0; q < QUADS; ++q) {
        const Quad before = half[q][taps[k - 1] & 0xffff], after = half[q][taps[k - 1] >> 16];
        UNROLL for (int j = 0; j < 4; ++j) x[4 * q + j] += (before.at[j] + after.at[j]) * along_w.weight[k];
      }
    }
    put_values<false>(box, tally, x, count, box.d + d - RADIUS, box.h + seat.row, w);
  }
}
