// The only way that kernels reach the user's arrays.
#pragma once
#include "common/platform.h"

typedef u64 Address;

// Sixteen bytes of any dtype: the widest access that a GPU thread can make.
struct alignas(16) Pack {
  u32 word[4];
};

template <int BYTES> struct Bits;
template <> struct Bits<1> { typedef u8 type; };
template <> struct Bits<2> { typedef u16 type; };
template <> struct Bits<4> { typedef u32 type; };
template <> struct Bits<8> { typedef u64 type; };
template <> struct Bits<16> { typedef u32x4 type; };

template <class To, class From> DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  COPY_BYTES(&to, &from, sizeof(To));
  return to;
}

#if RPP3D_CHECKED
// The host writes a guard just below this address, which entry.h sets. In words, it is the begin
// and end of each range that may be touched, ascending, then their number, then a report.
#if RPP3D_CPU
static __thread Address guard_end;
#define OUT_OF_LINE static __attribute__((noinline))
#else
__shared__ Address guard_end;
#define OUT_OF_LINE __device__ __attribute__((noinline))
#endif

// A report is one word, so that it stays whole when many threads write theirs.
OUT_OF_LINE bool is_allowed(Address guard, Address address, u32 bytes, u32 stores) {
  u64 count = *GLOBAL(const u64, guard - 16), low = 0;
  Address ranges = guard - 16 - 16 * count;
  for (u64 high = count; low < high;) {
    u64 middle = (low + high) / 2;
    if (*GLOBAL(const u64, ranges + 16 * middle) <= address) low = middle + 1;
    else high = middle;
  }
  Address end = low ? *GLOBAL(const u64, ranges + 16 * low - 8) : 0;
  if (address < end && bytes <= end - address) return true;
  *GLOBAL(u64, guard - 8) = address << 2 | stores << 1 | 1;
  return false;
}
#endif

// On a GPU the address must be a multiple of sizeof(T). On the CPU any address will do.
template <class T> DEVICE T load(Address address) {
#if RPP3D_CHECKED
  if (!is_allowed(guard_end, address, sizeof(T), 0)) return T{};
#endif
#if RPP3D_CPU
  T value;
  COPY_BYTES(&value, (const void*)address, sizeof(T));
  return value;
#else
  typedef typename Bits<sizeof(T)>::type Raw;
  Raw raw = *GLOBAL(const Raw, address);
  return bit_cast<T>(raw);
#endif
}

template <class T> DEVICE void store(Address address, const T& value) {
#if RPP3D_CHECKED
  if (!is_allowed(guard_end, address, sizeof(T), 1)) return;
#endif
#if RPP3D_CPU
  COPY_BYTES((void*)address, &value, sizeof(T));
#else
  typedef typename Bits<sizeof(T)>::type Raw;
  store_whole(address, bit_cast<Raw>(value));
#endif
}
