// The threads of a block, as fibers that take turns at each barrier and shuffle.

// switchStack saves the x86-64 registers that a call must keep, and goes on from another stack.
// swapcontext would make a system call each time, which is most of the time of a test.
extern "C" __attribute__((visibility("hidden"))) void switchStack(void **save, void *next);
asm(".text; switchStack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
    "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

extern "C" {
struct Index { unsigned x, y; } threadIdx, blockIdx;
}

namespace {
const size_t MAX_THREADS = 1024, STACK_WORDS = 8192 + 8;
alignas(16) void *stacks[MAX_THREADS][STACK_WORDS];
void *scheduler, *fibers[MAX_THREADS];

enum Stop : char { ENDED, BARRIER, SHUFFLE } stops[MAX_THREADS];
// epoch counts all the blocks that have run, firstEpoch is that of the launch's first, and interval
// counts the barriers of the present block. shuffles counts its shuffles.
unsigned epoch, firstEpoch, interval, shuffles;
const Kernel *running;
const void *parameter;

void stop(Stop why) {
  stops[threadIdx.x] = why;
  switchStack(&fibers[threadIdx.x], scheduler);
}

void fiber() {
  running->run(parameter);
  stop(ENDED);
}

void runFibers(unsigned threads) {
  for (unsigned t = 0; t < threads; t++) {
    stacks[t][STACK_WORDS - 2] = (void *)fiber; // where switchStack returns to, after six registers
    fibers[t] = &stacks[t][STACK_WORDS - 8];
  }
  // The order alternates, so that a missing barrier shows whichever way the data flows.
  static bool backward;
  do {
    backward = !backward;
    for (unsigned i = 0; i < threads; i++) {
      threadIdx.x = backward ? threads - 1 - i : i;
      switchStack(&scheduler, fibers[threadIdx.x]);
    }
    if (std::count(stops, stops + threads, stops[0]) != threads) failure = "threads disagree about a barrier or a shuffle";
    (stops[0] == BARRIER ? interval : shuffles)++;
  } while (stops[0] != ENDED && !failure);
}

void runGrid(const Kernel *kernel, const void *given, unsigned blocks, bool onFibers) {
  running = kernel, parameter = given, firstEpoch = epoch + 1;
  for (unsigned block = 0; block < blocks && !failure; block++) {
    blockIdx.x = blocks - 1 - block; // nothing may count on their order
    epoch++, interval = 0;
    if (onFibers) runFibers(kernel->threads);
    else for (threadIdx.x = 0; threadIdx.x < kernel->threads; threadIdx.x++) kernel->run(given);
  }
}
}

// What kernels call.
extern "C" {
void __syncthreads() { if (!withoutBarriers) stop(BARRIER); }
float __shfl_xor_sync(unsigned mask, float x, int distance) {
  static float offers[2][MAX_THREADS];
  if (mask != ~0u || distance >= 32 || running->threads % 32 != 0) failure = "a shuffle leaves its warp";
  float *offered = offers[shuffles % 2];
  offered[threadIdx.x] = x;
  stop(SHUFFLE);
  return offered[threadIdx.x ^ distance];
}
unsigned atomicOr(unsigned *p, unsigned x) { return std::exchange(*p, *p | x); }
unsigned atomicMax(unsigned *p, unsigned x) { return std::exchange(*p, std::max(*p, x)); }
float fromHalf(unsigned short bits) { return __half2float(__half_raw{bits}); }
unsigned short toHalf(float x) { return __half_raw(__float2half_rn(x)).x; }
}
