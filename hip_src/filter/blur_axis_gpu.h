// The GPU's loop for blur_axis.hip. Along either axis a thread slides a window of registers over
// ROWS neighbours, so that it reads one value for each ROWS products. The blur along H reads the
// plane and fills shared memory, from which the blur along W reads.
#pragma once
#include "common/latency.h"
#include "filter/gaussian.h"

constexpr int MAX_HEIGHT = 256;           // of a box
constexpr int WEIGHTS = 2 * RADIUS + 32;  // for both axes of all members
constexpr int CELLS = 2 * MAX_THREADS;    // columns of ROWS values

// sum[r] += read(r + tap) * weights[tap], for one tap or more.
template <class Read> DEVICE void slide(Real (&sum)[ROWS], const Real* weights, i32 taps, const Read& read) {
  Real window[2 * ROWS];
  const auto add = [&](int k, Real weight) {
    UNROLL for (int r = 0; r < ROWS; ++r) sum[r] += window[r + k] * weight;
  };
  UNROLL for (int r = 0; r < ROWS; ++r) window[r] = read(r);
  i32 tap = 0;
  for (; tap + ROWS < taps; tap += ROWS) {
    UNROLL for (int k = 0; k < ROWS; ++k) window[ROWS + k] = read(tap + ROWS + k);
    UNROLL for (int k = 0; k < ROWS; ++k) add(k, weights[tap + k]);
    UNROLL for (int r = 0; r < ROWS; ++r) window[r] = window[ROWS + r];
  }
  if (tap + 1 < taps) {
    UNROLL for (int k = 0; k < ROWS - 1; ++k) window[ROWS + k] = read(least(tap + k, taps - 2) + ROWS);
  }
  add(0, weights[tap]);
  UNROLL for (int k = 1; k < ROWS; ++k) {
    if (tap + k >= taps) break;
    add(k, weights[tap + k]);
  }
}

// Sums start at minus zero, which leaves any first term as it is.
DEVICE void clear(Real (&sum)[ROWS]) {
  UNROLL for (int r = 0; r < ROWS; ++r) sum[r] = (Real)-0.0;
}

// The threads of each member work out its weights, from end to end. `bells` is room to work in.
DEVICE void share_weights(Real* weights, Real* bells, i32 radius, Real sigma, u32 members) {
  const i32 first = threadIdx.x / members, step = blockDim.x / members;
  for (i32 k = first; k <= radius && first < step; k += step) bells[k] = bell(k, sigma);
  __syncthreads();
  if (first > radius || first >= step) return;
  const Real total = total_weight(bells, radius);
  for (i32 k = first; k <= radius; k += step) weights[radius - k] = weights[radius + k] = bells[k] / total;
}

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  __shared__ Real weights[WEIGHTS], cells[ROWS * (CELLS + MAX_MEMBERS)];
  __shared__ Near rows[MAX_HEIGHT + 2 * RADIUS];
  const Geometry& geometry = box.geometry;
  const Seat seat(shared);
  const i32 members = members_of(shared), reach_h = shared.reach[0], reach_w = shared.reach[1];
  const i32 radius_h = radius_in_pass(shared, job, box, 1), radius_w = radius_in_pass(shared, job, box, 2);
  for (i32 i = threadIdx.x; i < shared.height + 2 * reach_h; i += blockDim.x) rows[i] = row_offset(shared, box, box.h + i - reach_h);
  const i32 own_h = seat.member * (2 * reach_h + 1), own_w = members * (2 * reach_h + 1) + seat.member * (2 * reach_w + 1);
  share_weights(weights + own_h, cells + own_h, radius_h, job.sigma[1], members);
  share_weights(weights + own_w, cells + own_w, radius_w, job.sigma[2], members);
  __syncthreads();

  const auto blur_along_h = [&](Real (&sum)[ROWS], i32 d, i32 w) {
    w = follow(w, geometry.size[2], shared.border).index;
    const Address top = box.src + (d * (Offset)geometry.src_stride[0] + most(w, 0) * (Offset)geometry.src_stride[2]);
    const Near* own = rows + seat.row + reach_h - radius_h;
    const auto at = [&](i32 k) { return convert<Real>(load_row(top, own[k])); };
    clear(sum);
    if (shared.border != CONSTANT) return slide(sum, weights + own_h, 2 * radius_h + 1, at);
    Held<Real> fill = shared.fill;  // read within the choice, it makes AMD's compiler branch and wait for each load
    const u32 first = box.h + seat.row - radius_h, inside = w < 0 ? 0 : geometry.size[1];
    slide(sum, weights + own_h, 2 * radius_h + 1, [&](i32 k) {
      const Real value = at(k);
      return first + k < inside ? value : fill;
    });
  };

  const i32 count = seat.column < box.width ? box.height - seat.row : 0;
  // Each ROWS rows have a line of cells, which may take several turns to serve all taps. Along W,
  // a thread makes ROWS neighbours in one row. The pitch puts those rows into different banks.
  const i32 line = CELLS / (members * (shared.height / ROWS)), turn = line - shared.width + 1, pitch = CELLS + members;
  Real* const down = cells + (seat.row / ROWS * line + seat.column) * members + seat.member;
  Real* const across = down + seat.column % ROWS * CELLS;
  const bool works = seat.row < box.height, works_across = works && seat.column / ROWS * ROWS < box.width;

  for (i32 d = box.d; d < box.d + box.depth; ++d) {
    Real x[ROWS];
    if (!reach_w) {
      if (count > 0) blur_along_h(x, d, box.w + seat.column);
    } else {
      clear(x);
      for (i32 first = -reach_w; first <= reach_w; first += turn) {
        const i32 low = most(first, -radius_w), taps = least(first + turn - 1, radius_w) - low + 1;
        for (i32 i = 0; works && taps > 0 && seat.column + i < taps - 1 + box.width; i += shared.width) {
          Real column[ROWS];
          blur_along_h(column, d, box.w + seat.column + low + i);
          UNROLL for (int r = 0; r < ROWS; ++r) down[r * pitch + i * members] = column[r];
        }
        __syncthreads();
        if (works_across && taps > 0) slide(x, weights + own_w + radius_w + low, taps, [&](i32 k) { return across[k * members]; });
        __syncthreads();
      }
      // Back to columns, whose stores coalesce.
      if (works_across) UNROLL for (int k = 0; k < ROWS; ++k) across[k * members] = x[k];
      __syncthreads();
      if (count > 0) UNROLL for (int r = 0; r < ROWS; ++r) x[r] = down[r * pitch];
      __syncthreads();
    }
    put_values<false>(box, tally, x, count, d, box.h + seat.row, box.w + seat.column);
  }
}
