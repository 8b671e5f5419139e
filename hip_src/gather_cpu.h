// The gather on the CPU: row by row, in vectors.
#pragma once

typedef u8 Bytes16 __attribute__((vector_size(16)));
typedef u8 Bytes32 __attribute__((vector_size(32)));
struct Unit {
  u8 byte[UNIT];
};

// For at least sizeof(T) bytes. The last access overlaps its neighbour, so there is no tail.
template <class T> DEVICE void copy_in(Address to, Address from, i64 bytes) {
  i64 last = bytes - sizeof(T);
  for (i64 b = 0; b < last; b += sizeof(T)) store(to + b, load<T>(from + b));
  store(to + last, load<T>(from + last));
}

DEVICE void copy_forwards(Address to, Address from, i64 bytes) {
  if (bytes >= 32) copy_in<Bytes32>(to, from, bytes);
  else if (bytes >= 8) copy_in<u64>(to, from, bytes);
  else copy_in<u8>(to, from, bytes);
}

// Reverses the whole units that end at `end`. The bytes after them in the result are spare.
DEVICE Bytes16 load_backwards(Address end) {
  Bytes16 in = load<Bytes16>(end - 16), out = {};
#if defined(__clang__)
  UNROLL for (int b = 0; b < 16; ++b) out[b] = in[16 % UNIT + reversed_byte(b, 16 / UNIT)];
  return out;
#else
  UNROLL for (int b = 0; b < 16; ++b) out[b] = 16 % UNIT + reversed_byte(b, 16 / UNIT);
  return __builtin_shuffle(in, out);
#endif
}

DEVICE void copy_backwards(Address to, Address from, i64 bytes) {
  Address end = from + UNIT;
  i64 b = 0;
  for (; b + 16 <= bytes; b += 16 / UNIT * UNIT) store(to + b, load_backwards(end - b));
  if (16 % UNIT == 0 && b && b < bytes) {
    store(to + bytes - 16, load_backwards(end - bytes + 16));
    return;
  }
  for (; b < bytes; b += UNIT) store(to + b, load<Unit>(from - b));
}

DEVICE void copy_segment(const Shared& shared, const Segment& segment, Address src, Address to, i64 step) {
  Address from = src + segment.offset;
  i64 units = segment.units;
  if (segment.filled) {
    u64 pair[2] = {shared.fill, shared.fill};
    Unit fill;
    COPY_BYTES(&fill, pair, UNIT);
    if (step == UNIT) for (i64 u = 0; u < units; ++u) store(to + u * UNIT, fill);
    else for (i64 u = 0; u < units; ++u) store(to + u * step, fill);
  } else if (step == UNIT && segment.step == UNIT) {
    copy_forwards(to, from, units * UNIT);
  } else if (step == UNIT && segment.step == -UNIT) {
    copy_backwards(to, from, units * UNIT);
  } else {
    for (i64 u = 0; u < units; ++u) store(to + u * step, load<Unit>(from + u * segment.step));
  }
}

DEVICE void advance(const Job& job, Row& row) {
  if (++row.at[2] < job.size[2]) return;
  row.at[2] = 0;
  if (++row.at[1] < job.size[1]) return;
  row.at[1] = 0;
  ++row.at[0];
}

// The hardware prefetcher loses its way when rows are read in one direction and follow each other
// in the opposite one, or lie apart.
constexpr i64 PREFETCH_BYTES = 2048;

DEVICE void prefetch_row(const Shared& shared, const Job& job, Address src, const Row& row) {
  Offset source = src_row(shared, job, row);
  if (source == FILLED) return;
  i32 first = most(job.shift[3], 0), last = least(job.shift[3] + job.size[3], job.extent[3]) - 1;
  if (last < first) return;  // the row lies outside the source, perhaps gigabytes away
  Offset a = src_offset(job, 3, first), b = src_offset(job, 3, last);
  for (Offset at = least(a, b); at < most(a, b) + UNIT; at += 64) __builtin_prefetch((const void*)(src + source + at));
}

// Unpadded rows that follow each other along axis 2 lie evenly spaced, and need no look-up each.
// Short rows would otherwise cost more to find than to copy.
template <bool BACKWARDS>
DEVICE void copy_rows(Address to, i64 to_step, Address from, i64 from_step, i64 rows, i64 bytes, i64 ahead) {
  const Address lowest = from + ahead * from_step + (BACKWARDS ? UNIT - bytes : 0);
  for (i64 r = 0; r < rows; ++r) {
    for (i64 b = 0; ahead && b < bytes; b += 64) __builtin_prefetch((const void*)(lowest + r * from_step + b));
    if (BACKWARDS) copy_backwards(to + r * to_step, from + r * from_step, bytes);
    else copy_forwards(to + r * to_step, from + r * from_step, bytes);
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& table_job, u32 block) {
  const Job job = table_job;  // a copy that stores cannot alias, so it stays in registers
  i64 part = block % shared.row_parts, index = (i64)(block / shared.row_parts) * shared.block_rows;
  i32 begin = (i32)(job.size[3] * part / shared.row_parts);
  i32 end = (i32)(job.size[3] * (part + 1) / shared.row_parts);
  Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst;
  i64 row_bytes = (i64)job.size[3] * UNIT;
  bool prefetches = row_bytes >= 128 && row_bytes <= PREFETCH_BYTES && most(job.src_stride[3], -job.src_stride[3]) == UNIT;
  Row row = row_at(job, index), ahead = row_at(job, index + PREFETCH_BYTES / row_bytes);
  i64 left = least<i64>(shared.block_rows, job.rows - index);
  if (!PADDED && shared.row_parts == 1 && job.dst_stride[3] == UNIT && most(job.src_stride[3], -job.src_stride[3]) == UNIT) {
    const i64 step = job.mirror >> 2 & 1 ? -job.src_stride[2] : job.src_stride[2];
    const i64 rows_ahead = prefetches ? PREFETCH_BYTES / row_bytes : 0;
    for (i64 rows; left > 0; left -= rows) {
      rows = least<i64>(left, job.size[2] - row.at[2]);
      const Segment first = segment_at(shared, job, src_row(shared, job, row), 0);
      const Address to = dst + dst_row(job, row), from = src + first.offset;
      if (first.step < 0) copy_rows<true>(to, job.dst_stride[2], from, step, rows, row_bytes, rows_ahead);
      else copy_rows<false>(to, job.dst_stride[2], from, step, rows, row_bytes, rows_ahead);
      row.at[2] += (i32)rows - 1;
      advance(job, row);
    }
    return;
  }
  for (; left > 0; --left, advance(job, row)) {
    if (prefetches) prefetch_row(shared, job, src, ahead), advance(job, ahead);
    Address to = dst + dst_row(job, row);
    Offset source = src_row(shared, job, row);
    for (i32 unit = begin; unit < end;) {
      Segment segment = segment_at(shared, job, source, unit);
      segment.units = least(segment.units, end - unit);
      copy_segment(shared, segment, src, to + unit * job.dst_stride[3], job.dst_stride[3]);
      unit += segment.units;
    }
  }
}
