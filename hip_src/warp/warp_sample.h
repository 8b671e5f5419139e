// A plane's value at a position: the borders, and each interpolation.
#pragma once
#include "common/latency.h"

enum Interpolation { NEAREST, LINEAR, CUBIC, LABEL };
// One border more: fill beyond the outer faces of the outer voxels, and the edge within them.
constexpr i32 HARD = WRAP + 1;
constexpr int TAPS = INTERPOLATION == CUBIC ? 4 : INTERPOLATION == NEAREST ? 1 : 2, BEFORE = (TAPS - 1) / 2;

typedef OFFSET Offset;
template <bool FIRST, class A, class B> struct Either { typedef A type; };
template <class A, class B> struct Either<false, A, B> { typedef B type; };
// A voxel that is taken as it is. Only an image on its way to a chain becomes a Real.
typedef Either<(SLOTS > 0 && INTERPOLATION != LABEL && !SAME<SRC, DST>), Real, DST>::type Taken;
// What the interpolation works on, and gives.
typedef Either<INTERPOLATION == LINEAR || INTERPOLATION == CUBIC, Real, Taken>::type Value;

template <class T> DEVICE T fill_of(const Launch& launch, const Shared& shared, const Lane& lane) {
  if (FILL_BY_PLANE) return convert<T>(lowest_of_key(load<u64>(launch.buffer[5] + 8 * (u64)lane.plane)));
  return convert<T>(bit_cast<DST>((typename Bits<sizeof(DST)>::type)shared.fill));
}

// The first voxel of a lane's box.
DEVICE Address box_of(const Launch& launch, const Job& job, const Lane& lane) {
  Offset start = 0;
  UNROLL for (int a = 0; a < 3; ++a) start += job.box[0][a] * job.src_stride[a];
  return launch.buffer[0] + lane.src + start;
}

// A position along one axis, as a voxel of the box and the part of the way to the next.
struct Split {
  i32 index;
  Real part;
};

// A position so near to half-way between two voxels counts as half-way, and takes the later one. The
// same map rounds a little otherwise when it is shifted to a box, or fused in another order. This is
// also how near float32 parts, by which labels vote, become one half.
constexpr f64 TIE = 0x1p-26;

// Has a meaning only within the limits of `bounded`.
DEVICE Split split(f64 x, i32 start) {
  if (INTERPOLATION == NEAREST) return {(i32)round_down(x + (0.5 + TIE)) - start, 0};
  f64 shifted = x + 0x1.8p52;  // leaves the nearest integer in the low bits
  Real rest = (Real)(x - (shifted - 0x1.8p52));
  if (INTERPOLATION == LABEL && sizeof(Real) == 8 && absolute(absolute(rest) - (Real)0.5) < TIE) rest = rest < 0 ? -0.5 : 0.5;
  bool below = rest + 1 < 1;
  return {(i32)((u32)bit_cast<u64>(shifted) - below - start), below ? rest + 1 : most<Real>(rest, 0)};
}

DEVICE bool has_all_taps(i32 index, i32 n) { return (u32)(index - BEFORE) < (u32)most(n - (TAPS - 1), 0); }

// Whether the result is the fill alone, whatever the other axes say.
DEVICE bool is_outside(const Split& x, i32 n, i32 border) {
  bool hard = (x.index < -1) | ((x.index == -1) & (x.part < (Real)0.5)) | (x.index >= n) | ((x.index == n - 1) & (x.part > (Real)0.5));
  bool constant = (x.index < BEFORE + 1 - TAPS) | (x.index >= n + BEFORE);
  return (n == 0) | ((border == HARD) & hard) | ((border == CONSTANT) & constant);
}

DEVICE i32 nearest_index(const Launch& launch, const Shared& shared, const Job& job, f64 x, int axis) {
  const i32 start = job.box[0][axis], n = job.box[1][axis], later = split(bounded(x), start).index;
#if TIES
  if (((u32)later <= (u32)n) & (absolute(x - start - (later - 0.5)) < TIE)) return later - load<u8>(launch.buffer[5] + job.ties[axis] + start + later);
#endif
  return later - ((shared.border == HARD) & (n > 0) & (absolute(x - start - (n - 0.5)) < TIE));
}

// Where one voxel lies, unless it is the fill.
struct Tap {
  Offset offset;
  bool real;
};

DEVICE Tap tap_at(const Shared& shared, const Job& job, const Triple& index) {
  Tap tap = {0, true};
  UNROLL for (int a = 0; a < 3; ++a) {
    tap.real &= (u32)index.at[a] < (u32)job.box[1][a];
    tap.offset += (typename Bits<sizeof(Offset)>::type)index.at[a] * job.src_stride[a];
  }
  if (tap.real || shared.border == CONSTANT || shared.border == HARD) return tap;
  tap = {0, true};
  UNROLL for (int a = 0; a < 3; ++a) tap.offset += follow(index.at[a], job.box[1][a], shared.border).index * job.src_stride[a];
  return tap;
}

// The neighbours along one axis.
struct Taps {
  Tap at[TAPS];
  Real part;
};

DEVICE Taps inner_taps(const Split& x, Offset stride) {
  Taps taps;
  taps.part = x.part;
  UNROLL for (int t = 0; t < TAPS; ++t) taps.at[t] = {x.index * stride + (t - BEFORE) * stride, true};
  return taps;
}

DEVICE Taps border_taps(const Split& x, Offset stride, i32 n, i32 border) {
  Taps taps;
  taps.part = border == HARD && (x.index < 0 || x.index >= n - 1) ? 0 : x.part;
  UNROLL for (int t = 0; t < TAPS; ++t) {
    i32 index = follow(x.index + t - BEFORE, n, border == HARD ? EDGE : border).index;
    taps.at[t] = {index * stride, index >= 0};
  }
  return taps;
}

// A neighbour with no weight is left out, as it may be NaN, and equal neighbours give their value.
DEVICE Real between(Real a, Real b, Real part) { return (part == 0) | (a == b) ? a : (1 - part) * a + part * b; }

DEVICE Real catmull_rom(const Real (&x)[4], Real t) {
  Real u = 1 - t, outer = (Real)-0.5 * t * u, next = t * ((Real)0.5 + t * (2 - (Real)1.5 * t));
  return t == 0 ? x[1] : x[1] + (outer * u * (x[0] - x[1]) + next * (x[2] - x[1]) + outer * t * (x[3] - x[1]));
}

DEVICE Real trilinear(const Real (&x)[8], Real d, Real h, Real w) {
  Real front = between(between(x[0], x[1], w), between(x[2], x[3], w), h);
  return between(front, between(between(x[4], x[5], w), between(x[6], x[7], w), h), d);
}

template <class T> DEVICE bool all_agree(const T (&x)[8]) {
  typedef typename Bits<sizeof(T)>::type Raw;
  Raw differences = 0;
  UNROLL for (int k = 1; k < 8; ++k) differences |= bit_cast<Raw>(x[k]) ^ bit_cast<Raw>(x[0]);
  return differences == 0;
}

// The label with the most weight. Of those that tie, the nearest voxel's, or else the smallest.
template <class T> DEVICE T vote(const T (&x)[8], Real d, Real h, Real w) {
  Real weight[8], total[8], highest = 0;
  UNROLL for (int k = 0; k < 8; ++k) total[k] = weight[k] = (k & 4 ? d : 1 - d) * (k & 2 ? h : 1 - h) * (k & 1 ? w : 1 - w);
  UNROLL for (int k = 0; k < 8; ++k) {
    UNROLL for (int j = k + 1; j < 8; ++j) {
      bool same = widen(x[j]) == widen(x[k]);
      total[k] += choose<Real>(same, weight[j], 0), total[j] += choose<Real>(same, weight[k], 0);
    }
    highest = most(highest, total[k]);
  }
  const Real tied = highest - (Real)(sizeof(Real) == 4 ? 0x1p-22 : 0x1p-48);  // allows for rounding
  const int nearest = (d >= (Real)0.5 ? 4 : 0) + (h >= (Real)0.5 ? 2 : 0) + (w >= (Real)0.5 ? 1 : 0);
  T winner = x[0];
  UNROLL for (int k = 1; k < 8; ++k) winner = choose(total[k] >= tied, x[k], winner);
  UNROLL for (int k = 0; k < 7; ++k) winner = choose((total[k] >= tied) & (widen(x[k]) < widen(winner)), x[k], winner);
  UNROLL for (int k = 0; k < 8; ++k) winner = choose((total[k] >= tied) & (k == nearest), x[k], winner);
  return winner;
}

template <class T> DEVICE T blend(const T (&x)[8], Real d, Real h, Real w) {
  if constexpr (INTERPOLATION == LINEAR) return trilinear(x, d, h, w);
  else return all_agree(x) ? x[0] : vote(x, d, h, w);
}

template <bool INNER, class T> DEVICE T fetch(Address box, const Taps (&taps)[3], int d, int h, int w, T fill) {
  const Tap &deep = taps[0].at[d], &high = taps[1].at[h], &wide = taps[2].at[w];
  if (INNER && ADJACENT) return convert<T>(load<SRC>(box + (deep.offset + high.offset + taps[2].at[0].offset) + w * sizeof(SRC)));
  if constexpr (AMD_SOURCE && !SAME<SRC, T>) {  // a conversion within the branch would wait for its load
    SRC element = {};
    const bool real = deep.real & high.real & wide.real;
    load_if(real, element, box, [&] { return deep.offset + high.offset + wide.offset; });
    return choose(real, convert<T>(element), fill);
  }
  return deep.real & high.real & wide.real ? convert<T>(load<SRC>(box + (deep.offset + high.offset + wide.offset))) : fill;
}

template <bool INNER, class T> DEVICE T interpolate(Address box, const Taps (&taps)[3], T fill) {
  if constexpr (INTERPOLATION == CUBIC) {
    T planes[4] = {}, rows[4], x[4];
    Taps turned[3] = {taps[0], taps[1], taps[2]};
    ROLLED for (int d = 0; d < 4; ++d) {
      T layer[16];  // or three loads of each row would move into the branch of `catmull_rom`
      if constexpr (AMD_SOURCE) {
        UNROLL for (int k = 0; k < 16; ++k) layer[k] = fetch<INNER>(box, turned, 0, k / 4, k % 4, fill);
        finish_loads(layer);
      }
      UNROLL for (int h = 0; h < 4; ++h) {
        UNROLL for (int w = 0; w < 4; ++w) x[w] = AMD_SOURCE ? layer[4 * h + w] : fetch<INNER>(box, turned, 0, h, w, fill);
        rows[h] = catmull_rom(x, taps[2].part);
      }
      UNROLL for (int k = 0; k < 3; ++k) planes[k] = planes[k + 1], turned[0].at[k] = turned[0].at[k + 1];
      planes[3] = catmull_rom(rows, taps[1].part);
    }
    return catmull_rom(planes, taps[0].part);
  } else {
    T x[8];
    UNROLL for (int k = 0; k < 8; ++k) x[k] = fetch<INNER>(box, taps, k >> 2, k >> 1 & 1, k & 1, fill);
    return blend(x, taps[0].part, taps[1].part, taps[2].part);
  }
}

// Each lane's value at a position whose neighbours may lie beyond the box.
template <class T>
DEVICE void interpolate_anywhere(const Launch& launch, const Shared& shared, const Job& job, T (&results)[LANES], const Split (&x)[3]) {
  const auto fill = [&](int lane) { return fill_of<T>(launch, shared, job.lane[lane]); };
  bool outside = false;
  UNROLL for (int a = 0; a < 3; ++a) outside |= is_outside(x[a], job.box[1][a], shared.border);
  UNROLL for (int l = 0; l < LANES; ++l) results[l] = fill(l);
  if (outside) return;
  Taps taps[3];
  UNROLL for (int a = 0; a < 3; ++a) taps[a] = border_taps(x[a], job.src_stride[a], job.box[1][a], shared.border);
  if (!RPP3D_CPU && INTERPOLATION == LINEAR && LANES <= 4) {  // few enough to have all loads in flight
    UNROLL for (int l = 0; l < LANES; ++l) results[l] = interpolate<false>(box_of(launch, job, job.lane[l]), taps, fill(l));
    return;
  }
  ROLLED for (int lane = 0; lane < LANES; ++lane) {
    UNROLL for (int l = 1; l < LANES; ++l) results[l - 1] = results[l];
    results[LANES - 1] = interpolate<false>(box_of(launch, job, job.lane[lane]), taps, fill(lane));
  }
}
