// Filters that read a small box around each voxel. A block first loads its own box with the margins.
//
//   MEDIAN  whether the result is the median of a job's `extent`. Otherwise it is the voxel, less
//           `sigma[0]` times its Laplacian.
//   CELLS   the room for a box with its margins
//   DEPTH   the most that a box has along D
//
// A GPU thread makes one result at a time, and the CPU a vector of them.
#include "common/border.h"
#include "common/threads.h"
#include "filter/filter.h"

// The median compares integers that are ordered as the values are, which gives NaN a place too.
#if MEDIAN
#define NEEDS_REGISTERS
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

// Batcher's odd-even merge of two sorted lists, whose items lie STEP apart.
template <int M, int N, int STEP = 1> DEVICE void merge(const Cells* a, const Cells* b, Cells* out) {
  if constexpr (M * N <= 1) {
    UNROLL for (int k = 0; k < M + N; ++k) out[k] = k < M ? a[k * STEP] : b[(k - M) * STEP];
    if constexpr (M * N) put_in_order(out[0], out[1]);
  } else {
    constexpr int EVENS = (M + 1) / 2 + (N + 1) / 2, ODDS = M + N - EVENS;
    Cells evens[EVENS], odds[ODDS];
    merge<(M + 1) / 2, (N + 1) / 2, 2 * STEP>(a, b, evens);
    merge<M / 2, N / 2, 2 * STEP>(M > 1 ? a + STEP : a, N > 1 ? b + STEP : b, odds);
    UNROLL for (int k = 0; k < EVENS; ++k) out[least(2 * k, k + ODDS)] = evens[k];
    UNROLL for (int k = 0; k < ODDS; ++k) out[2 * k + 1] = odds[k];
    UNROLL for (int k = 1; k < EVENS; ++k) if (k <= ODDS) put_in_order(out[2 * k - 1], out[2 * k]);
  }
}

template <int N> DEVICE void sort(Cells* values) {
  if constexpr (N > 1) {
    Cells merged[N];
    sort<N / 2>(values), sort<N - N / 2>(values + N / 2);
    merge<N / 2, N - N / 2>(values, values + N / 2, merged);
    UNROLL for (int k = 0; k < N; ++k) values[k] = merged[k];
  }
}

struct Square {
  Cells values[9];
};

DEVICE Square sorted_square(i32 first, const Window& window) {
  Square square;
  UNROLL for (int k = 0; k < 9; ++k) square.values[k] = window.at(first + k / 3 * window.row + k % 3);
  sort<9>(square.values);
  return square;
}

// The medians of 3³ for the voxels along D, in order. Each square of 3² is sorted once for the three
// voxels that see it, and two voxels share the merge of the two squares that both see.
struct MediansOf27 {
  Square before = {};
  // Before an even voxel, its own square. After it, the middle ten of that and the next, as the four
  // at either end cannot be a median. One array for both spares registers.
  Cells kept[10] = {};

  DEVICE void keep(const Square& square) { UNROLL for (int k = 0; k < 9; ++k) kept[k] = square.values[k]; }

  DEVICE Cells next(i32 d, i32 first, const Window& window) {
    if (d == 0) before = sorted_square(first, window), keep(sorted_square(first + window.slice, window));
    const Square coming = sorted_square(first + 2 * window.slice, window);
    if (d & 1) {
      const Cells median = median_with(coming);
      return keep(coming), median;
    }
    Cells both[18];
    merge<9, 9>(kept, coming.values, both);
    UNROLL for (int k = 0; k < 10; ++k) kept[k] = both[4 + k];
    const Cells median = median_with(before);
    return before = coming, median;
  }

  // The median is the highest of the lowest ten, which are some of the square's and the rest from
  // those kept. Any other choice of ten has a highest value that is no lower.
  DEVICE Cells median_with(const Square& square) const {
    Cells median = kept[9];
    UNROLL for (int k = 0; k < 9; ++k) median = least(median, most(kept[8 - k], square.values[k]));
    return median;
  }
};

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

// Filters the voxels of one line along D, from d = 0 on.
struct Line {
  MediansOf27 medians;

  DEVICE Cells next(const Job&, i32 d, i32 first, const Window& window) {
    const bool is_27 = window.size[0] == 3 && window.size[1] == 3 && window.size[2] == 3;
    return is_27 ? medians.next(d, first, window) : median_by_halving(first, window);
  }
};

#else

struct Line {
  DEVICE Cells next(const Job& job, i32, i32 first, const Window& window) {
    const i32 middle = first + window.slice + window.row + 1;
    const Cells x = window.at(middle);
    const auto bend = [&](i32 step) { return (x - window.at(middle - step)) + (x - window.at(middle + step)); };
    return x + job.sigma[0] * (bend(window.slice) + bend(window.row) + bend(1));
  }
};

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

  Real x[DEPTH][RUN];
  for (i32 h = 0; h < box.height; ++h) {
    for (i32 w = 0; w < box.width; w += VECTOR) {
      Line line;
      for (i32 d = 0; d < box.depth; ++d) {
        const Cells found = line.next(job, d, d * window.slice + h * window.row + w, window);
        for (int k = 0; k < VECTOR; ++k) x[d][w + k] = from_cell(found[k]);
      }
    }
    for (i32 d = 0; d < box.depth; ++d) put_run(box, tally, x[d], box.width, box.d + d, box.h + h);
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
  Line line;
  ROLLED for (i32 d = 0; d < box.depth; ++d) {
    Real x[1] = {from_cell(line.next(job, d, d * window.slice + seat.row * window.row + seat.column, window))};
    put_values<false>(box, tally, x, 1, box.d + d, box.h + seat.row, box.w + seat.column);
  }
#endif
}

#include "common/entry.h"
