// The only way that kernels reach the user's arrays.
#pragma once
#include "platform.h"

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

// On a GPU the address must be a multiple of sizeof(T). On the CPU any address will do.
template <class T> DEVICE T load(Address address) {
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
#if RPP3D_CPU
  COPY_BYTES((void*)address, &value, sizeof(T));
#else
  typedef typename Bits<sizeof(T)>::type Raw;
  *GLOBAL(Raw, address) = bit_cast<Raw>(value);
#endif
}
