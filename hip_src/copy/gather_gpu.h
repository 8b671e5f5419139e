// The gather on a GPU. Threads run flat over dst, each storing aligned packs, so writes coalesce
// whatever the width. All raggedness is on the side of the loads, where the cache absorbs it.
#pragma once
#include "copy/gather_packs.h"

DEVICE bool runs_backwards(const Job& job) { return (job.mirror >> 3 & 1) != (job.src_stride[3] < 0); }

#if MODE == ALIGNED

DEVICE void run_sample(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst;
  const bool backwards = runs_backwards(job);
  const Index total = (Index)job.rows * (Index)job.pitch;
  const Index first = (Index)block * PACKS * blockDim.x + threadIdx.x;
  Pack packs[PACKS];
  Offset targets[PACKS];
  // All loads are issued before the first is used. A thread past the end repeats the last load.
  UNROLL for (int k = 0; k < PACKS; ++k) {
    Index index = least<Index>(first + k * blockDim.x, total - 1);
    u32 column = peel(index, (u32)job.pitch, job.by_pitch);
    Row row = row_at(job, index);
    Offset source = segment_at(shared, job, src_row(shared, job, row), column * (16 / UNIT)).offset;
    packs[k] = load<Pack>(src + (backwards ? source + UNIT - 16 : source));
    targets[k] = dst_row(job, row) + 16 * (Offset)column;
  }
  UNROLL for (int k = 0; k < PACKS; ++k) {
    Pack pack = packs[k];
    if (backwards) reverse_units<16 / UNIT>(packs[k].word, pack.word);
    if (first + k * blockDim.x < total) store(dst + targets[k], pack);
  }
}

#elif MODE == SCATTER

DEVICE void run_sample(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst;
  for (int k = 0; k < PACKS; ++k) {
    Index index = ((Index)block * PACKS + k) * blockDim.x + threadIdx.x;
    u32 unit = peel(index, (u32)job.pitch, job.by_pitch);
    if (index >= (Index)job.rows) return;
    Row row = row_at(job, index);
    Segment segment = segment_at(shared, job, src_row(shared, job, row), unit);
    Address target = dst + dst_row(job, row) + unit * job.dst_stride[3];
    UNROLL for (int b = 0; b < UNIT; b += GRAIN) {
      u64 fill = fill_from(shared, b), pair[2] = {fill, fill};
      Grain grain;
      COPY_BYTES(&grain, pair, GRAIN);
      if (!segment.filled) grain = load<Grain>(src + segment.offset + b);
      store(target + b, grain);
    }
  }
}

#else

// Finding a row costs more than moving a pack, so a block finds each of its rows once.
struct BlockRows {
  Offset src[MAX_BLOCK_ROWS];
  Offset dst[MODE == ROWS ? MAX_BLOCK_ROWS : 1];
};

// Positions count `pitch` to a row, from the start of the block's first row.
struct Block {
  Address src, dst;
  Offset row_bytes;
  Offset position;  // of the block's first pack
  u32 rows;
};

DEVICE Block find_rows(const Launch& launch, const Shared& shared, const Job& job, u32 index, BlockRows& table) {
  constexpr int PACK = MODE == ROWS ? 1 : 16;
  Block block = {launch.buffer[0] + job.src, launch.buffer[1] + job.dst, (Offset)job.size[3] * UNIT};
  Offset begin = (Offset)((Index)index * job.block_packs * PACK) - (MODE == ROWS ? 0 : (Offset)(block.dst & 15));
  Index first = divide((Index)most<Offset>(begin, 0), (Index)job.pitch, job.by_pitch);
  Index last = divide((Index)(begin + (Offset)job.block_packs * PACK - 1), (Index)job.pitch, job.by_pitch);
  block.position = begin - (Offset)(first * (Index)job.pitch);
  block.rows = (u32)(least<Index>(last + 1, job.rows) - least<Index>(first, job.rows));
  if (MODE != ROWS) block.dst += first * (Index)job.pitch;
  for (u32 r = threadIdx.x; r < block.rows; r += blockDim.x) {
    Row row = row_at(job, first + r);
    table.src[r] = src_row(shared, job, row);
    if (MODE == RAGGED) table.src[r] += src_offset(job, 3, job.shift[3]);
    if (MODE == ROWS) table.dst[r] = dst_row(job, row);
  }
  __syncthreads();
  return block;
}

#if MODE == RAGGED

// For the few packs at the ends of dst, or whose windows would leave src.
DEVICE void move_grains(const Block& block, const BlockRows& table, Offset position, u32 row, bool backwards) {
  Offset column = position - (Offset)row * block.row_bytes;
  ROLLED for (int b = 0; b < 16; b += GRAIN, column += GRAIN) {
    if (column == block.row_bytes) column = 0, ++row;
    if (column < 0 || row >= block.rows) continue;
    Offset phase = (Index)column % UNIT, along = backwards ? 2 * phase - column : column;
    store(block.dst + position + b, load<Grain>(block.src + (table.src[row] + along)));
  }
}

// A pack holds the end of one row and perhaps the start of the next. The code is straight, so
// that the loads for both, and for two packs, are in flight together.
DEVICE void run_sample(const Launch& launch, const Shared& shared, const Job& job, u32 index) {
  __shared__ BlockRows table;
  const Block block = find_rows(launch, shared, job, index, table);
  const bool backwards = runs_backwards(job);
  const Offset end = least<Offset>(block.position + 16 * job.block_packs, block.rows * block.row_bytes);
  struct Move {
    Offset position, start[2];
    Window window[2];
    u32 row, phase, split;
    bool is_plain;
  } moves[2];
  for (int pair = 0; pair < PACKS; pair += 2) {
    UNROLL for (int k = 0; k < 2; ++k) {
      Move& move = moves[k];
      move.position = block.position + 16 * (Offset)((pair + k) * blockDim.x + threadIdx.x);
      move.row = (u32)divide((Index)most<Offset>(move.position, 0), (Index)block.row_bytes, job.by_pitch);
      move.is_plain = move.position >= 0 && move.position + 16 <= end;
      if (!move.is_plain) continue;
      Offset column = move.position - (Offset)move.row * block.row_bytes;
      move.phase = UNIT == GRAIN ? 0 : (u32)((Index)column % UNIT);
      move.split = (u32)least<Offset>(block.row_bytes - column, 16);
      Offset unit = column - (Offset)move.phase;
      Offset lead = window_start(backwards ? -unit : unit, move.phase, backwards);
      move.start[0] = move.start[1] = table.src[move.row] + lead;
      if (move.split < 16) move.start[1] = table.src[move.row + 1] + lead + (backwards ? block.row_bytes : -block.row_bytes);
      move.is_plain = window_is_inside(job, move.start[0]) && window_is_inside(job, move.start[1]);
      if (!move.is_plain) continue;
      move.window[0] = load_window(block.src + move.start[0]);
      move.window[1] = Window{};
      if (move.split < 16) move.window[1] = load_window(block.src + move.start[1]);
    }
    UNROLL for (int k = 0; k < 2; ++k) {
      const Move& move = moves[k];
      if (move.is_plain) {
        Pack pack = window_pack(move.window[0], block.src + move.start[0], move.phase, backwards);
        overwrite_from(move.split, window_pack(move.window[1], block.src + move.start[1], move.phase, backwards), pack);
        store(block.dst + move.position, pack);
      } else if (move.position < end) {
        move_grains(block, table, move.position, move.row, backwards);
      }
    }
  }
}

#elif MODE == MAPPED

// A wavefront nearly always meets a border, so branching there would make it take every path. Instead
// a block works out the source of each grain in a row once, and all packs are read the same way.
constexpr u32 GRAINS = 16 / GRAIN;

// Neighbouring threads look GRAINS entries apart, which this spreads over the banks.
DEVICE constexpr u32 slot(u32 grain) { return grain + grain / 32; }

DEVICE void run_sample(const Launch& launch, const Shared& shared, const Job& job, u32 index) {
  __shared__ BlockRows table;
  __shared__ Offset columns[slot(MAX_ROW_GRAINS + GRAINS) + 1];  // runs on into the next row
  const u32 grains = job.size[3] * (UNIT / GRAIN);
  // The last threads go first, since the first ones have the rows to find.
  ROLLED for (u32 g = blockDim.x - 1 - threadIdx.x; g < grains + GRAINS; g += blockDim.x) {
    u32 at = g < grains ? g : g - grains;
    Segment segment = segment_at(shared, job, 0, at / (UNIT / GRAIN));
    columns[slot(g)] = segment.filled ? FILLED : segment.offset + (Offset)(at % (UNIT / GRAIN) * GRAIN);
  }
  const Block block = find_rows(launch, shared, job, index, table);
  const i32 begin = (i32)block.position, row_bytes = grains * GRAIN;
  const i32 end = least<i32>(begin + 16 * job.block_packs, block.rows * row_bytes);
  const u64 fill = fill_from(shared, begin);  // rows are whole elements, so it suits every pack
  const Pack filled = {{(u32)fill, (u32)(fill >> 32), (u32)fill, (u32)(fill >> 32)}};
  const bool has_source = job.extent[0] && job.extent[1] && job.extent[2] && job.extent[3];
  if (AMD_SOURCE && !block.rows) return;
  const Address readable = AMD_SOURCE && !has_source ? block.dst : block.src;  // without a source, all is fill
  constexpr int TOGETHER = GRAIN < 4 ? 1 : 2;
  ROLLED for (int first = 0; first < PACKS; first += TOGETHER) {
    Grain parts[TOGETHER][GRAINS];
    i32 positions[TOGETHER];
    UNROLL for (int k = 0; k < TOGETHER; ++k) {
      const i32 position = positions[k] = begin + 16 * (i32)((first + k) * blockDim.x + threadIdx.x);
      const bool is_whole = position >= 0 && position + 16 <= end;
      u32 row = is_whole ? position : 0;
      const u32 grain = peel(row, row_bytes, job.by_pitch) / GRAIN, left = grains - grain;
      const Offset own = is_whole ? table.src[row] : FILLED, next = table.src[row + 1];
      COPY_BYTES(parts[k], &filled, 16);
      UNROLL for (u32 g = 0; g < GRAINS; ++g) {
        Offset source = g == 0 || g < left ? own : next, column = columns[slot(grain + g)];
        load_if(source != FILLED && column != FILLED, parts[k][g], readable, [&] { return source + column; });
      }
    }
    UNROLL for (int k = 0; k < TOGETHER; ++k)
      if (positions[k] >= 0 && positions[k] + 16 <= end) store(block.dst + positions[k], bit_cast<Pack>(parts[k]));
  }
  // The ends of dst may be parts of packs, which go a grain to a thread.
  const i32 last = end - (end - begin) % 16;
  if ((begin >= 0 && last == end) || threadIdx.x >= 2 * GRAINS) return;
  const bool is_head = threadIdx.x < GRAINS;
  const i32 position = (is_head ? begin : last) + (i32)(threadIdx.x % GRAINS * GRAIN);
  if ((is_head && begin >= 0) || position < 0 || position >= end) return;
  u32 row = position;
  const Offset column = columns[slot(peel(row, row_bytes, job.by_pitch) / GRAIN)];
  const u64 pair[2] = {fill_from(shared, position), fill_from(shared, position)};
  Grain grain;
  COPY_BYTES(&grain, pair, GRAIN);
  if (table.src[row] != FILLED && column != FILLED) grain = load<Grain>(block.src + (table.src[row] + column));
  store(block.dst + position, grain);
}

#else

// Puts a pack together from as many segments as it takes. `column` is the place of the pack's
// first byte in the row, and is negative if the row starts inside the pack.
DEVICE void move_pack(const Shared& shared, const Job& job, const Block& block, const BlockRows& table,
                      u32 row, Offset column, Address target) {
  const int first = column < 0 ? (int)-column : 0;
  int done = first;
  Pack pack = {};
  for (;;) {
    i32 unit = (i32)((Index)(column + done) / UNIT);
    i32 before = unit + 16 - (i32)((Index)(column + 16 * UNIT) / UNIT);  // units in the pack
    u32 phase = UNIT == GRAIN ? 0 : (u32)(column - (Offset)(unit - before) * UNIT);
    Segment segment = segment_at(shared, job, table.src[row], unit);
    int end = least(16, (before + least(segment.units, 16)) * UNIT - (int)phase);
    bool backwards = segment.step == -UNIT;
    Index origin = (Index)segment.offset - (Index)before * (Index)segment.step;
    Offset start = window_start(segment.offset + (backwards ? before : -before) * UNIT, phase, backwards);
    Pack piece;
    if (segment.filled) {
      u64 fill = fill_from(shared, (u32)column);
      piece = {{(u32)fill, (u32)(fill >> 32), (u32)fill, (u32)(fill >> 32)}};
    } else if ((backwards || segment.step == UNIT) && window_is_inside(job, start)) {
      piece = window_pack(load_window(block.src + start), block.src + start, phase, backwards);
    } else {
      piece = read_grains(block.src, origin, segment.step, phase, done, end);
    }
    overwrite_from(done, piece, pack);
    done = end;
    if (done == 16) break;
    if (column + done == block.row_bytes) {
      if (MODE == ROWS || ++row == block.rows) break;
      column -= block.row_bytes;
    }
  }
  if (done - first == 16) store(target, pack);
  else write_grains(target, first, done, pack);
}

DEVICE void run_sample(const Launch& launch, const Shared& shared, const Job& job, u32 index) {
  __shared__ BlockRows table;
  const Block block = find_rows(launch, shared, job, index, table);
  for (u32 pack = threadIdx.x; pack < job.block_packs; pack += blockDim.x) {
    Offset position = block.position + (Offset)pack * (MODE == ROWS ? 1 : 16);
    u32 row = (u32)divide((Index)most<Offset>(position, 0), (Index)job.pitch, job.by_pitch);
    if (row >= block.rows) return;
    Offset column = position - (Offset)row * (Offset)job.pitch;
    Address target = block.dst + position;
    if (MODE == ROWS) {
      Address origin = block.dst + table.dst[row];
      column = 16 * column - (Offset)(origin & 15);
      if (column >= block.row_bytes) continue;
      target = origin + column;
    }
    move_pack(shared, job, block, table, row, column, target);
  }
}

#endif
#endif

template <class... T> DEVICE void read_job(const Launch& launch, const Job& job, const T&... more) {
  read_arguments(launch.buffer[0], launch.buffer[1], (u32)blockDim.x, job.first_block, job.src, job.dst, job.src_stride, job.rows, job.pitch,
                 job.by_pitch, job.by_size2, job.by_size1, job.size, job.extent, job.shift, job.mirror, more...);
}

// A thread may move only two packs, so it cannot afford a wait for each field of its job.
DEVICE void read_ahead(const Launch& launch, const Shared& shared, const Job& job) {
  if constexpr (!INLINE_JOBS) return;  // the job is not among the arguments
  else if constexpr (MODE == ALIGNED || MODE == SCATTER) read_job(launch, job, job.dst_stride);
  else if constexpr (MODE == ROWS) read_job(launch, job, job.dst_stride, job.block_packs);
  else if constexpr (PADDED) read_job(launch, job, shared.border, job.block_packs);
  else read_job(launch, job, job.src_begin, job.src_end, job.block_packs);
}

// AMD's scalar unit reads only whole words. A byte would take a vector load, which all others wait for.
DEVICE u32 mirror_of(const Job& first, u32 sample) {
  const u8* bytes = (const u8*)(&first + 1);
  if (!AMD_SOURCE) return bytes[sample];
  u32 word;
  COPY_BYTES(&word, (const u32*)bytes + sample / 4, 4);
  return word >> 8 * (sample % 4) & 0xff;
}

// With ALIKE, one job stands for many samples, and a byte with each one's `mirror` follows it.
// Thousands of samples then fit in the arguments, where a table would cost more than they do.
DEVICE void run(const Launch& given_launch, const Shared& given_shared, const Job& first, u32 block) {
  Held<Launch> launch = given_launch;
  Held<Shared> shared = given_shared;
#if ALIKE
  u32 sample = block;
  block = peel(sample, shared.sample_blocks, shared.by_sample_blocks);
  Job job = first;
  job.src += sample * shared.src_step;
  job.dst += sample * shared.dst_step;
  job.mirror = mirror_of(first, sample);
#else
  Held<Job> job = first;
#endif
  read_ahead(launch, shared, job);
  run_sample(launch, shared, job, block);
}
