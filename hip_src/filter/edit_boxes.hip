// Changes boxes of dense planes in place. A job is one block, and takes its boxes one after another,
// so they may overlap. The boxes lie in buffer 1, and buffer 2 has room for each job's largest.
//
//   REAL  the type of the planes
#include "common/launch.h"
#include "common/random.h"
#include "common/threads.h"

typedef REAL Real;

// FILL     sets all voxels to `value`.
// FLATTEN  scales their distances from their mean by `value`, and adds `lift`.
// SHUFFLE  puts them in a random order.
// TEAR     moves the voxels on the two sides of a plane apart, and fills the gap with `value`.
enum Edit { FILL, FLATTEN, SHUFFLE, TEAR };

struct Shared {
  i32 unused;  // an empty struct would have a size that Python does not know
};

struct Job {
  i64 first_block;
  i64 plane, spare, boxes;  // offsets in the three buffers
  i64 stride[2];            // of D and H, in elements
  i64 count;
};

struct Box {
  u64 by_width, by_height;
  f64 value, lift;
  u32 key[2];
  i32 start[3], size[3];
  i32 edit, shift[3];  // a tear's: how far the voxels on its upper side move
  f32 normal[3], offset;  // a voxel lies normal . index - offset from its middle, in half widths of the gap
};

struct Cell {
  i32 at[3];
};

DEVICE Cell cell_of(const Box& box, u32 number) {
  const i32 w = peel(number, box.size[2], box.by_width), h = peel(number, box.size[1], box.by_height);
  return {{(i32)number, h, w}};
}

// A random bijection of the numbers below `count`: a Feistel network, repeated until it lands there.
DEVICE u32 shuffled(const Box& box, u32 number, u32 count) {
  u32 bits = 2;
  while ((u64)1 << 2 * bits < count) ++bits;
  do {
    u32 low = number & ((1u << bits) - 1), high = number >> bits;
    ROLLED for (u32 round = 0; round < (bits < 4 ? 16 : 6); ++round) {  // short halves mix slowly
      const u32 mixed = high ^ hash(Key{box.key[0], box.key[1]}, low << 4 | round) >> (32 - bits);
      high = low, low = mixed;
    }
    number = high << bits | low;
  } while (number >= count);
  return number;
}

// The number of the voxel that a torn one shows, or -1 for none.
DEVICE i32 torn(const Box& box, const Cell& cell) {
  const f32 side = box.normal[0] * cell.at[0] + box.normal[1] * cell.at[1] + box.normal[2] * cell.at[2] - box.offset;
  bool shows = absolute(side) > 1;
  u32 number = 0;
  UNROLL for (int a = 0; a < 3; ++a) {
    const i32 from = cell.at[a] - (side > 0 ? box.shift[a] : -box.shift[a]);
    shows &= (u32)from < (u32)box.size[a], number = number * box.size[a] + from;
  }
  return shows ? (i32)number : -1;
}

DEVICE f64 sum_over_block(f64 own) {
  BLOCK_SHARED f64 sums[MAX_THREADS];
  sums[THREAD] = own;
  for (u32 half = THREADS / 2; half; half /= 2) {
    barrier();
    if (THREAD < half) sums[THREAD] += sums[THREAD + half];
  }
  barrier();
  return sums[0];
}

// Calls visit(number, value) for this thread's share of a box.
template <class Where, class Visit> DEVICE void each_value(u32 count, const Where& address_of, const Visit& visit) {
  constexpr int IN_FLIGHT = 8;
  for (u32 first = THREAD; first < count; first += IN_FLIGHT * THREADS) {
    Real x[IN_FLIGHT];
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) x[k] = load<Real>(address_of(first + k * THREADS < count ? first + k * THREADS : first));
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) if (first + k * THREADS < count) visit(first + k * THREADS, x[k]);
  }
}

DEVICE void edit_box(const Launch& launch, const Job& job, const Box& box) {
  const u32 count = box.size[0] * box.size[1] * box.size[2];
  const Address corner = launch.buffer[0] + job.plane + sizeof(Real) * (box.start[0] * job.stride[0] + box.start[1] * job.stride[1] + box.start[2]);
  const auto address_of = [&](u32 number) {
    const Cell cell = cell_of(box, number);
    return corner + sizeof(Real) * (cell.at[0] * job.stride[0] + cell.at[1] * job.stride[1] + cell.at[2]);
  };
  const auto spare_at = [&](u32 number) { return launch.buffer[2] + job.spare + sizeof(Real) * (u64)number; };
  Real fill = box.value;
  if (box.edit == FLATTEN) {
    f64 sum = 0;
    each_value(count, address_of, [&](u32, Real x) { sum += x; });
    const Real mean = sum_over_block(sum) / most(count, 1u), scale = box.value;
    fill = mean + box.lift;
    if (scale != 0) return each_value(count, address_of, [&](u32 number, Real x) { store(address_of(number), fill + (x - mean) * scale); });
  } else if (box.edit != FILL) {
    each_value(count, address_of, [&](u32 number, Real x) { store(spare_at(number), x); });
    barrier();
  }
  for (u32 number = THREAD; number < count; number += THREADS) {
    const i32 from = box.edit == SHUFFLE ? (i32)shuffled(box, number, count) : box.edit == TEAR ? torn(box, cell_of(box, number)) : -1;
    store(address_of(number), from < 0 ? fill : load<Real>(spare_at(from)));
  }
}

DEVICE void run(const Launch& launch, const Shared&, const Job& job, u32) {
  for (i64 k = 0; k < job.count; ++k) {
    struct { u64 word[sizeof(Box) / 8]; } raw;
    UNROLL for (u32 w = 0; w < sizeof raw / 8; ++w) raw.word[w] = load<u64>(launch.buffer[1] + job.boxes + k * sizeof raw + 8 * w);
    edit_box(launch, job, bit_cast<Box>(raw));
    barrier();
  }
}

#include "common/entry.h"
