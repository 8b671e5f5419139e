// The tiled copy on a GPU. Threads run flat over the box, once in each order.
#pragma once
#include "common/latency.h"
#include "common/offsets.h"

typedef Bits<sizeof(FROM)>::type Element;
typedef Bits<READ * sizeof(FROM)>::type Loaded;
typedef Bits<WRITE * sizeof(TO)>::type Stored;

// The buffer is filled in words at most, so that skipping one moves a row to the next bank.
constexpr u32 WORD = sizeof(FROM) > 4 ? sizeof(FROM) : 4;
constexpr u32 PIECE = sizeof(Loaded) < WORD ? sizeof(Loaded) : WORD;
constexpr int IN_FLIGHT = sizeof(Loaded) == 16 ? 4 : 8;

// Threads that fill the buffer from whole packs lie four words apart, and so meet in a quarter of the
// banks unless it also skips a word after every 128 bytes. Long rows then skip two more, since the
// threads that read them back span two columns. NVIDIA's speed has only been measured without this.
constexpr bool SKIPS_TWICE = AMD_SOURCE && sizeof(Loaded) == 16;
constexpr u32 SKIPPED_WORDS = TILE_BYTES / 128 + (SKIPS_TWICE ? TILE_BYTES / 512 : 0);

DEVICE u32 skewed(const Shared& shared, u32 cell) {
  if (!SKIPS_TWICE) return cell + (cell >> shared.skew) * WORD;
  const u32 more = shared.skew < 9 ? 0 : shared.skew == 9 || WORD > 4 ? 1 : 2;
  return cell + ((cell >> (more ? 7 : shared.skew)) + (cell >> shared.skew) * more) * WORD;
}

// How many steps along each axis lie before an element, counting those of the outer axes too.
struct Steps {
  u32 along[DEPTH];
};

DEVICE Steps steps_to(const Walk& walk, u32 element) {
  Steps steps = {{element}};
  UNROLL for (int k = 1; k < DEPTH; ++k) steps.along[k] = (u32)((u64)(2 * element) * walk.by_inner[k] >> 32);
  return steps;
}

// Each step also takes back the row that it ends, which spares computing the remainders.
template <class T, class Stride> DEVICE T offset_of(const Walk& walk, const Steps& steps, const Stride (&stride)[4]) {
  T offset = steps.along[0] * (T)stride[0];
  UNROLL for (int k = 1; k < DEPTH; ++k) offset += steps.along[k] * ((T)stride[k] - walk.size[k - 1] * (T)stride[k - 1]);
  return offset;
}

DEVICE Loaded read_from(Address address) {
  if (!BYTEWISE) return load<Loaded>(address);
  u8 bytes[sizeof(Loaded)];
  UNROLL for (u32 b = 0; b < sizeof bytes; ++b) bytes[b] = load<u8>(address + b);
  return bit_cast<Loaded>(bytes);
}

DEVICE void write_to(Address address, const Stored& value) {
  if (!BYTEWISE) return store(address, value);
  u8 bytes[sizeof(Stored)];
  COPY_BYTES(bytes, &value, sizeof bytes);
  UNROLL for (u32 b = 0; b < sizeof bytes; ++b) store(address + b, bytes[b]);
}

DEVICE void read_box(const Shared& shared, const Box& box, u8* buffer) {
  const Walk& walk = shared.read;
  const u32 step = blockDim.x * READ;
  ROLLED for (u32 first = threadIdx.x * READ; first < shared.reads; first += IN_FLIGHT * step) {
    Loaded loaded[IN_FLIGHT];
    // All loads are issued before the first is used. A thread past the end repeats the last load.
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      Steps steps = steps_to(walk, least(first + k * step, shared.reads - READ));
      loaded[k] = read_from(box.src + (Offset)offset_of<Index>(walk, steps, walk.stride));
    }
    finish_loads(loaded);
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      Bits<PIECE>::type pieces[sizeof(Loaded) / PIECE];
      COPY_BYTES(pieces, &loaded[k], sizeof pieces);
      auto* to = (Bits<PIECE>::type*)(buffer + skewed(shared, (first + k * step) * (u32)sizeof(FROM)));
      UNROLL for (u32 p = 0; p < sizeof(Loaded) / PIECE; ++p)
        if (k == 0 || first + k * step < shared.reads) to[p] = pieces[p];
    }
  }
}

// One access may run on from a short innermost axis into the next, but no further.
DEVICE void write_box(const Shared& shared, const Box& box, const u8* buffer) {
  const Walk& walk = shared.write;
  const u32 next_row = box.cell[1] - (walk.size[0] - 1) * box.cell[0];
  _Pragma("unroll 2") for (u32 element = threadIdx.x * WRITE; element < shared.writes; element += blockDim.x * WRITE) {
    Steps steps = steps_to(walk, element);
    u32 cell = box.first_cell + offset_of<u32>(walk, steps, box.cell);
    u32 lane = element - steps.along[1] * walk.size[0];
    TO values[WRITE];
    UNROLL for (int v = 0; v < WRITE; ++v) {
      Element bits = 0;
      if (!SPARE || lane < shared.lanes) bits = *(const Element*)(buffer + skewed(shared, cell));
      values[v] = convert<TO>(bit_cast<FROM>(bits));
      bool ends = ++lane == walk.size[0] && RUNS_ON;
      cell += ends ? next_row : box.cell[0];
      lane = ends ? 0 : lane;
    }
    write_to(box.dst + (Offset)offset_of<Index>(walk, steps, walk.stride), bit_cast<Stored>(values));
  }
}

DEVICE void run(const Launch& given_launch, const Shared& given_shared, const Job& given_job, u32 block) {
  __shared__ u64 buffer[(TILE_BYTES + SKIPPED_WORDS * WORD) / 8];
  Held<Launch> launch = given_launch;
  Held<Shared> shared = given_shared;
  Held<Job> job = given_job;
  read_arguments(launch.buffer[0], launch.buffer[1], shared.by_tiles, shared.size, shared.extent, shared.tile, shared.tiles, shared.src_stride, shared.dst_stride);
  const Box box = box_at(launch, shared, job, block);
  read_box(shared, box, (u8*)buffer);
  __syncthreads();
  write_box(shared, box, (const u8*)buffer);
}
