// Looks each voxel of a label up in a table, or masks an image where the label is negative.
//
//   MODE      RELABEL: a voxel that equals a key becomes its value
//             REGIONS: a key's value has a bit for each of eight channels
//             MASK:    there is no table
//   SRC, DST  element types
//   VALUE     the unsigned type of DST's size
//   SHORT     how many keys and values travel in the arguments
//
// Keys are compared by their bits. The host gives a short table a multiplier that sends each key
// to a slot of its own. A long one lies in buffer 2, sorted, and is searched.
#include "common/launch.h"
#include "common/numbers.h"

enum { RELABEL, REGIONS, MASK };
constexpr int SLOTS = 256;
typedef Bits<sizeof(SRC)>::type Key;

struct Shared {
  u64 key[SHORT];
  u64 multiplier;  // 0 for a long table
  u64 fill;
  i64 src_step, dst_step;  // from voxel to voxel, unless strided
  u32 keys, strided, block_voxels;
};

struct Job {
  i64 first_block;
  i64 src, dst, voxels;
  i64 row;  // where its values are in a long table
  i64 src_stride[3], dst_stride[3], channel_stride;
  u64 by_width, by_height;
  u32 width, height;
  u64 channels;  // a bit for each one to write
  VALUE value[SHORT];
};

DEVICE Key key_of(SRC x) {
  if constexpr (SAME<SRC, boolean>) return widen(x);
  else if constexpr (IS_REAL<decltype(widen(x))>) return widen(x) == 0 ? 0 : bit_cast<Key>(x);
  else return bit_cast<Key>(x);
}

// The result for a voxel that equals no key. For a mask, it is whether to fill.
DEVICE VALUE unmatched(SRC x) {
  if constexpr (MODE == RELABEL) return bit_cast<VALUE>(convert<DST>(x));
  else return MODE == MASK && widen(x) < 0;
}

DEVICE u32 slot_of(const Shared& shared, Key key) {
  if constexpr (sizeof(Key) == 1) return key;
  else if constexpr (sizeof(Key) == 8) return (u32)(key * shared.multiplier >> 56);
  else return key * (u32)shared.multiplier >> 24;
}

DEVICE VALUE value_at(const Job& job, u32 index) {
#if RPP3D_CPU || INLINE_JOBS
  return job.value[index];
#else
  VALUE value = 0;  // the job is in registers, which cannot be indexed
  UNROLL for (u32 k = 0; k < SHORT; ++k) value |= job.value[k] & (VALUE)-(i64)(k == index);
  return value;
#endif
}

struct Slots {
  Key key[SLOTS];
  VALUE value[SLOTS];
};

// No voxel that is sent to a free slot equals the first key. Bytes have a slot for every value.
DEVICE void clear_slot(Slots& slots, const Shared& shared, u32 slot) {
  if constexpr (sizeof(Key) == 1) slots.value[slot] = unmatched(bit_cast<SRC>((Key)slot));
  else slots.key[slot] = (Key)shared.key[0], slots.value[slot] = 0;
}

DEVICE void enter_key(Slots& slots, const Shared& shared, const Job& job, u32 k) {
  const Key key = (Key)shared.key[k];
  const u32 slot = slot_of(shared, key);
  slots.key[slot] = key, slots.value[slot] = value_at(job, k);
}

DEVICE VALUE look_up(const Slots& slots, const Shared& shared, SRC x) {
  if constexpr (MODE == MASK) return unmatched(x);
  const Key key = key_of(x);
  const u32 slot = slot_of(shared, key);
  const VALUE value = slots.value[slot];
  return sizeof(Key) == 1 || slots.key[slot] == key ? value : unmatched(x);
}

DEVICE VALUE search(const Launch& launch, const Shared& shared, const Job& job, SRC x) {
  const Key key = key_of(x);
  u32 low = 0;
  for (u32 left = shared.keys; left > 1; left -= left / 2)
    if (load<Key>(launch.buffer[2] + (low + left / 2) * sizeof(Key)) <= key) low += left / 2;
  if (load<Key>(launch.buffer[2] + low * sizeof(Key)) != key) return unmatched(x);
  return load<VALUE>(launch.buffer[2] + job.row + low * sizeof(VALUE));
}

struct Location {
  Address src, dst;
  u32 w;
};

DEVICE Location location_of(const Launch& launch, const Shared& shared, const Job& job, u64 flat) {
  const Address src = launch.buffer[0] + job.src, dst = launch.buffer[1] + job.dst;
  // One return: with an early one for the dense case, NVRTC 13.0 never finishes compiling.
  u32 w = 0, h = 0;
  if (shared.strided) w = peel(flat, job.width, job.by_width), h = peel(flat, job.height, job.by_height);
  const i64 src_step = shared.strided ? job.src_stride[0] : shared.src_step;
  const i64 dst_step = shared.strided ? job.dst_stride[0] : shared.dst_step;
  return {src + flat * src_step + h * job.src_stride[1] + w * job.src_stride[2],
          dst + flat * dst_step + h * job.dst_stride[1] + w * job.dst_stride[2], w};
}

// Calls write(channel, its offset) for each channel that the job writes.
template <class Write> DEVICE void each_channel(const Job& job, Write write) {
  if constexpr (MODE == RELABEL) {
    write(0, 0);
  } else {
    u32 channel = 0;
    for (u32 left = (u32)job.channels; left; left >>= 1, ++channel)
      if (left & 1) write(channel, channel * job.channel_stride);
  }
}

DEVICE void put(const Shared& shared, Address address, u32 channel, VALUE value) {
  if constexpr (MODE == RELABEL) store(address, value);
  else if constexpr (MODE == REGIONS) store(address, (VALUE)(value >> channel & 1));
  else if (value) store(address, (VALUE)shared.fill);
}

#if RPP3D_CPU

constexpr int RUN = 1024;
constexpr u32 FEW_KEYS = 32 / sizeof(Key);  // comparing whole vectors with these beats the slots

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  Slots slots;
  const bool few = MODE == MASK || (shared.multiplier && shared.keys <= FEW_KEYS);
  if (!few && shared.multiplier) {
    for (u32 slot = 0; slot < SLOTS; ++slot) clear_slot(slots, shared, slot);
    for (u32 k = 0; k < shared.keys; ++k) enter_key(slots, shared, job, k);
  }
  const i64 src_step = shared.strided ? job.src_stride[2] : shared.src_step;
  const i64 dst_step = shared.strided ? job.dst_stride[2] : shared.dst_step;
  const i64 end = least(job.voxels, (block + 1ll) * shared.block_voxels);
  for (i64 flat = (i64)block * shared.block_voxels; flat < end;) {
    const Location location = location_of(launch, shared, job, flat);
    const int count = (int)least<i64>(least<i64>(RUN, end - flat), shared.strided ? job.width - location.w : RUN);
    SRC x[RUN];
    VALUE y[RUN];
    if (src_step == sizeof(SRC)) for (int i = 0; i < count; ++i) x[i] = load<SRC>(location.src + i * sizeof(SRC));
    else for (int i = 0; i < count; ++i) x[i] = load<SRC>(location.src + i * src_step);
    if (few) {
      for (int i = 0; i < count; ++i) y[i] = unmatched(x[i]);
      for (u32 k = 0; MODE != MASK && k < shared.keys; ++k) {
        const Key key = (Key)shared.key[k];
        const VALUE value = job.value[k];
        for (int i = 0; i < count; ++i) y[i] = key_of(x[i]) == key ? value : y[i];
      }
    } else {
      for (int i = 0; i < count; ++i) y[i] = shared.multiplier ? look_up(slots, shared, x[i]) : search(launch, shared, job, x[i]);
    }
    VALUE any = MODE != MASK;
    for (int i = 0; MODE == MASK && i < count; ++i) any |= y[i];
    if (any) each_channel(job, [&](u32 channel, i64 offset) {
      const Address dst = location.dst + offset;
      if (dst_step == sizeof(VALUE)) for (int i = 0; i < count; ++i) put(shared, dst + i * sizeof(VALUE), channel, y[i]);
      else for (int i = 0; i < count; ++i) put(shared, dst + i * dst_step, channel, y[i]);
    });
    flat += count;
  }
}

#else

constexpr u32 PACKED = 16 / (sizeof(SRC) > sizeof(DST) ? sizeof(SRC) : sizeof(DST)), IN_FLIGHT = 4;

template <class T> struct Elements {
  T at[PACKED];
};

DEVICE void put(const Shared& shared, Address address, u32 channel, Elements<VALUE> y) {
  if constexpr (MODE == RELABEL) {
    store(address, y);
  } else if constexpr (MODE == REGIONS) {
    Pack pack = {};
    COPY_BYTES(&pack, &y, sizeof y);
    UNROLL for (int k = 0; k < 4; ++k) pack.word[k] = pack.word[k] >> channel & 0x01010101;
    COPY_BYTES(&y, &pack, sizeof y);
    store(address, y);
  } else {
    u32 count = 0;
    Elements<VALUE> fill;
    UNROLL for (u32 k = 0; k < PACKED; ++k) count += (u32)y.at[k], fill.at[k] = (VALUE)shared.fill;
    if (count == PACKED) {
      store(address, fill);
    } else if (count) {
      UNROLL for (u32 k = 0; k < PACKED; ++k) put(shared, address + k * sizeof(VALUE), channel, y.at[k]);
    }
  }
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  __shared__ Slots slots;
  if (MODE != MASK && shared.multiplier) {
    for (u32 slot = threadIdx.x; slot < SLOTS; slot += blockDim.x) clear_slot(slots, shared, slot);
    __syncthreads();
    for (u32 k = threadIdx.x; k < shared.keys; k += blockDim.x) enter_key(slots, shared, job, k);
    __syncthreads();
  }
  const i64 begin = (i64)block * shared.block_voxels;
  const u32 count = (u32)least<i64>(shared.block_voxels, job.voxels - begin);

  // Packs start after the `head`, if that aligns them in all arrays.
  Address src = launch.buffer[0] + job.src + begin * sizeof(SRC), dst = launch.buffer[1] + job.dst + begin * sizeof(DST);
  const u32 head = least((u32)(0 - dst) / (u32)sizeof(DST) % PACKED, count);
  src += head * sizeof(SRC), dst += head * sizeof(DST);
  const bool dense = !shared.strided && shared.src_step == sizeof(SRC) && shared.dst_step == sizeof(DST);
  const bool aligned = src % sizeof(Elements<SRC>) == 0 && (job.channels == 1 || job.channel_stride % sizeof(Elements<DST>) == 0);
  const u32 packs = dense && aligned && shared.multiplier ? (count - head) / PACKED : 0;
  for (u32 first = threadIdx.x; first < packs; first += IN_FLIGHT * blockDim.x) {
    Elements<SRC> x[IN_FLIGHT];
    UNROLL for (u32 g = 0; g < IN_FLIGHT; ++g) {
      const u32 pack = first + g * blockDim.x;  // a thread loads only what it alone will store
      x[g] = load<Elements<SRC>>(src + (pack < packs ? pack : first) * (u32)sizeof x[0]);
    }
    UNROLL for (u32 g = 0; g < IN_FLIGHT; ++g) {
      const u32 pack = first + g * blockDim.x;
      Elements<VALUE> y;
      UNROLL for (u32 k = 0; k < PACKED; ++k) y.at[k] = look_up(slots, shared, x[g].at[k]);
      if (pack < packs) each_channel(job, [&](u32 channel, i64 offset) { put(shared, dst + offset + pack * (u32)sizeof y, channel, y); });
    }
  }

  const u32 singles = count - packs * PACKED;
  for (u32 first = threadIdx.x; first < singles; first += IN_FLIGHT * blockDim.x) {
    SRC x[IN_FLIGHT];
    Address to[IN_FLIGHT];
    UNROLL for (u32 g = 0; g < IN_FLIGHT; ++g) {
      const u32 single = first + g * blockDim.x < singles ? first + g * blockDim.x : first;
      const Location location = location_of(launch, shared, job, begin + single + (single < head ? 0 : packs * PACKED));
      x[g] = load<SRC>(location.src), to[g] = location.dst;
    }
    UNROLL for (u32 g = 0; g < IN_FLIGHT; ++g) {
      const VALUE y = MODE == MASK || shared.multiplier ? look_up(slots, shared, x[g]) : search(launch, shared, job, x[g]);
      if (first + g * blockDim.x < singles) each_channel(job, [&](u32 channel, i64 offset) { put(shared, to[g] + offset, channel, y); });
    }
  }
}

#endif
#include "common/entry.h"
