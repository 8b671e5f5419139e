// The tiled copy on the CPU. Rows that lie a power of two apart would evict each other from the
// cache if they were read in place, so the box goes through a buffer here too.
#pragma once

constexpr i64 IN = sizeof(FROM), OUT = sizeof(TO);
typedef Bits<IN>::type Element;
typedef Element Vector __attribute__((vector_size(16)));
constexpr int SIDE = 16 / IN;

// Rows of a box are too short for the processor to see them coming.
constexpr i64 ROWS_AHEAD = 4;
DEVICE void prefetch(Address at, i64 bytes) {
  for (i64 b = 0; b < bytes + 63; b += 64) __builtin_prefetch((const void*)(at + b));
}

DEVICE void read_vector(u8* cell, Address from) {
  Vector vector = load<Vector>(from);
  COPY_BYTES(cell, &vector, 16);
}

DEVICE void read_box(const Walk& walk, Address src, u8* buffer) {
  bool joined = walk.stride[1] == walk.size[0] * walk.stride[0];
  const i64 length = joined ? walk.size[0] * walk.size[1] : walk.size[0], rows = joined ? 1 : walk.size[1];
  const i64 step = walk.stride[0], bytes = length * IN;
  for (i64 d = 0; d < walk.size[3]; ++d)
    for (i64 c = 0; c < walk.size[2]; ++c)
      for (i64 b = 0; b < rows; ++b, buffer += bytes) {
        Address from = src + d * walk.stride[3] + c * walk.stride[2] + b * walk.stride[1];
        if (step == IN && bytes >= 16) {
          if (b + ROWS_AHEAD < rows) prefetch(from + ROWS_AHEAD * walk.stride[1], bytes);
          for (i64 at = 0; at < bytes - 16; at += 16) read_vector(buffer + at, from + at);
          read_vector(buffer + bytes - 16, from + bytes - 16);
        } else {
          for (i64 a = 0; a < length; ++a) ((Element*)buffer)[a] = load<Element>(from + a * step);
        }
      }
}

DEVICE TO cell_at(const u8* cell) { return convert<TO>(bit_cast<FROM>(*(const Element*)cell)); }

// Inlined with constant steps, this vectorises.
DEVICE void write_row(Address to, i64 stride, const u8* from, i64 step, i64 length) {
  _Pragma("GCC ivdep") for (i64 a = 0; a < length; ++a) store(to + a * stride, cell_at(from + a * step));
}

DEVICE void interleave(Address to, const u8* from, i64 lane_step, i64 step, i64 length, i64 lanes) {
  _Pragma("GCC ivdep") for (i64 b = 0; b < length; ++b)
    UNROLL for (i64 a = 0; a < WRITE; ++a) {
      Element mask = !SPARE || a < lanes ? ~0ull : 0;
      Element bits = *(const Element*)(from + (mask ? a : 0) * lane_step + b * step) & mask;
      store(to + (b * WRITE + a) * OUT, cell_at((const u8*)&bits));
    }
}

template <int HALF> DEVICE Vector zip(Vector a, Vector b) {
  Vector out = {};
#if defined(__clang__)
  UNROLL for (int k = 0; k < SIDE; ++k) out[k] = (k % 2 ? b : a)[HALF * SIDE / 2 + k / 2];
  return out;
#else
  UNROLL for (int k = 0; k < SIDE; ++k) out[k] = k % 2 * SIDE + HALF * SIDE / 2 + k / 2;
  return __builtin_shuffle(a, b, out);
#endif
}

// Transposes SIDE vectors in registers.
DEVICE void write_square(Address to, i64 stride, const u8* from, i64 step) {
  Vector rows[SIDE], zipped[SIDE];
  UNROLL for (int k = 0; k < SIDE; ++k) COPY_BYTES(&rows[k], from + k * step, 16);
  UNROLL for (int round = 0; round < __builtin_ctz(SIDE); ++round) {
    UNROLL for (int k = 0; k < SIDE / 2; ++k) {
      zipped[2 * k] = zip<0>(rows[k], rows[k + SIDE / 2]);
      zipped[2 * k + 1] = zip<1>(rows[k], rows[k + SIDE / 2]);
    }
    UNROLL for (int k = 0; k < SIDE; ++k) rows[k] = zipped[k];
  }
  UNROLL for (int k = 0; k < SIDE; ++k) store(to + k * stride, rows[k]);
}

struct Line {
  i64 size, stride, step;  // in dst, and in the buffer
};

DEVICE void write_plane(Address to, const u8* from, Line a, Line b, i64 lanes) {
  if (WRITE && a.stride == OUT && b.stride == WRITE * OUT) {
    if (b.step == IN) interleave(to, from, a.step, IN, b.size, lanes);
    else interleave(to, from, a.step, b.step, b.size, lanes);
  } else if (SPARE || (a.size < 16 && a.size < b.size)) {
    const u64 zero = 0;
    for (i64 k = 0; k < a.size; ++k)
      write_row(to + k * a.stride, b.stride, k < lanes ? from + k * a.step : (const u8*)&zero, k < lanes ? b.step : 0, b.size);
  } else if (SAME<FROM, TO> && a.stride == OUT && most(b.step, -b.step) == IN && least(a.size, b.size) >= SIDE) {
    if (b.step < 0) to += (b.size - 1) * b.stride, from += (b.size - 1) * b.step, b.stride = -b.stride;
    for (i64 row = 0; row < b.size; row += SIDE) {
      for (i64 next = row + SIDE; next < least(row + 2 * SIDE, b.size); ++next) prefetch(to + next * b.stride, a.size * OUT);
      for (i64 column = 0; column < a.size; column += SIDE) {
        i64 y = least(row, b.size - SIDE), x = least(column, a.size - SIDE);
        write_square(to + y * b.stride + x * OUT, b.stride, from + x * a.step + y * IN, a.step);
      }
    }
  } else {
    for (i64 k = 0; k < b.size; ++k, to += b.stride, from += b.step) {
      if (a.stride == OUT && a.step == (READ ? READ : 1) * IN) write_row(to, OUT, from, (READ ? READ : 1) * IN, a.size);
      else write_row(to, a.stride, from, a.step, a.size);
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  alignas(64) u8 buffer[TILE_BYTES];
  const Box box = box_at(launch, shared, job, block);
  const Walk read = shared.read, write = shared.write;  // copies that stores cannot alias
  read_box(read, box.src, buffer);
  Line line[4];
  for (int k = 0; k < 4; ++k) line[k] = {write.size[k], write.stride[k], box.cell[k]};
  for (i64 d = 0; d < line[3].size; ++d)
    for (i64 c = 0; c < line[2].size; ++c)
      write_plane(box.dst + d * line[3].stride + c * line[2].stride,
                  buffer + box.first_cell + d * line[3].step + c * line[2].step, line[0], line[1], shared.lanes);
}
