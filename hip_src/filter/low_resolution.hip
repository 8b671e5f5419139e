// Nearest-exact down to a smaller size and linear back up, in one pass: each voxel of the small
// volume is a voxel of the input, so a result mixes eight of those. A block steps through its box
// along D and keeps the two slices that it is between, already mixed along H and W.
#include "filter/filter.h"

// A result is `share` of the way from one voxel of the input to another, which is not before it.
struct Taps {
  i32 first, second;
  Real share;
};

// Positions are worked out in float32, as torch does.
struct Axis {
  i32 size, small;
  f32 down, up;
  bool mirrored;

  DEVICE Axis(const Job& job, const Box& box, int axis)
      : size(box.geometry.size[axis]), small(most(job.extent[axis], 1)), down((f32)size / (f32)small),
        up((f32)small / (f32)size), mirrored(box.lane.mirror >> axis & 1) {}

  DEVICE i32 source(i32 j) const { return least((i32)(((f32)j + 0.5f) * down), size - 1); }

  DEVICE Taps taps(i32 i) const {
    if (small == size) return {i, i, 0};
    const f32 position = most(((f32)(mirrored ? size - 1 - i : i) + 0.5f) * up - 0.5f, 0.0f);
    const i32 j = least((i32)position, small - 1);
    const f32 share = j + 1 < small ? least(position - (f32)j, 1.0f) : 0;
    const i32 first = source(j), second = share == 0 ? first : source(j + 1);
    if (!mirrored) return {first, second, share};
    return {size - 1 - second, size - 1 - first, share == 0 ? 0 : 1 - share};
  }
};

// With no share of the second value the first is kept as it is, even if it is infinite.
DEVICE Real mix(Real first, Real second, Real share) { return share == 0 ? first : first * (1 - share) + second * share; }

#if RPP3D_CPU

// The last two rows or slices that were made.
template <int SIZE> struct Recent {
  alignas(64) Real values[2][SIZE];
  i32 index[2] = {-1, -1};

  template <class Make> DEVICE const Real* get(i32 wanted, i32 kept, const Make& make) {
    const int slot = index[0] == wanted ? 0 : index[1] == wanted ? 1 : index[0] == kept;
    if (index[slot] != wanted) make(index[slot] = wanted, values[slot]);
    return values[slot];
  }

  template <class Make> DEVICE void between(const Taps& taps, const Real* (&ends)[2], const Make& make) {
    for (int k = 0; k < 2; ++k) ends[k] = get(k ? taps.second : taps.first, k ? taps.first : taps.second, make);
  }
};

DEVICE void mix_rows(Real* __restrict out, const Real* first, const Real* second, Real share, i32 count) {
  for (i32 i = 0; i < count; ++i) out[i] = mix(first[i], second[i], share);
}

DEVICE void make_box(const Shared&, const Job& job, const Box& box, Tally& tally) {
  const Axis along_d(job, box, 0), along_h(job, box, 1), along_w(job, box, 2);
  const i64* stride = box.geometry.src_stride;
  Near first[TILE_W], second[TILE_W];
  Real share[TILE_W], x[RUN];
  Taps rows[TILE_H];
  for (i32 i = 0; i < box.width; ++i) {
    const Taps taps = along_w.taps(box.w + i);
    first[i] = taps.first * stride[2], second[i] = taps.second * stride[2], share[i] = taps.share;
  }
  for (i32 row = 0; row < box.height; ++row) rows[row] = along_h.taps(box.h + row);

  const auto make_slice = [&](i32 d, Real* slice) {
    const auto make_line = [&](i32 h, Real* __restrict line) {
      const Address at = box.src + d * stride[0] + h * stride[1];
      for (i32 i = 0; i < box.width; ++i)
        line[i] = mix(convert<Real>(load<SRC>(at + first[i])), convert<Real>(load<SRC>(at + second[i])), share[i]);
    };
    Recent<TILE_W> lines;
    for (i32 row = 0; row < box.height; ++row) {
      const Real* ends[2];
      lines.between(rows[row], ends, make_line);
      mix_rows(slice + row * TILE_W, ends[0], ends[1], rows[row].share, box.width);
    }
  };
  Recent<TILE_H * TILE_W> slices;
  for (i32 d = box.d; d < box.d + box.depth; ++d) {
    const Taps taps = along_d.taps(d);
    const Real* ends[2];
    slices.between(taps, ends, make_slice);
    for (i32 row = 0; row < box.height; ++row) {
      mix_rows(x, ends[0] + row * TILE_W, ends[1] + row * TILE_W, taps.share, box.width);
      put_run(box, tally, x, box.width, d, box.h + row);
    }
  }
}

#else

struct Column {
  Real at[ROWS];
};

DEVICE void make_box(const Shared& shared, const Job& job, const Box& box, Tally& tally) {
  const Seat seat(shared);
  const i32 row = seat.row, w = box.w + seat.column, count = box.height - row;
  if (w >= box.w + box.width || count <= 0) return;
  const Axis along_d(job, box, 0), along_h(job, box, 1);
  const i64* stride = box.geometry.src_stride;
  const Taps across = Axis(job, box, 2).taps(w);
  const Near left = across.first * (Near)stride[2], right = across.second * (Near)stride[2];
  Near upper[ROWS], lower[ROWS];
  Real share[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    const Taps taps = along_h.taps(box.h + row + least(r, count - 1));
    upper[r] = taps.first * (Near)stride[1], lower[r] = taps.second * (Near)stride[1], share[r] = taps.share;
  }

  const auto column_at = [&](i32 d) {
    const Address slice = box.src + d * (Offset)stride[0], a = slice + left, b = slice + right;
    SRC in[ROWS][4];
    UNROLL for (int r = 0; r < ROWS; ++r) {
      in[r][0] = load<SRC>(a + upper[r]), in[r][1] = load<SRC>(b + upper[r]);
      in[r][2] = load<SRC>(a + lower[r]), in[r][3] = load<SRC>(b + lower[r]);
    }
    Column column;
    UNROLL for (int r = 0; r < ROWS; ++r)
      column.at[r] = mix(mix(convert<Real>(in[r][0]), convert<Real>(in[r][1]), across.share),
                         mix(convert<Real>(in[r][2]), convert<Real>(in[r][3]), across.share), share[r]);
    return column;
  };
  Column first = {}, second = {};
  Taps held = {-1, -1, 0};
  for (i32 d = box.d; d < box.d + box.depth; ++d) {
    const Taps taps = along_d.taps(d);
    if (taps.first != held.first) first = taps.first == held.second ? second : column_at(taps.first);
    if (taps.second != held.second) second = taps.second == taps.first ? first : column_at(taps.second);
    held = taps;
    Real x[ROWS];
    UNROLL for (int r = 0; r < ROWS; ++r) x[r] = mix(first.at[r], second.at[r], taps.share);
    put_values<false>(box, tally, x, count, d, box.h + row, w);
  }
}

#endif
#include "common/entry.h"
