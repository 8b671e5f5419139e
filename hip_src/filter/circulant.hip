// Applies a circulant matrix along one axis of dense planes: result i of a line of n voxels is the sum
// of tap[(i - k) mod n] times voxel k. It is a matrix product, so a block makes a tile of results
// from tiles of the input. The taps lie in buffer 2.
//
//   REAL   the type of the planes, the taps and the arithmetic
//   LINES  in a tile, each with ALONG results
#include "common/border.h"
#include "common/latency.h"
#include "common/launch.h"
#include "common/threads.h"

typedef REAL Real;
constexpr int ALONG = 64, ROWS = 8;  // results of a line in a tile, and of those the ones made together

struct Shared {
  u32 adds;  // whether results are added to what is there
};

struct Job {
  i64 first_block;
  i64 src, dst, taps;
  i64 lines, step;  // the step between the voxels of a line, in elements
  u64 by_step, by_tiles;
  i32 size, tiles;  // along a line
};

// An odd pitch spreads both a row and a column over all of a GPU's banks.
constexpr int PITCH = LINES + (RPP3D_CPU ? 8 : 1);

#if !RPP3D_CPU
// Calls visit(index along the line, line, number of the call) for this thread's share of a tile.
// Threads follow each other as their voxels do in memory.
template <class Visit> DEVICE void each_cell(const Job& job, const Visit& visit) {
  const bool is_row = job.step == 1;
  const i32 i = is_row ? THREAD % ALONG : THREAD / LINES, line = is_row ? THREAD / ALONG : THREAD % LINES;
  UNROLL for (int k = 0; k < ALONG * LINES / MAX_THREADS; ++k)
    visit(is_row ? i : i + k * (MAX_THREADS / LINES), is_row ? line + k * (MAX_THREADS / ALONG) : line, k);
}
#endif

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  alignas(16) BLOCK_SHARED Real taps[2 * ALONG];  // by the distance from a voxel of the tile to a result, plus ALONG
  BLOCK_SHARED Real tile[ALONG][PITCH];
  BLOCK_SHARED i64 starts[LINES];  // in bytes
  const i32 first = peel(block, job.tiles, job.by_tiles) * ALONG, results = least(ALONG, job.size - first);
  const i32 lines = (i32)most<i64>(least<i64>(LINES, job.lines - (i64)block * LINES), 0);
  if (!lines) return;  // a job has the blocks that any of its axes could need
  const i64 step = job.step * sizeof(Real);
  for (i32 k = THREAD; k < LINES; k += THREADS) {
    const u64 line = (u64)block * LINES + least(k, lines - 1), outer = divide(line, (u64)job.step, job.by_step);
    starts[k] = (line + outer * (job.size - 1) * job.step) * sizeof(Real);
  }
  const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst + first * step;
  const auto load_taps = [&](i32 begin) {
    for (i32 k = THREAD; k < 2 * ALONG; k += THREADS) taps[k] = load<Real>(launch.buffer[2] + job.taps + sizeof(Real) * modulo(first - begin + k - ALONG, job.size));
  };

#if RPP3D_CPU
  constexpr int VECTOR = 32 / sizeof(Real);
  typedef Real Vector __attribute__((vector_size(32)));
  Vector sums[ALONG][LINES / VECTOR] = {};
  // Calls visit(index along the line, line, its offset), with a loop that vectorises where it can.
  const auto each_cell = [&](i32 count, const auto& visit) {
    const i64 item = sizeof(Real), start = starts[0];
    if (starts[LINES - 1] - start == (LINES - 1) * item && lines == LINES) {
      for (i64 i = 0; i < count; ++i) for (i64 line = 0; line < LINES; ++line) visit(i, line, start + i * step + line * item);
    } else {
      for (i64 line = 0; line < lines; ++line) for (i64 i = 0, own = starts[line]; i < count; ++i) visit(i, line, own + i * step);
    }
  };
  if (lines < LINES) for (auto& row : tile) for (Real& x : row) x = 0;
  for (i32 begin = 0; begin < job.size; begin += ALONG) {
    const i32 count = least(ALONG, job.size - begin);
    const Address from = src + begin * step;
    load_taps(begin);
    each_cell(count, [&](i64 i, i64 line, i64 offset) { tile[i][line] = load<Real>(from + offset); });
    for (i32 row = 0; row < results; row += ROWS)
      for (i32 column = 0; column * VECTOR < lines; ++column) {
        Vector sum[ROWS], x;
        UNROLL for (int r = 0; r < ROWS; ++r) sum[r] = sums[row + r][column];
        for (i32 k = 0; k < count; ++k) {
          COPY_BYTES(&x, &tile[k][column * VECTOR], sizeof x);
          UNROLL for (int r = 0; r < ROWS; ++r) sum[r] += x * taps[ALONG + row + r - k];
        }
        UNROLL for (int r = 0; r < ROWS; ++r) sums[row + r][column] = sum[r];
      }
  }
  const auto sum_at = [&](i64 i, i64 line) { return ((const Real*)sums[i])[line]; };
  if (shared.adds) each_cell(results, [&](i64 i, i64 line, i64 offset) { store(dst + offset, load<Real>(dst + offset) + sum_at(i, line)); });
  else each_cell(results, [&](i64 i, i64 line, i64 offset) { store(dst + offset, sum_at(i, line)); });
#else
  // A thread makes ROWS results in each of a few lines. Its taps for ROWS voxels are one short run.
  constexpr int ACROSS = MAX_THREADS * ROWS / ALONG, OWN = LINES / ACROSS, CELLS = ALONG * LINES / MAX_THREADS;
  const i32 row = THREAD / ACROSS * ROWS, column = THREAD % ACROSS;
  Real sum[ROWS][OWN] = {}, held[CELLS];
  ROLLED for (i32 begin = 0; begin < job.size; begin += ALONG) {
    const i32 count = least(ALONG, job.size - begin);
    barrier();
    each_cell(job, [&](i32 i, i32 line, int k) {
      if (AMD_SOURCE) load_if(i < count, held[k] = 0, src + starts[line], [&] { return (begin + i) * step; });
      else held[k] = i < count ? load<Real>(src + starts[line] + (begin + i) * step) : 0;
    });
    load_taps(begin);
    each_cell(job, [&](i32 i, i32 line, int k) { tile[i][line] = held[k]; });
    barrier();
    ROLLED for (i32 k = 0; k < count && row < results; k += ROWS) {
      struct alignas(16) Run { Real at[2 * ROWS]; };
      const Run near = *(const Run*)(taps + ALONG + row - k - ROWS);
      UNROLL for (int j = 0; j < ROWS; ++j)
        UNROLL for (int c = 0; c < OWN; ++c) {
          const Real x = tile[k + j][column + c * ACROSS];
          UNROLL for (int r = 0; r < ROWS; ++r) sum[r][c] += x * near.at[ROWS + r - j];
        }
    }
  }
  barrier();
  UNROLL for (int r = 0; r < ROWS; ++r) UNROLL for (int c = 0; c < OWN; ++c) tile[row + r][column + c * ACROSS] = sum[r][c];
  barrier();
  each_cell(job, [&](i32 i, i32 line, int k) { held[k] = shared.adds && i < results && line < lines ? load<Real>(dst + starts[line] + i * step) : 0; });
  each_cell(job, [&](i32 i, i32 line, int k) {
    if (i < results && line < lines) store(dst + starts[line] + i * step, held[k] + tile[i][line]);
  });
#endif
}

#include "common/entry.h"
