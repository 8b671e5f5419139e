// Lets a host compiler build a kernel's GPU source for runtime.cpp.
struct StandinIndex { unsigned x, y, z; };
extern "C" StandinIndex standin_thread, standin_block, standin_block_size;
extern "C" void standin_barrier();
extern "C" void* standin_access(unsigned long address, unsigned long size);

#define threadIdx standin_thread
#define blockIdx standin_block
#define blockDim standin_block_size
#define __syncthreads standin_barrier
#define __shared__ static
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define GLOBAL(T, address) ((T*)standin_access(address, sizeof(T)))

#define STANDIN_ENTRY                                                     \
  extern "C" { unsigned long standin_argument_bytes = sizeof(Arguments); } \
  extern "C" void standin_entry(const void* bytes) { KERNEL_NAME(*(const Arguments*)bytes); }
