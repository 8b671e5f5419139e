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

// Rows that follow each other along axis 2 and lie evenly spaced in src too, so that they need no
// look-up each. Short rows would otherwise cost more to find than to copy.
struct Rows {
  Address src, dst;
  i64 count, src_step, dst_step;
};

// The hardware prefetcher loses its way when rows are read in one direction and follow each other
// in the opposite one, or lie apart.
constexpr i64 PREFETCH_BYTES = 2048;
// Rows are gone through once for each of their segments, so they must stay in the cache.
constexpr i64 PADDED_RUN_BYTES = 8192;

template <bool BACKWARDS> DEVICE void copy_rows(const Rows& rows, i64 bytes) {
  const i64 ahead = bytes >= 128 ? PREFETCH_BYTES / bytes : 0;
  const Address lowest = rows.src + ahead * rows.src_step + (BACKWARDS ? UNIT - bytes : 0);
  for (i64 r = 0; r < rows.count; ++r) {
    for (i64 b = 0; ahead && b < bytes; b += 64) __builtin_prefetch((const void*)(lowest + r * rows.src_step + b));
    if (BACKWARDS) copy_backwards(rows.dst + r * rows.dst_step, rows.src + r * rows.src_step, bytes);
    else copy_forwards(rows.dst + r * rows.dst_step, rows.src + r * rows.src_step, bytes);
  }
}

// Copies rows past the cache, if they are aligned and leave no gaps in dst. The order of such stores
// costs nothing, so rows are taken as they lie in src.
DEVICE bool stream_rows(Rows rows, i64 bytes, bool backwards) {
#if HAS_STREAMING
  if ((rows.dst | bytes) % 16 || bytes < 128 || rows.dst_step != bytes || (backwards && 16 % UNIT)) return false;
  const i64 last = rows.count - 1, ahead = PREFETCH_BYTES / bytes;
  if (rows.src_step < 0) rows = {rows.src + last * rows.src_step, rows.dst + last * bytes, rows.count, -rows.src_step, -bytes};
  for (i64 r = 0; r <= last; ++r) {
    const Address to = rows.dst + r * rows.dst_step, from = rows.src + r * rows.src_step;
    for (i64 b = 0; ahead && b < bytes; b += 64) __builtin_prefetch((const void*)(from + ahead * rows.src_step + (backwards ? UNIT - bytes : 0) + b));
    if (backwards) for (i64 b = 0; b < bytes; b += 16) store_streaming(to + b, (i64x2)load_backwards(from + UNIT - b));
    else for (i64 b = 0; b < bytes; b += 16) store_streaming(to + b, load<i64x2>(from + b));
  }
  end_streaming();
  return true;
#else
  return false;
#endif
}

// One segment of each row.
DEVICE void copy_segments(const Shared& shared, const Segment& segment, const Rows& rows, i64 step) {
  const i64 units = segment.units, bytes = units * UNIT;
  auto each = [&](auto unit) {
    for (i64 r = 0; r < rows.count; ++r) {
      const Address to = rows.dst + r * rows.dst_step, from = rows.src + r * rows.src_step;
      if (step == UNIT) for (i64 u = 0; u < units; ++u) store(to + u * UNIT, unit(from + u * segment.step));
      else for (i64 u = 0; u < units; ++u) store(to + u * step, unit(from + u * segment.step));
    }
  };
  if (!PADDED && shared.streams && step == UNIT && most(segment.step, -segment.step) == UNIT && stream_rows(rows, bytes, segment.step < 0)) return;
  if (PADDED && segment.filled) {
    u64 pair[2] = {shared.fill, shared.fill};
    Unit fill;
    COPY_BYTES(&fill, pair, UNIT);
    each([&](Address) { return fill; });
  } else if (step == UNIT && segment.step == UNIT) {
    if (rows.src_step == bytes && rows.dst_step == bytes) copy_forwards(rows.dst, rows.src, rows.count * bytes);
    else copy_rows<false>(rows, bytes);
  } else if (step == UNIT && segment.step == -UNIT) {
    copy_rows<true>(rows, bytes);
  } else {
    each([](Address from) { return load<Unit>(from); });
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& table_job, u32 block) {
  const Job job = table_job;  // a copy that stores cannot alias, so it stays in registers
  const i64 part = block % shared.row_parts, index = (i64)(block / shared.row_parts) * shared.block_rows;
  const i32 begin = (i32)(job.size[3] * part / shared.row_parts), end = (i32)(job.size[3] * (part + 1) / shared.row_parts);
  const i64 most_rows = PADDED ? PADDED_RUN_BYTES / ((i64)job.size[3] * UNIT) + 1 : shared.block_rows;
  Row row = row_at(job, index);
  for (i64 left = least<i64>(shared.block_rows, job.rows - index); left > 0;) {
    const Stretch stretch = PADDED ? follow(row.at[2] + job.shift[2], job.extent[2], shared.border[2]) : Stretch{0, 1, job.size[2]};
    const i64 count = least(least(left, most_rows), (i64)least(stretch.length, job.size[2] - row.at[2]));
    const i64 step = (job.mirror >> 2 & 1 ? -stretch.direction : stretch.direction) * job.src_stride[2];
    const Offset source = src_row(shared, job, row);
    const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst + dst_row(job, row);
    for (i32 unit = begin; unit < end;) {
      Segment segment = segment_at(shared, job, source, unit);
      segment.units = least(segment.units, end - unit);
      copy_segments(shared, segment, {src + segment.offset, dst + unit * job.dst_stride[3], count, step, job.dst_stride[2]}, job.dst_stride[3]);
      unit += segment.units;
    }
    left -= count;
    if ((row.at[2] += (i32)count) < job.size[2]) continue;
    row.at[2] = 0;
    if (++row.at[1] == job.size[1]) row.at[1] = 0, ++row.at[0];
  }
}
