// The class with the highest resampled score, where the channels of the source are the classes.
// A job is one sample, and its scores never leave the registers. As in NumPy, the first of equal
// scores wins, and so does the first NaN. The border is EDGE, or HARD with a class as the fill.
//
//   REORDERED  whether a table in buffer 4 gives the channel that each class is read from
//   ROUNDED    whether scores are compared as float16, in which more of them are equal
#pragma once

// A voxel that is taken as it is keeps all its digits.
typedef Either<INTERPOLATION == NEAREST, decltype(widen(SRC{})), Real>::type Score;

DEVICE Address plane_of(const Launch& launch, const Job& job, i32 number) {
  const i32 channel = REORDERED ? load<i32>(launch.buffer[4] + job.order + 4 * (u64)number) : number;
  return box_of(launch, job, job.lane[0]) + channel * job.class_stride;
}

DEVICE void contest(Score score, i32 number, Score& best, i32& winner) {
  const bool wins = !(score <= best) & (best == best);
  best = choose(wins, score, best), winner = choose(wins, number, winner);
}

DEVICE Score as_compared(Score score) {
  if constexpr (ROUNDED) return widen(convert<f16>(score));
  else return score;
}

// The best score before any class is seen. A class that only equals it leaves the winner at 0.
DEVICE Score lowest_score() { return convert<Score>(-infinity()); }

DEVICE Position position_of(const Launch& launch, const Job& job, i32 d, i32 h, i32 w) {
  Position x;
  UNROLL for (int a = 0; a < 3; ++a) {
    x.at[a] = affine(job, a, d, h, w);
#if DISPLACED
    x.at[a] += displacement(launch, job, a, d, h, w);
#endif
  }
  return x;
}

// A line of results along one axis. If it runs along an axis of the source too, results that lie
// between the same two layers of the source share the scores that are blended within those layers.
struct Course {
  i32 axis;  // of the source; 0 if the line crosses several
  bool is_straight;
  f64 pace;

  DEVICE Course(const Job& job, int along) {
    const bool deep = job.matrix[0][along] != 0, high = job.matrix[1][along] != 0, wide = job.matrix[2][along] != 0;
    axis = deep + high + wide == 1 ? high + 2 * wide : 0;
    is_straight = !DISPLACED && deep + high + wide == 1;
    pace = of(job.matrix[0][along], job.matrix[1][along], job.matrix[2][along]);
  }

  template <class T> DEVICE T of(T deep, T high, T wide) const { return choose(axis == 0, deep, choose(axis == 1, high, wide)); }
  template <class T> DEVICE T of(const T (&x)[3]) const { return of(x[0], x[1], x[2]); }
  // The values of the two other axes.
  template <class T> DEVICE T outer(const T (&x)[3]) const { return choose(axis == 0, x[1], x[0]); }
  template <class T> DEVICE T inner(const T (&x)[3]) const { return choose(axis == 2, x[1], x[2]); }
};

// The two voxels that a position lies between along one axis. No weight is ever zero, since a score
// of minus infinity times zero is NaN: a position on a voxel has that voxel twice, with half each.
struct Span {
  i32 low, high;
  Real part;
  bool outside;
};

DEVICE Span span_at(f64 x, i32 start, i32 n, i32 border) {
  const Split at = split(bounded(x), start);
  const i32 low = most(least(at.index, n - 1), 0), high = most(least(at.index + (at.part != 0), n - 1), 0);
  return {low, high, low == high ? (Real)0.5 : at.part, is_outside(at, n, border)};
}

DEVICE Span span_along(const Shared& shared, const Job& job, const Course& course, f64 x) {
  return span_at(x, course.of(job.box[0]), course.of(job.box[1]), shared.border);
}

// The four voxels that are blended in each layer across a course.
struct Layer {
  Offset corner[4];
  Real weight[4];
  bool outside;

  DEVICE Real score(Address layer) const {
    Real sum = weight[0] * convert<Real>(load<SRC>(layer + corner[0]));
    UNROLL for (int k = 1; k < 4; ++k) sum += weight[k] * convert<Real>(load<SRC>(layer + corner[k]));
    return sum;
  }
};

DEVICE Layer layer_at(const Shared& shared, const Job& job, const Course& course, const Position& x) {
  const Span rows = span_at(course.outer(x.at), course.outer(job.box[0]), course.outer(job.box[1]), shared.border);
  const Span columns = span_at(course.inner(x.at), course.inner(job.box[0]), course.inner(job.box[1]), shared.border);
  Layer layer;
  layer.outside = rows.outside | columns.outside;
  UNROLL for (int k = 0; k < 4; ++k) {
    layer.corner[k] = (k & 2 ? rows.high : rows.low) * course.outer(job.src_stride);
    layer.corner[k] += (k & 1 ? columns.high : columns.low) * course.inner(job.src_stride);
    layer.weight[k] = (k & 2 ? rows.part : 1 - rows.part) * (k & 1 ? columns.part : 1 - columns.part);
  }
  return layer;
}

DEVICE Real mixed(Real low, Real high, Real part) { return (1 - part) * low + part * high; }

// All that is needed to score any class at one position, for each interpolation.
template <int KIND> struct Probe;

template <> struct Probe<NEAREST> {
  Offset offset;
  bool outside;

  DEVICE void aim(const Launch& launch, const Shared& shared, const Job& job, const Course&, const Position& x) {
    Triple index;
    UNROLL for (int a = 0; a < 3; ++a) index.at[a] = nearest_index(launch, shared, job, x.at[a], a);
    const Tap tap = tap_at(shared, job, index);
    offset = tap.offset, outside = !tap.real;
  }
  DEVICE Score score(Address plane) const { return widen(load<SRC>(plane + offset)); }
};

template <> struct Probe<LINEAR> {
  Layer layer;
  Offset low, high;
  Real part;
  bool outside;

  DEVICE void aim(const Launch&, const Shared& shared, const Job& job, const Course& course, const Position& x) {
    const Span span = span_along(shared, job, course, course.of(x.at));
    layer = layer_at(shared, job, course, x);
    low = span.low * course.of(job.src_stride), high = span.high * course.of(job.src_stride);
    part = span.part, outside = span.outside | layer.outside;
  }
  DEVICE Score score(Address plane) const { return mixed(layer.score(plane + low), layer.score(plane + high), part); }
};

template <> struct Probe<CUBIC> {
  Taps taps[3];
  bool outside;

  DEVICE void aim(const Launch&, const Shared& shared, const Job& job, const Course&, const Position& x) {
    outside = false;
    UNROLL for (int a = 0; a < 3; ++a) {
      const Split at = split(bounded(x.at[a]), job.box[0][a]);
      outside |= is_outside(at, job.box[1][a], shared.border);
      taps[a] = border_taps(at, job.src_stride[a], most(job.box[1][a], 1), shared.border);
    }
  }
  template <class T = Real> DEVICE Score score(Address plane) const { return interpolate<false>(plane, taps, T{}); }
};

// A negative winner stands for the fill.
DEVICE void store_class(const Launch& launch, const Shared& shared, const Job& job, i32 d, i32 h, i32 w, i32 winner) {
  const Address at = launch.buffer[1] + job.lane[0].dst + (d * job.dst_stride[0] + h * job.dst_stride[1] + w * job.dst_stride[2]);
  store(at, choose(winner < 0, fill_of<DST>(launch, shared, job.lane[0]), convert<DST>(winner)));
}

#if RPP3D_CPU
#include "warp/warp_argmax_cpu.h"
#else
#include "warp/warp_argmax_gpu.h"
#endif
