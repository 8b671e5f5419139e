// Accumulation on a GPU. A block first places and weighs its voxels, once for all channels. Its
// threads then run over their elements in the order of dst, so that both layouts coalesce.
#pragma once

constexpr i64 DROPPED = (i64)(1ull << 63);
constexpr int IN_FLIGHT = 4;

struct Voxels {
  i64 src[MAX_BLOCK_VOXELS], dst[MAX_BLOCK_VOXELS];
  Parts parts[MODE == BLEND ? MAX_BLOCK_VOXELS : 1];
};

DEVICE void place_voxel(const Launch& launch, const Shared& shared, const Job& job, u64 index, Voxels& voxels, u32 slot) {
  bool inside = index < (u64)job.voxels;
  u32 at[3], to[3];
  at[2] = peel(index, job.size[2], job.by_size[2]);
  at[1] = peel(index, job.size[1], job.by_size[1]);
  at[0] = (u32)index;
  u64 src = 0, dst = 0;
  UNROLL for (int k = 0; k < 3; ++k) inside &= (to[k] = at[k] + job.start[k]) < job.extent[k];
  if (inside) {
    UNROLL for (int k = 0; k < 3; ++k) src += src_offset(job, k, at[k]), dst += to[k] * job.dst_stride[k];
    if (MODE == BLEND) {
      REAL weight = 1;
      UNROLL for (int k = 0; k < 3; ++k) weight *= axis_weight(shared, job, k, at[k]);
      voxels.parts[slot] = add_weight(weight_sum(launch, job, to[0], to[1], to[2]), weight);
    }
  }
  voxels.src[slot] = src;
  voxels.dst[slot] = inside ? (i64)dst : DROPPED;
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  __shared__ Voxels voxels;
  for (u32 slot = threadIdx.x; slot < shared.block_size; slot += blockDim.x)
    place_voxel(launch, shared, job, (u64)block * shared.block_size + slot, voxels, slot);
  __syncthreads();

  const u32 elements = shared.block_size * job.channels;
  const u32 inner = shared.along_c ? job.channels : shared.block_size;
  const u64 by_inner = shared.along_c ? job.by_channels : shared.by_block_size;
  for (u32 first = threadIdx.x; first < elements; first += IN_FLIGHT * blockDim.x) {
    struct {
      Address to;
      REAL old;
      IN element;
      u32 slot;
      bool wanted;
    } moves[IN_FLIGHT] = {};
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      u32 index = first + k * blockDim.x, slow = least(index, elements - 1), fast = peel(slow, inner, by_inner);
      u32 slot = moves[k].slot = shared.along_c ? slow : fast, channel = shared.along_c ? fast : slow;
      Address from = launch.buffer[0] + job.src + voxels.src[slot] + channel * job.src_channel;
      moves[k].to = launch.buffer[1] + job.dst + voxels.dst[slot] + channel * job.dst_channel;
      moves[k].wanted = (index < elements) & (voxels.dst[slot] != DROPPED);
      moves[k].element = load<IN>(from);
      if (moves[k].wanted) moves[k].old = load_old(moves[k].to);
    }
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
      if (!moves[k].wanted) continue;
      Parts parts = MODE == BLEND ? voxels.parts[moves[k].slot] : Parts{1, shared.share};
      store(moves[k].to, fold(moves[k].old, moves[k].element, parts));
    }
  }
}
