// A tile's results in shared memory. Threads make them in the order that suits the source, and a
// store that is not part of a run costs a whole transaction, so they change hands before they leave.
//
//   STAGE_CELLS  the most voxels in a tile that is staged
#pragma once

// The voxels of a tile, numbered in the order D, H, W.
DEVICE i32 cell_of(const Shared& shared, const i32 (&within)[3]) {
  return (((within[0] << shared.tile_bits[1]) + within[1]) << shared.tile_bits[2]) + within[2];
}

// Gaps move a row, and a lane, to other banks than the one before.
DEVICE DST& staged(const Shared& shared, u32 lane, u32 cell) {
  constexpr u32 PITCH = STAGE_CELLS + STAGE_CELLS / 16 + (31 + LANES) / LANES;
  __shared__ DST results[STAGED ? LANES * PITCH : 1];
  return results[lane * PITCH + cell + 2 * (cell >> shared.skew)];
}

// All threads call this.
DEVICE void store_staged(const Launch& launch, const Shared& shared, const Job& job, const Triple& origin) {
  constexpr u32 TOGETHER = STAGED == 2 ? LANES : 1;  // lanes that neighbouring threads share out
  const u32 own = threadIdx.x % TOGETHER, stride = blockDim.x / TOGETHER;
  const u32 high = shared.tile_bits[1], wide = shared.tile_bits[2], cells = 1u << (shared.tile_bits[0] + high + wide);
  i64 plane = job.lane[0].dst;
  UNROLL for (u32 l = 1; l < TOGETHER; ++l) plane = choose(own == l, job.lane[l].dst, plane);
  __syncthreads();
  if (threadIdx.x >= stride * TOGETHER) return;
  for (u32 cell = threadIdx.x / TOGETHER; cell < cells; cell += stride) {
    const i32 at[3] = {origin.at[0] + (i32)(cell >> (high + wide)), origin.at[1] + (i32)(cell >> wide & ((1 << high) - 1)),
                       origin.at[2] + (i32)(cell & ((1 << wide) - 1))};
    if ((at[0] >= job.size[0]) | (at[1] >= job.size[1]) | (at[2] >= job.size[2])) continue;
    const Address voxel = launch.buffer[1] + offset_of(at, job.dst_stride);
    if (TOGETHER > 1) store(voxel + plane, staged(shared, own, cell));
    else UNROLL for (int l = 0; l < LANES; ++l) store(voxel + job.lane[l].dst, staged(shared, l, cell));
  }
}
