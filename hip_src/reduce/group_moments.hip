// The mean of each group, and the factor that gives it the wanted standard deviation.
//
// Sums are float64 and of the distances from a pivot, the group's first element or its given mean,
// so a large offset costs no accuracy. They are added in a fixed order. A block sums one part of
// each of `width` groups; if groups have several parts, a second launch merges those.
//
//   SRC      the element type
//   MERGING  whether the terms are the sums of parts, not elements
#include "reduce/groups.h"

struct Shared {
  u32 width;   // groups in a block
  u32 depth;   // GPU threads for each of them, a power of two
  u32 across;  // whether neighbours in memory belong to different groups
  u32 span;    // terms in a part
  u32 finishing, mean_given, std_given;
};

struct Job {
  i64 first_block;
  i64 src;
  f64 scale;
  i64 sums, scalings, given;  // the job's first entry in each
  i64 elements;               // in a group
  Walk groups, terms;
  i64 group_stride[4], term_stride[4];
  u64 by_tiles;
  u32 tiles, parts;  // the job's blocks: tiles of groups, for each part
};

struct alignas(16) Sums {
  f64 plain, squares;
};

enum { SOURCE, SUMS, SCALINGS, GIVEN };  // the buffers

struct Group {
  Address start;  // of its terms
  f64 pivot;
};

DEVICE Group group_at(const Launch& launch, const Shared& shared, const Job& job, Index index) {
  Address first = launch.buffer[SOURCE] + job.src + offset_of(position_in(job.groups, index), job.group_stride);
  f64 pivot = shared.mean_given ? load<Scaling>(launch.buffer[GIVEN] + (job.given + index) * sizeof(Scaling)).mean
                                : convert<f64>(load<SRC>(first));
  if (!MERGING) return {first, pivot};
  return {launch.buffer[SUMS] + (job.sums + index * job.terms.count) * sizeof(Sums), pivot};
}

#if MERGING
typedef Sums Term;
DEVICE void add(f64& plain, f64& squares, Term term, f64) { plain += term.plain, squares += term.squares; }
#else
typedef SRC Term;
DEVICE void add(f64& plain, f64& squares, Term term, f64 pivot) {
  f64 distance = convert<f64>(term) - pivot;
  plain += distance, squares += distance * distance;
}
#endif

DEVICE void put(const Launch& launch, const Shared& shared, const Job& job, Index group, u32 part, f64 pivot, Sums sums) {
  if (!shared.finishing) {
    store(launch.buffer[SUMS] + (job.sums + (u64)group * job.parts + part) * sizeof(Sums), sums);
    return;
  }
  f64 drift = shared.mean_given ? 0 : sums.plain / job.elements;
  f64 variance = sums.squares / job.elements - drift * drift;
  f64 factor = shared.std_given ? load<Scaling>(launch.buffer[GIVEN] + (job.given + group) * sizeof(Scaling)).factor
               : variance <= 0  ? 0
                                : job.scale / square_root(variance);
  store(launch.buffer[SCALINGS] + (job.scalings + group) * sizeof(Scaling), Scaling{pivot + drift, factor});
}

#if RPP3D_CPU
constexpr u32 MAX_WIDTH = 256, LANES = 16;

// Terms of one group. Separate sums for LANES neighbours let the loop vectorise.
DEVICE void add_along(f64& plain, f64& squares, Address from, i64 step, i64 count, f64 pivot) {
  i64 i = 0;
  if (step == sizeof(Term) && count >= LANES) {
    f64 plains[LANES] = {}, squared[LANES] = {};
    for (; i + LANES <= count; i += LANES)
      for (u32 k = 0; k < LANES; ++k) add(plains[k], squared[k], load<Term>(from + (i + k) * sizeof(Term)), pivot);
    for (u32 k = 0; k < LANES; ++k) plain += plains[k], squares += squared[k];
  }
  for (; i < count; ++i) add(plain, squares, load<Term>(from + i * step), pivot);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  u32 part = block / job.tiles;
  i64 first = (i64)(block % job.tiles) * shared.width, width = least<i64>(shared.width, job.groups.count - first);
  Address start[MAX_WIDTH];
  f64 pivot[MAX_WIDTH], plain[MAX_WIDTH], squares[MAX_WIDTH];
  bool adjacent = shared.across && width >= 8;
  for (i64 g = 0; g < width; ++g) {
    Group group = group_at(launch, shared, job, first + g);
    start[g] = group.start, pivot[g] = group.pivot, plain[g] = squares[g] = 0;
    adjacent &= start[g] == start[0] + g * sizeof(Term);
  }
  i64 term = (i64)part * shared.span, end = least<i64>(term + shared.span, job.terms.count), step = job.term_stride[0];
  while (term < end) {
    Position position = position_in(job.terms, term);
    i64 offset = offset_of(position, job.term_stride), count = least<i64>(job.terms.size[0] - position.at[0], end - term);
    if (shared.across) count = least<i64>(count, 64);  // the next group finds these lines in the cache
    if (adjacent) {
      for (i64 i = 0; i < count; ++i) {
        Address row = start[0] + offset + i * step;
        for (i64 g = 0; g < width; ++g) add(plain[g], squares[g], load<Term>(row + g * sizeof(Term)), pivot[g]);
      }
    } else {
      for (i64 g = 0; g < width; ++g) {
        Sums sums = {plain[g], squares[g]};
        add_along(sums.plain, sums.squares, start[g] + offset, step, count, pivot[g]);
        plain[g] = sums.plain, squares[g] = sums.squares;
      }
    }
    term += count;
  }
  for (i64 g = 0; g < width; ++g) put(launch, shared, job, first + g, part, pivot[g], {plain[g], squares[g]});
}
#else
constexpr u32 LOADS = 4;  // in flight for each thread

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  __shared__ Sums partial[MAX_THREADS];
  u32 part = block, tile = peel(part, job.tiles, job.by_tiles), thread = threadIdx.x;
  // Neighbouring threads read neighbouring elements, be those of one group or of several.
  u32 lane = shared.across ? thread / shared.width : thread % shared.depth;
  u32 lane_step = shared.across ? shared.width : 1;
  Index index = (Index)tile * shared.width + (shared.across ? thread % shared.width : thread / shared.depth);
  bool active = index < (Index)job.groups.count;
  Group group = {};
  Sums sums = {};
  if (active) {
    group = group_at(launch, shared, job, index);
    Index begin = (Index)part * shared.span, end = least<Index>(begin + shared.span, job.terms.count);
    for (Index term = begin + lane; term < end; term += LOADS * shared.depth) {
      Term terms[LOADS];
      UNROLL for (u32 k = 0; k < LOADS; ++k) {
        Position position = position_in(job.terms, least<Index>(term + k * shared.depth, end - 1));
        terms[k] = load<Term>(group.start + offset_of(position, job.term_stride));
      }
      UNROLL for (u32 k = 0; k < LOADS; ++k)
        if (term + k * shared.depth < end) add(sums.plain, sums.squares, terms[k], group.pivot);
    }
  }
  for (u32 half = shared.depth / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) partial[thread] = sums;
    __syncthreads();
    if (lane < half) {
      Sums other = partial[thread + half * lane_step];
      sums.plain += other.plain, sums.squares += other.squares;
    }
  }
  if (active && lane == 0) put(launch, shared, job, index, part, group.pivot, sums);
}
#endif
#include "common/entry.h"
