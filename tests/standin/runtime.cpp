// A stand-in for libamdhip64, with two devices. A module is a kernel's GPU source built for the
// host (see prelude.h), and a launch runs every thread of the grid as a fiber. Each access must be
// aligned and inside an allocation, and streams can be held to see what runs late.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

enum { OK = 0, INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_HANDLE = 400,
       NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };

struct Index { unsigned x, y, z; };
struct Allocation { size_t size; int device; };
struct Module { void* library; int device; };
struct Function { void (*entry)(const void*); size_t argument_bytes; int device; };

constexpr int HOST = -1, MAX_THREADS = 1024, STACK_BYTES = 1 << 16;
static std::recursive_mutex mutex;
static std::map<uintptr_t, Allocation> allocations;
static std::vector<std::function<void()>> waiting;
static thread_local int current_device;
static thread_local int last_error;  // kept until it is read, as in ROCm 7
static int running_device;
static bool held, faulted;
#define LOCK std::lock_guard<std::recursive_mutex> guard(mutex)

extern "C" {
Index standin_thread, standin_block, standin_block_size;
struct { long launches, uploads, stream, device, fail_next, capturing, threads; } standin_state;
void standin_switch(void** from, void* to);
}

asm(R"(
.text
.hidden standin_switch
.globl standin_switch
standin_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

static void *scheduler, *fibers[MAX_THREADS];
static bool finished[MAX_THREADS];
static const Function* running;
static const void* running_arguments;
alignas(64) static char stacks[MAX_THREADS][STACK_BYTES + 64];

static void fiber_main() {
  running->entry(running_arguments);
  finished[standin_thread.x] = true;
  standin_switch(&fibers[standin_thread.x], scheduler);
}

// Threads run to each barrier in turn, upwards in even blocks and downwards in odd ones, so a
// missing barrier shows in one or the other. All must reach every barrier.
static void run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; ++t) {
    void** top = (void**)(stacks[t] + STACK_BYTES) - 2;
    *top = (void*)fiber_main;
    fibers[t] = top - 6;
    finished[t] = false;
  }
  for (unsigned done = 0; !done;) {
    for (unsigned k = 0; k < threads; ++k) {
      unsigned t = standin_thread.x = standin_block.x % 2 ? threads - 1 - k : k;
      standin_switch(&scheduler, fibers[t]);
      done += finished[t];
    }
    faulted |= done && done < threads;
  }
}

static bool is_inside(uintptr_t address, size_t size, int device) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return false;
  --found;
  return address + size <= found->first + found->second.size && found->second.device == device;
}

static int submit(std::function<void()> work) {
  if (held) waiting.push_back(work);
  else work();
  bool failed = faulted;
  faulted = false;
  return failed ? ILLEGAL_ADDRESS : OK;
}

extern "C" {

void standin_barrier() { standin_switch(&fibers[standin_thread.x], scheduler); }

void* standin_access(uintptr_t address, size_t size) {
  alignas(16) static char nowhere[4096];
  if (address % size == 0 && is_inside(address, size, running_device)) return (void*)address;
  faulted = true;
  return nowhere;
}

void* standin_allocate(size_t size, int device) {
  LOCK;
  void* memory = aligned_alloc(256, size / 256 * 256 + 256);
  if (size < 1 << 26) memset(memory, 0xCD, size);
  allocations[(uintptr_t)memory] = {size, device};
  return memory;
}

void standin_free(void* memory) {
  LOCK;
  submit([=] { allocations.erase((uintptr_t)memory), free(memory); });
}

int standin_hold(int hold) {
  LOCK;
  held = hold;
  if (hold) return OK;
  return submit([] {
    for (auto& work : waiting) work();
    waiting.clear();
  });
}

int hipGetDeviceCount(int* count) { return *count = 2, OK; }
int hipGetDevice(int* device) { return *device = current_device, OK; }
int hipSetDevice(int device) { return device > 1 ? INVALID_DEVICE : (current_device = device, OK); }
int hipRuntimeGetVersion(int* version) { return *version = 60342134, OK; }
int hipGetLastError() { return std::exchange(last_error, OK); }

int hipGetDevicePropertiesR0600(char* properties, int device) {
  if (device > 1) return INVALID_DEVICE;
  strcpy(properties, "stand-in");
  *(int*)(properties + 308) = device ? 32 : 64;  // warpSize
  strcpy(properties + 1160, device ? "gfx1100" : "gfx942:sramecc+:xnack-");
  return OK;
}

// The image is its size, then a shared library.
int hipModuleLoadData(Module** module, const char* image) {
  LOCK;
  char path[] = "/tmp/standin-XXXXXX";
  int file = mkstemp(path);
  size_t size;
  memcpy(&size, image, sizeof size);
  bool written = write(file, image + sizeof size, size) == (ssize_t)size;
  close(file);
  void* library = written ? dlopen(path, RTLD_NOW) : nullptr;
  unlink(path);
  *module = new Module{library, current_device};
  return library ? OK : INVALID_IMAGE;
}

int hipModuleGetFunction(Function** function, Module* module, const char* name) {
  if (!dlsym(module->library, name)) return NOT_FOUND;
  *function = new Function{(void (*)(const void*))dlsym(module->library, "standin_entry"),
                           *(size_t*)dlsym(module->library, "standin_argument_bytes"), module->device};
  return OK;
}

int hipModuleLaunchKernel(Function* function, unsigned blocks, unsigned gy, unsigned gz, unsigned threads,
                          unsigned by, unsigned bz, unsigned, void* stream, void** parameters, void** extra) {
  LOCK;
  if (long status = standin_state.fail_next) return standin_state.fail_next = 0, last_error = status;
  if (function->device != current_device) return INVALID_HANDLE;
  if (parameters || extra[0] != (void*)1 || extra[2] != (void*)2 || extra[4] != (void*)3) return INVALID_VALUE;
  if (*(size_t*)extra[3] != function->argument_bytes || gy * gz * by * bz != 1) return INVALID_VALUE;
  if (!blocks || !threads || threads > MAX_THREADS || (uint64_t)blocks * threads >> 32) return INVALID_VALUE;
  ++standin_state.launches, standin_state.stream = (long)stream, standin_state.device = current_device;
  standin_state.threads = threads;
  return submit([=, arguments = std::string((char*)extra[1], function->argument_bytes)] {
    running = function, running_arguments = arguments.data(), running_device = function->device;
    standin_block_size.x = threads;
    for (standin_block.x = blocks; standin_block.x--;) run_block(threads);
  });
}

int hipStreamIsCapturing(void*, int* status) { return *status = standin_state.capturing, OK; }
int hipHostMalloc(void** memory, size_t size, unsigned) { return *memory = standin_allocate(size, HOST), OK; }
int hipHostFree(void* memory) { return standin_hold(0), standin_free(memory), OK; }

int hipMemcpyHtoDAsync(void* device, void* host, size_t size, void*) {
  LOCK;
  if (!is_inside((uintptr_t)host, size, HOST) || !is_inside((uintptr_t)device, size, current_device))
    return INVALID_VALUE;
  ++standin_state.uploads;
  return submit([=] { memcpy(device, host, size); });
}

int hipMemcpyDtoHAsync(void* host, void* device, size_t size, void*) {
  LOCK;
  if (!is_inside((uintptr_t)device, size, current_device)) return INVALID_VALUE;
  return submit([=] { memcpy(host, device, size); });
}

int hipStreamSynchronize(void*) { return standin_hold(0); }

// An event counts its records that have yet to run.
int hipEventCreateWithFlags(int** event, unsigned) { return *event = new int(0), OK; }
int hipEventQuery(int* event) { return *event ? NOT_READY : OK; }
int hipEventSynchronize(int* event) { return *event ? standin_hold(0) : OK; }
int hipEventRecord(int* event, void*) {
  LOCK;
  ++*event;
  return submit([=] { --*event; });
}
}
