// Sorts the voxels of a label into groups of classes, and notes which groups have any. A job is one
// layer of one sample. The groups of a layer share no voxel, so one number says where a voxel is.
//
//   MODE       VALUES    a voxel is in the group of the entry that has its value
//              CHANNELS  the layer has one group, and its entries are channels of 0 and 1
//              KEEP      there are no groups: a layer is a channel, with zeros outside the mask
//   SRC, MASK  element types; the label is in buffer 0, the result in 1, the mask in 2, tables in 3
//   STRIDED    whether either has gaps
#include "labels/voxels.h"

enum { VALUES, CHANNELS, KEEP };
constexpr u32 NOT_BINARY = 0;  // a flag; the others are those of the groups, which count from 1

struct Shared {
  f64 above;  // a voxel is in the mask where any of its channels is above this
  u32 mask_channels, block_voxels;
};

struct Group {
  u16 number;  // 0 for none
  u16 needs_mask;
};

struct Job {
  i64 first_block;
  Plane plane, mask;
  i64 channel_stride, mask_stride;
  i64 dst;
  i64 keys, groups, flags;  // offsets of the entries' i64 keys, ascending, and of their Groups
  u32 entries;
  Group positive, negative;  // of the values that have no entry
  Group unset;               // of a voxel that no channel among the entries has
};

DEVICE bool is_in_mask(const Launch& launch, const Shared& shared, const Job& job, i64 number) {
  // Float32 data is compared in float32, as NumPy compares it with a Python number.
  const f64 above = SAME<decltype(widen(MASK{})), f32> ? (f32)shared.above : shared.above;
  const Address at = address_of(launch.buffer[2], job.mask, number);
  bool is_in = false;
  ROLLED for (u32 c = 0; c < shared.mask_channels; ++c) is_in |= widen(load<MASK>(at + c * job.mask_stride)) > above;
  return is_in;
}

DEVICE void raise_flag(const Launch& launch, const Job& job, u32 flag) {
  const Address at = launch.buffer[3] + job.flags + 4 * flag;
  if (!load<u32>(at)) compare_exchange<u32>(at, 0, 1);
}

DEVICE i64 key_at(const Launch& launch, const Job& job, u32 entry) { return load<i64>(launch.buffer[3] + job.keys + 8 * entry); }
DEVICE Group group_at(const Launch& launch, const Job& job, u32 entry) { return load<Group>(launch.buffer[3] + job.groups + 4 * entry); }

DEVICE Group group_of_value(const Launch& launch, const Job& job, SRC element) {
  const auto x = widen(element);
  const Group other = x > 0 ? job.positive : x < 0 ? job.negative : Group{};
  if (!job.entries || (IS_REAL<decltype(widen(element))> && !(absolute((f64)x) < 0x1p63))) return other;
  const i64 key = (i64)x;
  u32 low = 0;
  for (u32 left = job.entries; left > 1; left -= left / 2)
    if (key_at(launch, job, low + left / 2) <= key) low += left / 2;
  const bool is_key = key_at(launch, job, low) == key && (decltype(x))key == x && (key < 0) == (x < 0);
  return is_key ? group_at(launch, job, low) : other;
}

DEVICE Group group_of_channels(const Launch& launch, const Job& job, i64 number) {
  const Address at = address_of(launch.buffer[0], job.plane, number);
  Group found = {};
  bool is_set = false;
  ROLLED for (u32 entry = 0; entry < job.entries; ++entry) {
    const auto x = widen(load<SRC>(at + key_at(launch, job, entry) * job.channel_stride));
    if (x == 0) continue;
    if (x != 1) raise_flag(launch, job, NOT_BINARY);
    const Group own = group_at(launch, job, entry);
    is_set = true, found = own.number ? own : found;
  }
  return is_set ? found : job.unset;
}

DEVICE void run(const Launch& launch, const Shared& shared, const Job& job, u32 block) {
  typedef Bits<sizeof(SRC)>::type Raw;
  const i64 begin = (i64)block * shared.block_voxels, end = least<i64>(begin + shared.block_voxels, job.plane.voxels);
  const Address dst = launch.buffer[1] + job.dst;
  Raw last = 0;
  Group group = MODE == VALUES ? group_of_value(launch, job, bit_cast<SRC>(last)) : Group{};
  u16 flagged = 0;
  each_voxel(launch.buffer[0], job.plane, begin, end, [&](SRC x, i64 number) {
    const Raw bits = bit_cast<Raw>(x);
    if (MODE == KEEP) return store<Raw>(dst + number * sizeof(Raw), bits && is_in_mask(launch, shared, job, number) ? bits : 0);
    if (MODE == CHANNELS) group = group_of_channels(launch, job, number);
    else if (bits != last) group = group_of_value(launch, job, x), last = bits;
    const u16 own = group.needs_mask && !is_in_mask(launch, shared, job, number) ? 0 : group.number;
    store(dst + number * sizeof own, own);
    if (own && own != flagged) raise_flag(launch, job, flagged = own);
  });
}

#include "common/entry.h"
