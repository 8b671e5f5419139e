// Filters that read a small box around each voxel. A block first loads its own box with the margins.
//
//   MEDIAN  whether the result is the median of a job's `extent`. Otherwise it is the voxel, less
//           `sigma[0]` times its Laplacian.
//   CELLS   the room for a box with its margins
//
// A GPU thread makes one result at a time, and the CPU a vector of them.
#include "common/border.h"
#include "common/threads.h"
#include "filter/filter.h"

// The median compares integers that are ordered as the values are, which gives NaN a place too.
#if MEDIAN
template <int BYTES> struct Signed { typedef i32 type; };
template <> struct Signed<8> { typedef i64 type; };
typedef Signed<sizeof(Real)>::type Cell;
constexpr Cell HIGHEST = (Cell)(~0ull >> (65 - 8 * sizeof(Cell)));
DEVICE Cell reordered(Cell bits) { return bits < 0 ? bits ^ HIGHEST : bits; }
DEVICE Cell to_cell(Real x) { return reordered(bit_cast<Cell>(x)); }
DEVICE Real from_cell(Cell cell) { return bit_cast<Real>(reordered(cell)); }
#else
typedef Real Cell;
DEVICE Cell to_cell(Real x) { return x; }
DEVICE Real from_cell(Cell cell) { return cell; }
#endif

#if RPP3D_CPU
constexpr int VECTOR = 32 / sizeof(Cell);
typedef Cell Cells __attribute__((vector_size(32)));
DEVICE Cells cells_at(const Cell* at) {
  Cells cells;
  COPY_BYTES(&cells, at, sizeof cells);
  return cells;
}
template <class Flags> DEVICE bool is_any(Flags flags) {
  Cell any = 0;
  for (int k = 0; k < VECTOR; ++k) any |= flags[k];
  return any;
}
#else
constexpr int VECTOR = 1;
typedef Cell Cells;
DEVICE Cells cells_at(const Cell* at) { return *at; }
DEVICE bool is_any(bool flag) { return flag; }
#endif

// The sizes of the neighbourhood, and the steps from cell to cell along D and H. Cells are named by
// their numbers: ROCm 6.3's compiler aborts on the vectors that it makes of pointers to shared memory.
struct Window {
  const Cell* cells;
  i32 size[3], slice, row;

  DEVICE Cells at(i32 number) const { return cells_at(cells + number); }
};

#if MEDIAN

DEVICE void put_in_order(Cells& low, Cells& high) {
  const Cells lower = least(low, high);
  high = most(low, high), low = lower;
}

// Of more than half of the values, neither the lowest nor the highest can be the median. So those
// two are dropped and one more is taken in, until one is left.
DEVICE Cells median_of_27(i32 first, const Window& window) {
  const auto value = [&](int k) { return window.at(first + k / 9 * window.slice + k / 3 % 3 * window.row + k % 3); };
  Cells held[15];
  UNROLL for (int k = 0; k < 15; ++k) held[k] = value(k);
  UNROLL for (int count = 15; count >= 3; --count) {
    const int half = (count + 1) / 2;
    UNROLL for (int k = 0; k < 7; ++k) if (k < count / 2) put_in_order(held[k], held[count - 1 - k]);
    UNROLL for (int k = 1; k < 8; ++k) if (k < half) put_in_order(held[0], held[k]);
    UNROLL for (int k = 1; k < 8; ++k) if (k < half) put_in_order(held[count - 1 - k], held[count - 1]);
    if (count > 3) held[0] = value(30 - count);
  }
  return held[1];
}

template <class Visit> DEVICE void each_value(i32 first, const Window& window, const Visit& visit) {
  ROLLED for (i32 d = 0; d < window.size[0]; ++d)
    ROLLED for (i32 h = 0; h < window.size[1]; ++h)
      for (i32 w = 0; w < window.size[2]; ++w) visit(window.at(first + d * window.slice + h * window.row + w));
}

// Halves a range that holds the median. Each new end is one of the values, so few rounds are needed.
DEVICE Cells median_by_halving(i32 first, const Window& window) {
  const Cells zero = {}, rank = zero + window.size[0] * window.size[1] * window.size[2] / 2;
  Cells low = window.at(first), high = low;
  each_value(first, window, [&](Cells x) { low = least(low, x), high = most(high, x); });
  while (is_any(low != high)) {
    const Cells middle = (low >> 1) + (high >> 1) + (low & high & 1);
    Cells count = zero, below = low, above = high;
    each_value(first, window, [&](Cells x) {
      const auto is_above = x > middle;
      count = is_above ? count : count + 1;
      below = is_above ? below : most(below, x), above = is_above ? least(above, x) : above;
    });
    high = count > rank ? below : high, low = count > rank ? low : above;
  }
  return low;
}

DEVICE Cells filtered(const Job&, i32 first, const Window& window) {
  const bool is_27 = window.size[0] == 3 && window.size[1] == 3 && window.size[2] == 3;
  return is_27 ? median_of_27(first, window) : median_by_halving(first, window);
}

#else

DEVICE Cells filtered(const Job& job, i32 first, const Window& window) {
  const i32 middle = first + window.slice + window.row + 1;
  const Cells x = window.at(middle);
  const auto bend = [&](i32 step) { return (x - window.at(middle - step)) + (x - window.at(middle + step)); };
  return x + job.sigma[0] * (bend(window.slice) + bend(window.row) + bend(1));
}

#endif

constexpr int MAX_SIDE = 160;  // of a box with its margins

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  BLOCK_SHARED Cell cells[CELLS + VECTOR];
  BLOCK_SHARED Offset offsets[3][MAX_SIDE];  // of the voxels that the cells hold
  BLOCK_SHARED bool is_fill[3][MAX_SIDE];
  const i32 start[3] = {box.d, box.h, box.w}, made[3] = {box.depth, box.height, box.width};
  Window window = {cells};
  i32 sides[3];
  UNROLL for (int a = 0; a < 3; ++a) {
    const i32 size = window.size[a] = job.extent[a];
    const i32 before = (size - (i32)(box.lane.mirror >> a & 1)) / 2;  // an even size reaches further back
    sides[a] = made[a] + size - 1;
    for (i32 i = THREAD; i < sides[a]; i += THREADS) {
      const i32 index = follow(start[a] + i - before, box.geometry.size[a], shared.border).index;
      offsets[a][i] = most(index, 0) * (Offset)box.geometry.src_stride[a], is_fill[a][i] = index < 0;
    }
  }
  window.row = sides[2], window.slice = sides[1] * sides[2];
  barrier();

#if RPP3D_CPU
  Cell* row = cells;
  const i32 before = least(window.size[2] / 2, sides[2]), after = most(sides[2] - window.size[2] / 2, before);
  for (i32 d = 0; d < sides[0]; ++d)
    for (i32 h = 0; h < sides[1]; ++h, row += window.row) {
      const Address at = box.src + offsets[0][d] + offsets[1][h];
      const bool is_outside = is_fill[0][d] | is_fill[1][h], is_run = !is_outside && box.geometry.src_stride[2] == sizeof(SRC);
      const auto one_by_one = [&](i32 w, i32 end) {
        for (; w < end; ++w) row[w] = to_cell(is_outside | is_fill[2][w] ? shared.fill : convert<Real>(load<SRC>(at + offsets[2][w])));
      };
      one_by_one(0, is_run ? before : after), one_by_one(after, sides[2]);
      const Address run = at + offsets[2][before];
      if (is_run) for (i64 k = 0; k < after - before; ++k) row[before + k] = to_cell(convert<Real>(load<SRC>(run + k * sizeof(SRC))));
    }
  for (int k = 0; k < VECTOR; ++k) row[k] = 0;

  Real x[RUN];
  for (i32 d = 0; d < box.depth; ++d)
    for (i32 h = 0; h < box.height; ++h) {
      for (i32 w = 0; w < box.width; w += VECTOR) {
        const Cells found = filtered(job, d * window.slice + h * window.row + w, window);
        for (int k = 0; k < VECTOR; ++k) x[w + k] = from_cell(found[k]);
      }
      put_run(box, tally, x, box.width, box.d + d, box.h + h);
    }
#else
  constexpr int IN_FLIGHT = 4;
  for (i32 place = THREAD; place < window.slice; place += THREADS) {
    const i32 h = (u32)place / (u32)window.row, w = place - h * window.row;
    const Address column = box.src + (offsets[1][h] + offsets[2][w]);
    const bool is_outside = is_fill[1][h] | is_fill[2][w];
    for (i32 d = 0; d < sides[0]; d += IN_FLIGHT) {
      SRC in[IN_FLIGHT];
      UNROLL for (int k = 0; k < IN_FLIGHT; ++k) in[k] = load<SRC>(column + offsets[0][least(d + k, sides[0] - 1)]);
      UNROLL for (int k = 0; k < IN_FLIGHT; ++k)
        if (d + k < sides[0]) cells[(d + k) * window.slice + place] = to_cell(is_outside | is_fill[0][d + k] ? shared.fill : convert<Real>(in[k]));
    }
  }
  barrier();

  const Seat seat(shared);
  if (seat.column >= box.width || seat.row >= box.height) return;
  ROLLED for (i32 d = 0; d < box.depth; ++d) {
    Real x[1] = {from_cell(filtered(job, d * window.slice + seat.row * window.row + seat.column, window))};
    put_values<false>(box, tally, x, 1, box.d + d, box.h + seat.row, box.w + seat.column);
  }
#endif
}

#include "common/entry.h"
