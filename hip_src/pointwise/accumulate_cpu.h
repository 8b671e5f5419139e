// Accumulation on the CPU. A piece of a row is weighed once, then serves each channel in vectors.
#pragma once

constexpr i64 PIECE = 256;

struct Piece {
  REAL kept[PIECE], added[PIECE];
};

// Element i has the parts at `first + i * part_step`.
DEVICE void fold_line(const Piece& piece, i64 first, i64 part_step, Address from, i64 src_step, Address to,
                      i64 dst_step, i64 count) {
  for (i64 i = 0; i < count; ++i) {
    Parts parts = {piece.kept[first + i * part_step], piece.added[first + i * part_step]};
    store(to + i * dst_step, fold(load_old(to + i * dst_step), load<IN>(from + i * src_step), parts));
  }
}

// Constant steps let the compiler use vector loads and stores.
DEVICE void fold_piece(const Shared& shared, const Job& job, const Piece& piece, Address from, Address to, i64 count) {
  constexpr i64 SRC = sizeof(IN), DST = sizeof(OUT);
  const i64 src_step = job.mirror & 4 ? -job.src_stride[2] : job.src_stride[2], dst_step = job.dst_stride[2];
  if (job.channels >= 8 && job.src_channel == SRC && job.dst_channel == DST) {
    for (i64 w = 0; w < count; ++w) fold_line(piece, w, 0, from + w * src_step, SRC, to + w * dst_step, DST, job.channels);
    return;
  }
  for (u32 c = 0; c < job.channels; ++c, from += job.src_channel, to += job.dst_channel) {
    if (src_step == SRC && dst_step == DST) fold_line(piece, 0, 1, from, SRC, to, DST, count);
    else if (src_step == -SRC && dst_step == DST) fold_line(piece, 0, 1, from, -SRC, to, DST, count);
    else fold_line(piece, 0, 1, from, src_step, to, dst_step, count);
  }
}

DEVICE void run(const Launch& table_launch, const Shared& table_shared, const Job& table_job, u32 block) {
  const Launch launch = table_launch;  // copies that stores cannot alias
  const Shared shared = table_shared;
  const Job job = table_job;
  const u64 first_row = (u64)block * shared.block_size;
  const u64 end_row = least(first_row + shared.block_size, (u64)job.size[0] * job.size[1]);
  const i64 end = least<i64>(job.size[2], (i64)job.extent[2] - job.start[2]);
  for (i64 first = most(-job.start[2], 0); first < end; first += PIECE) {
    const i64 count = least(PIECE, end - first);
    Piece piece;
    REAL profile[PIECE];
    for (i64 w = 0; w < count; ++w) {
      if (MODE == BLEND) profile[w] = axis_weight(shared, job, 2, first + w);
      else piece.kept[w] = 1, piece.added[w] = shared.share;
    }
    for (u64 row = first_row; row < end_row; ++row) {
      u64 depth = row;
      u32 height = peel(depth, job.size[1], job.by_size[1]);
      u32 d = depth + job.start[0], h = height + job.start[1], w = first + job.start[2];
      if (d >= job.extent[0] || h >= job.extent[1]) continue;
      if (MODE == BLEND) {
        REAL weight = axis_weight(shared, job, 0, depth) * axis_weight(shared, job, 1, height);
        Address sums = weight_sum(launch, job, d, h, w);
        for (i64 i = 0; i < count; ++i) {
          Parts parts = add_weight(sums + i * sizeof(REAL), weight * profile[i]);
          piece.kept[i] = parts.kept, piece.added[i] = parts.added;
        }
      }
      i64 from = job.src + src_offset(job, 0, depth) + src_offset(job, 1, height) + src_offset(job, 2, first);
      i64 to = job.dst + d * job.dst_stride[0] + h * job.dst_stride[1] + w * job.dst_stride[2];
      fold_piece(shared, job, piece, launch.buffer[0] + from, launch.buffer[1] + to, count);
    }
  }
}
