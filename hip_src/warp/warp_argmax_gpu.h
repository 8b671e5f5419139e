// The GPU's walk for an argmax. Threads lie along W and D, and each walks along H. Loads bound the
// speed, so the results of a thread that lie between the same two rows of the source are made
// together: a class then takes eight loads for up to GROUP results.
#pragma once

constexpr int GROUP = 4;

// Makes the results from h on that share their voxels, up to `end`, and returns how many they are.
DEVICE i32 classify_group(const Launch& launch, const Shared& shared, const Job& job, const Course& course, i32 d, i32 h, i32 w, i32 end) {
  const Position x = position_of(launch, job, d, h, w);
  const Layer layer = layer_at(shared, job, course, x);
  const Span first = span_along(shared, job, course, course.of(x.at));
  const bool outside = layer.outside | first.outside;
  Real part[GROUP];
  Score best[GROUP];
  i32 winner[GROUP], count = 1;
  UNROLL for (int k = 0; k < GROUP; ++k) {
    const Span own = k ? span_along(shared, job, course, course.of(x.at) + k * course.pace) : first;
    count += (count == k) & (h + k < end) & (own.low == first.low) & (own.high == first.high) & (own.outside == first.outside);
    part[k] = own.part, best[k] = lowest_score(), winner[k] = -(i32)outside;
  }
  const Offset low = first.low * course.of(job.src_stride), high = first.high * course.of(job.src_stride);
  const i32 classes = outside ? 0 : job.classes;
  _Pragma("unroll 2") for (i32 number = 0; number < classes; ++number) {
    const Address plane = plane_of(launch, job, number);
    const Real before = layer.score(plane + low), after = layer.score(plane + high);
    UNROLL for (int k = 0; k < GROUP; ++k) contest(as_compared(mixed(before, after, part[k])), number, best[k], winner[k]);
  }
  UNROLL for (int k = 0; k < GROUP; ++k)
    if (k < count) store_class(launch, shared, job, d, h + k, w, winner[k]);
  return count;
}

DEVICE void classify_one(const Launch& launch, const Shared& shared, const Job& job, const Course& course, i32 d, i32 h, i32 w) {
  Probe<INTERPOLATION> probe;
  probe.aim(launch, shared, job, course, position_of(launch, job, d, h, w));
  Score best = lowest_score();
  i32 winner = -(i32)probe.outside;
  const i32 classes = probe.outside ? 0 : job.classes;
  const auto visit = [&](i32 number) { contest(as_compared(probe.score(plane_of(launch, job, number))), number, best, winner); };
  if constexpr (INTERPOLATION == NEAREST) {
    _Pragma("unroll 8") for (i32 number = 0; number < classes; ++number) visit(number);
  } else if constexpr (INTERPOLATION == LINEAR) {
    _Pragma("unroll 2") for (i32 number = 0; number < classes; ++number) visit(number);
  } else {
    ROLLED for (i32 number = 0; number < classes; ++number) visit(number);
  }
  store_class(launch, shared, job, d, h, w, winner);
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  const Triple origin = tile_origin(shared, job, block);
  const i32 d = origin.at[0] + (threadIdx.x >> shared.tile_bits[2]), w = origin.at[2] + (threadIdx.x & ((1 << shared.tile_bits[2]) - 1));
  if ((d >= job.size[0]) | (w >= job.size[2])) return;
  const i32 end = least(origin.at[1] + (1 << shared.tile_bits[1]), job.size[1]);
  const Course course(job, 1);
  if (INTERPOLATION == LINEAR && course.is_straight && absolute(course.pace) < 0.75) {
    ROLLED for (i32 h = origin.at[1]; h < end;) h += classify_group(launch, shared, job, course, d, h, w, end);
  } else {
    ROLLED for (i32 h = origin.at[1]; h < end; ++h) classify_one(launch, shared, job, course, d, h, w);
  }
}
