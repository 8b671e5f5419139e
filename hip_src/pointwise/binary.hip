// dst = first OPERATION second, element by element. A source is broadcast where its stride is 0.
//
// A job is rows, cut into units: packs on a GPU, and runs on the CPU. A row may span two axes, so
// that a few channels which lie last still fill a unit. Element e of a source's row then lies at
// (e % period) * inner + (e / period) * stride[0].
//
//   SRC, DST       element types, which differ only for a quotient
//   PACKED         elements in a GPU's pack; above 1, the rows of dst are dense and no shorter
//   RAGGED         whether those rows may begin or end inside an aligned pack
//   PERIOD         the period if that is below PACKED, or 1; otherwise 0
//   FIRST, SECOND  how a GPU loads each source
#include "common/launch.h"
#include "common/strided_walk.h"
#include "pointwise/binary_operations.h"

struct Shared {
  u32 operation;
};

struct Source {
  i64 start;
  i64 inner, stride[4];
  i64 low, high;  // the offsets between which the whole words around a pack lie inside the source
};

struct Job {
  i64 first_block;
  Source source[2];
  i64 dst, dst_stride[4];
  Walk units;
  // Parts read the same values of a source. Blocks take them in turn, so all but one hit the cache.
  i64 part_units;
  u64 by_parts, by_period;
  u32 parts, period;
  u32 width;  // elements in a row
  u32 block_units;
};

enum { RESULT = 2 };  // the buffer that follows the sources

struct Range {
  Index begin, end;
};

DEVICE Range units_of(const Job& job, u32 block) {
  const Index first = (Index)peel(block, job.parts, job.by_parts) * (Index)job.part_units;
  return {first + (Index)block * job.block_units, first + (Index)job.part_units};
}

#if RPP3D_CPU
constexpr u32 RUN = 512;  // _CPU_RUN in binary.py

DEVICE void load_run(SRC (&x)[RUN], Address row, const Job& job, const Source& source, u32 first, i64 count) {
  const i64 inner = source.inner, step = source.stride[0], period = job.period;
  if (step == period * (i64)sizeof(SRC) && (period == 1 || inner == sizeof(SRC))) {
    for (i64 e = 0; e < count; ++e) x[e] = load<SRC>(row + (first + e) * sizeof(SRC));
  } else if (period == 1 && !step) {
    const SRC value = load<SRC>(row);
    for (i64 e = 0; e < count; ++e) x[e] = value;
  } else {
    i64 phase = peel(first, job.period, job.by_period);
    row += first * step;
    i64 done = 0;
    for (const i64 distinct = step ? count : least(count, period); done < distinct; ++done) {
      x[done] = load<SRC>(row + phase * inner);
      if (++phase == period) phase = 0, row += step;
    }
    for (; done < count; done *= 2) COPY_BYTES(x + done, x, least(done, count - done) * sizeof(SRC));
  }
}

template <int NUMBER> DEVICE void combine_all(Operation<NUMBER> operation, const SRC (&x)[2][RUN], DST (&y)[RUN], i64 count) {
  for (i64 e = 0; e < count; ++e) y[e] = combine(operation, x[0][e], x[1][e]);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Range range = units_of(job, block);
  const i64 step = job.dst_stride[0];
  for (Index unit = range.begin; unit < least<Index>(range.begin + job.block_units, range.end); ++unit) {
    Position row = position_in(job.units, unit);
    const u32 first = row.at[0] * RUN;
    const i64 count = least(RUN, job.width - first);
    row.at[0] = 0;
    SRC x[2][RUN];
    DST y[RUN];
    ROLLED for (int s = 0; s < 2; ++s) {
      const Source& source = job.source[s];
      load_run(x[s], launch.buffer[s] + source.start + offset_of(row, source.stride), job, source, first, count);
    }
    dispatch(shared.operation, x, y, count);
    const Address dst = launch.buffer[RESULT] + job.dst + offset_of(row, job.dst_stride) + first * step;
    if (step == sizeof(DST)) for (i64 e = 0; e < count; ++e) store(dst + e * sizeof(DST), y[e]);
    else for (i64 e = 0; e < count; ++e) store(dst + e * step, y[e]);
  }
}
#else
#include "pointwise/binary_gpu.h"
#endif
#include "common/entry.h"
