// Everything that differs between hiprtc, NVRTC and a host compiler.
// hiprtc has no standard headers, and which integer names it predefines depends on the ROCm
// release, so kernels use only the names below.
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#if RPP3D_CPU
#define DEVICE inline __attribute__((always_inline))
#else
#define DEVICE __device__ __forceinline__
#endif

#if defined(__clang__) || defined(__CUDACC_RTC__)
#define UNROLL _Pragma("unroll")
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif
// Keeps a loop rolled, to spare registers. The arrays that it walks move up a place in each turn,
// as an index would put them in scratch memory.
#define ROLLED _Pragma("unroll 1")

// GLOBAL(T, address) points into device memory. Naming the address space gets global loads; a
// bare cast gets the slower ones that must first work out which memory is meant.
#if defined(__CUDACC_RTC__)
#define GLOBAL(T, address) ((T*)__cvta_global_to_generic(address))
#define KERNEL_ARGUMENT const __grid_constant__
#define COPY_BYTES memcpy
typedef uint4 u32x4;
#else
#if defined(__AMDGCN__)
#define GLOBAL(T, address) ((__attribute__((address_space(1))) T*)(address))
#elif !defined(GLOBAL)
#define GLOBAL(T, address) ((T*)(address))
#endif
#define KERNEL_ARGUMENT const
#define COPY_BYTES __builtin_memcpy
typedef u32 u32x4 __attribute__((vector_size(16)));
#endif

// A kernel's one argument, where it lies. Given the parameter itself, AMD's compiler copies all of
// it to scratch memory once a kernel reads it in more than a few hundred places.
template <class T> DEVICE const T& in_place(const T& argument) {
#if defined(__AMDGCN__)
  return *(const T*)__builtin_amdgcn_kernarg_segment_ptr();
#else
  return argument;
#endif
}

template <class T> DEVICE void store_whole(u64 address, T bits) { *GLOBAL(T, address) = bits; }
#if defined(__CUDACC_RTC__)
// Left to itself, NVRTC splits a store of several floats into one for each.
DEVICE void store_whole(u64 address, u64 bits) {
  asm volatile("st.global.u64 [%0], %1;" ::"l"(address), "l"(bits) : "memory");
}
DEVICE void store_whole(u64 address, u32x4 bits) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
}
#endif

// A host's store of 16 aligned bytes that does not first read their cache line, and what must follow
// such stores before another thread may read them.
#if RPP3D_CPU && defined(__SSE2__) && !RPP3D_CHECKED
#define HAS_STREAMING 1
typedef i64 i64x2 __attribute__((vector_size(16)));
#if defined(__clang__)
DEVICE void store_streaming(u64 address, i64x2 bits) { __builtin_nontemporal_store(bits, (i64x2*)address); }
#else
DEVICE void store_streaming(u64 address, i64x2 bits) { __builtin_ia32_movntdq((i64x2*)address, bits); }
#endif
DEVICE void end_streaming() { __builtin_ia32_sfence(); }
#endif

// Relaxed atomics on words of 32 or 64 bits in device memory. Kernels use those of atomics.h.
#if defined(__CUDACC_RTC__)
template <class T> DEVICE T atomic_compare_exchange(u64 address, T expected, T value) { return atomicCAS(GLOBAL(T, address), expected, value); }
template <class T> DEVICE T atomic_fetch_add(u64 address, T amount) { return atomicAdd(GLOBAL(T, address), amount); }
#else
template <class T> DEVICE T atomic_compare_exchange(u64 address, T expected, T value) {
  __atomic_compare_exchange_n(GLOBAL(T, address), &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
template <class T> DEVICE T atomic_fetch_add(u64 address, T amount) { return __atomic_fetch_add(GLOBAL(T, address), amount, __ATOMIC_RELAXED); }
#endif

// The upper half of a 128-bit product.
DEVICE u64 multiply_high(u64 a, u64 b) {
#if defined(__CUDACC_RTC__)
  return __umul64hi(a, b);
#else
  return (u64)(((unsigned __int128)a * b) >> 64);
#endif
}

// Byte k of the result is byte number (selector >> 4k) & 7 of the pair low, high.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
#if defined(__CUDACC_RTC__)
  return __byte_perm(low, high, selector);
#else
  u64 pair = (u64)high << 32 | low;
  u32 word = 0;
  UNROLL for (int k = 0; k < 4; ++k) word |= (u32)(u8)(pair >> 8 * (selector >> 4 * k & 7)) << 8 * k;
  return word;
#endif
}

// The 32 bits of the pair low, high that start at `bit`, from 0 to 31.
DEVICE u32 funnel(u32 low, u32 high, u32 bit) {
#if defined(__CUDACC_RTC__)
  return __funnelshift_r(low, high, bit);
#else
  return (u32)(((u64)high << 32 | low) >> (bit & 31));
#endif
}

// Instructions for float16. numbers.h has the portable twins.
#if defined(__CUDACC_RTC__)
#define HAS_HALF 1
DEVICE f32 half_to_float(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
DEVICE u16 float_to_half(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#elif defined(__AMDGCN__)
#define HAS_HALF 1
DEVICE f32 half_to_float(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
DEVICE u16 float_to_half(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }
#endif

// C's maths: built-ins on a host, the device library on a GPU.
#if defined(__CUDACC_RTC__) || defined(__AMDGCN__)
#define MATH(name) ::name
#else
#define MATH(name) __builtin_##name
#endif
DEVICE f32 absolute(f32 x) { return MATH(fabsf)(x); }
DEVICE f64 absolute(f64 x) { return MATH(fabs)(x); }
DEVICE f32 round_even(f32 x) { return MATH(rintf)(x); }
DEVICE f64 round_even(f64 x) { return MATH(rint)(x); }
DEVICE f32 square_root(f32 x) { return MATH(sqrtf)(x); }
DEVICE f64 square_root(f64 x) { return MATH(sqrt)(x); }
DEVICE f32 round_down(f32 x) { return MATH(floorf)(x); }
DEVICE f64 round_down(f64 x) { return MATH(floor)(x); }

// The hardware's base-2 logarithm, power and root, good to about 1e-7. maths.h has the portable twins.
#if defined(__CUDACC_RTC__)
#define HAS_DEVICE_MATH 1
DEVICE f32 quick_log2(f32 x) { asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 quick_exp2(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 quick_square_root(f32 x) { asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
#elif defined(__AMDGCN__)
#define HAS_DEVICE_MATH 1
DEVICE f32 quick_log2(f32 x) { return __builtin_amdgcn_logf(x); }
DEVICE f32 quick_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
DEVICE f32 quick_square_root(f32 x) { return __builtin_amdgcn_sqrtf(x); }
#endif
