// A stand-in for the CUDA driver and cuBLAS, for tests only. It runs kernels.cu on the CPU.
//
// It is strict. It defines the functions against NVIDIA's own headers, so that names and types must
// match. It refuses a call without a context, a pointer that is not the device's, a bad leading
// dimension or type, and a launch past the limits. Device memory faults if the host touches it.
// It cannot show asynchrony, tensor cores, the real behaviour of cuBLAS, or speed.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <cublas_v2.h>
#include <cuda.h>

// switchStack saves the x86-64 registers that a call must keep, and goes on from another stack.
// swapcontext would make a system call each time, which is most of the time of a test.
extern "C" __attribute__((visibility("hidden"))) void switchStack(void **save, void *next);
asm(".text; switchStack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
    "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

namespace {
struct Index { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
void *scheduler, *fibers[1024];
void __syncthreads() { switchStack(&fibers[threadIdx.x], scheduler); }
unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
void atomicOr(unsigned *p, unsigned v) { *p |= v; }
void atomicMax(unsigned *p, unsigned v) { *p = std::max(*p, v); }
}
using std::min;
using std::signbit;
#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(n)
#include "../kernels.cu"

namespace {
using Work = std::function<void()>;
struct Object {
  std::string kind;
  bool capturing = false;
  std::vector<Work> work; // of a capture or a graph
  Object *stream = nullptr;
  int mathMode = 0;
};

std::recursive_mutex mutex;
std::set<Object *> objects;
std::map<CUdeviceptr, size_t> allocations;
const size_t ARENA = size_t(16) << 30;
char *arena = (char *)mmap(nullptr, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
size_t top, inUse, capacity = ARENA;
int devices = 1, major = 9, retains, graphLaunches;
long long uploaded;
thread_local std::vector<CUcontext> contexts;

CUresult refuse(const char *call, const char *why, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  fprintf(stderr, "stand-in: %s: %s\n", call, why);
  return code;
}
#define REQUIRE(condition) if (!(condition)) return refuse(__func__, #condition)
#define ENTER std::lock_guard<std::recursive_mutex> lock(mutex); \
  if (contexts.empty()) return refuse(__func__, "no current context", CUDA_ERROR_INVALID_CONTEXT)

template <class Handle> CUresult make(Handle *out, const char *kind) {
  Object *object = new Object{kind};
  objects.insert(object);
  *out = (Handle)object;
  return CUDA_SUCCESS;
}
bool is(const void *handle, const char *kind) { return objects.count((Object *)handle) && ((Object *)handle)->kind == kind; }
CUresult destroy(void *handle, const char *kind) {
  ENTER;
  REQUIRE(is(handle, kind));
  objects.erase((Object *)handle);
  delete (Object *)handle;
  return CUDA_SUCCESS;
}
bool onDevice(const void *p, size_t size) {
  auto next = allocations.upper_bound((CUdeviceptr)p);
  return next != allocations.begin() && (--next, (CUdeviceptr)p + size <= next->first + next->second);
}
bool onHost(const void *p) { return p && (p < arena || p >= arena + ARENA); }
bool idle(CUstream stream) { return is(stream, "stream") && !((Object *)stream)->capturing; }

// reach opens the device's memory while work runs.
CUresult reach(const Work &work) {
  mprotect(arena, top, PROT_READ | PROT_WRITE);
  work();
  mprotect(arena, top, PROT_NONE);
  return CUDA_SUCCESS;
}
CUresult submit(void *stream, const Work &work) {
  REQUIRE(is(stream, "stream"));
  if (!((Object *)stream)->capturing) return reach(work);
  ((Object *)stream)->work.push_back(work);
  return CUDA_SUCCESS;
}

// runGrid gives each thread of a block a fiber, and switches at each barrier.
const Work *body;
std::vector<char> finished;
void fiber() {
  (*body)();
  finished[threadIdx.x] = true;
  __syncthreads();
}
void runGrid(unsigned blocks, unsigned threads, const Work &work) {
  const size_t WORDS = 4096 + 8;
  alignas(16) static void *stacks[MAX_THREADS][WORDS];
  body = &work, gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    finished.assign(threads, false);
    for (unsigned t = 0; t < threads; t++) {
      stacks[t][WORDS - 2] = (void *)fiber; // where switchStack returns to, after six registers
      fibers[t] = &stacks[t][WORDS - 8];
    }
    // The order alternates, so that a missing barrier shows whichever way the data flows.
    static bool backward;
    for (size_t done = 0; done < threads; backward = !backward) {
      for (unsigned i = 0; i < threads; i++) {
        threadIdx.x = backward ? threads - 1 - i : i;
        switchStack(&scheduler, fibers[threadIdx.x]);
      }
      done = std::count(finished.begin(), finished.end(), true);
      if (done != 0 && done != threads) fputs("stand-in: threads disagree about a barrier\n", stderr), abort();
    }
  }
}

template <class T> bool valid(T) { return true; }
template <class T> bool valid(T *p) { return !p || onDevice(p, 1); }
template <class... Params, size_t... I> Work bindParams(void (*kernel)(Params...), void **params, std::index_sequence<I...>) {
  if (!(valid(*(Params *)params[I]) && ...)) return nullptr;
  return std::bind(kernel, *(Params *)params[I]...);
}
template <class... Params> std::function<Work(void **)> binder(void (*kernel)(Params...)) {
  return [kernel](void **params) { return bindParams(kernel, params, std::index_sequence_for<Params...>()); };
}
std::map<std::string, std::function<Work(void **)>> kernels = {
    {"fused", binder(fused)}, {"joinBands", binder(joinBands)}, {"gather", binder(gather)}, {"scatter", binder(scatter)}};

// operandsFit checks that all that fused reads and writes lies within allocations.
bool operandsFit(const Grid *grid, const Instr *code, void *const *slots) {
  const int sizes[] = {4, 2, 2, 8, 8, 1};
  for (const Instr *in = code; in < code + grid->instrs; in++) {
    if (in->op != LOAD && in->op != UNIFORM && in->op < STORE) continue;
    long long low = in->at.offset, high = low, size = sizes[in->at.type];
    for (int axis = 0; axis < in->at.rank; axis++) {
      long long span = (long long)(in->at.shape[axis] - 1) * in->at.strides[axis];
      (span < 0 ? low : high) += span;
    }
    if (!onDevice((char *)slots[in->at.slot] + low * size, (high - low + 1) * size)) return false;
  }
  return true;
}

int typeOf(cudaDataType t) { return t == CUDA_R_32F ? F32 : t == CUDA_R_16BF ? BF16 : t == CUDA_R_16F ? F16 : -1; }

CUresult gemm(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const void *alpha,
              const void *a, cudaDataType aType, int lda, long long aStride, const void *b, cudaDataType bType, int ldb,
              long long bStride, const void *beta, void *c, cudaDataType cType, int ldc, long long cStride, int batch,
              cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  ENTER;
  REQUIRE(is(handle, "blas") && ((Object *)handle)->mathMode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  REQUIRE(compute == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT && onHost(alpha) && onHost(beta));
  REQUIRE(typeOf(aType) >= 0 && aType == bType && (cType == aType || cType == CUDA_R_32F) && (aType != CUDA_R_16BF || major >= 8));
  REQUIRE(m > 0 && n > 0 && k > 0 && batch > 0 && opA <= CUBLAS_OP_T && opB <= CUBLAS_OP_T && aStride >= 0 && bStride >= 0);
  auto fits = [batch](const void *p, cudaDataType t, bool turned, long long rows, long long cols, int lead, long long stride) {
    if (turned) std::swap(rows, cols);
    return lead >= rows && onDevice(p, ((batch - 1) * stride + (cols - 1) * lead + rows) * (t == CUDA_R_32F ? 4 : 2));
  };
  REQUIRE(fits(a, aType, opA, m, k, lda, aStride) && fits(b, bType, opB, k, n, ldb, bStride) && fits(c, cType, false, m, n, ldc, cStride));
  REQUIRE(batch == 1 || cStride >= (long long)ldc * (n - 1) + m);
  float scale = *(const float *)alpha, keep = *(const float *)beta;
  return submit(((Object *)handle)->stream, [=] {
    std::vector<float> left(size_t(m) * k), column(m);
    for (long long i = 0; i < batch; i++) {
      for (long long l = 0; l < k; l++)
        for (long long r = 0; r < m; r++) left[l * m + r] = load(a, typeOf(aType), i * aStride + (opA ? r * lda + l : l * lda + r));
      for (long long j = 0; j < n; j++) {
        std::fill(column.begin(), column.end(), 0);
        for (long long l = 0; l < k; l++) {
          float factor = load(b, typeOf(bType), i * bStride + (opB ? l * ldb + j : j * ldb + l));
          for (long long r = 0; r < m; r++) column[r] += left[l * m + r] * factor;
        }
        for (long long r = 0, at = i * cStride + j * ldc; r < m; r++, at++)
          store(c, typeOf(cType), at, scale * column[r] + (keep == 0 ? 0 : keep * load(c, typeOf(cType), at)));
      }
    }
  });
}

cublasStatus_t status(CUresult result) { return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE; }
cublasStatus_t configure(cublasHandle_t handle, bool sound, const std::function<void(Object *)> &change) {
  return status([&] {
    ENTER;
    REQUIRE(is(handle, "blas") && sound);
    change((Object *)handle);
    return CUDA_SUCCESS;
  }());
}
}

extern "C" {
// For tests: what the machine has, and what has happened on it.
void standinSet(int gpus, int capability, size_t bytes) { devices = gpus, major = capability, capacity = bytes ? bytes : ARENA; }
int standinLeaks() { return objects.size() + allocations.size() + retains; }
int standinGraphLaunches() { return graphLaunches; }
long long standinUploaded() { return uploaded; }

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "refused by the stand-in", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = devices, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "stand-in"), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? major : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : 1024;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  std::lock_guard<std::recursive_mutex> lock(mutex);
  return retains++, *context = (CUcontext)&retains, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  std::lock_guard<std::recursive_mutex> lock(mutex);
  REQUIRE(retains-- > 0);
  return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  REQUIRE(context == (CUcontext)&retains && retains > 0);
  return contexts.push_back(context), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  ENTER;
  return *context = contexts.back(), contexts.pop_back(), CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  for (auto &kernel : kernels) REQUIRE(strstr((const char *)image, (".entry " + kernel.first + "(").c_str()));
  return make(module, "module");
}
CUresult cuModuleUnload(CUmodule module) { return destroy(module, "module"); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  REQUIRE(is(module, "module") && kernels.count(name));
  return *function = (CUfunction)&kernels[name], CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING);
  return make(stream, "stream");
}
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream, "stream"); }
CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  REQUIRE(idle(stream));
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER;
  REQUIRE(idle(stream) && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  return ((Object *)stream)->capturing = true, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER;
  REQUIRE(is(stream, "stream") && !idle(stream));
  make(graph, "graph");
  ((Object *)*graph)->work.swap(((Object *)stream)->work);
  return ((Object *)stream)->capturing = false, CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
  ENTER;
  REQUIRE(is(graph, "graph") && flags == 0);
  make(exec, "exec");
  return ((Object *)*exec)->work = ((Object *)graph)->work, CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  ENTER;
  REQUIRE(is(exec, "exec") && idle(stream));
  return graphLaunches++, reach([exec] { for (auto &work : ((Object *)exec)->work) work(); });
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph, "graph"); }
CUresult cuGraphExecDestroy(CUgraphExec exec) { return destroy(exec, "exec"); }

CUresult cuMemAlloc(CUdeviceptr *p, size_t size) {
  ENTER;
  REQUIRE(size > 0);
  if (inUse + size > capacity || top + size > ARENA) return CUDA_ERROR_OUT_OF_MEMORY;
  allocations[*p = (CUdeviceptr)arena + top] = size;
  inUse += size, top += (size + 511) / 256 * 256;
  return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr p) {
  ENTER;
  REQUIRE(allocations.count(p));
  inUse -= allocations[p];
  if (allocations.erase(p), allocations.empty()) madvise(arena, top, MADV_DONTNEED), top = 0;
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char value, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(onDevice((void *)p, size));
  return submit(stream, [=] { memset((void *)p, value, size); });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(idle(stream) && onDevice((void *)dst, size) && onHost(src));
  return uploaded += size, reach([=] { memcpy((void *)dst, src, size); });
}
CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(idle(stream) && onDevice((void *)src, size) && onHost(dst));
  return reach([=] { memcpy(dst, (void *)src, size); });
}
CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream, void **params, void **extra) {
  ENTER;
  REQUIRE(gridX > 0 && gridX < 1u << 31 && blockX > 0 && blockX <= MAX_THREADS && gridY * gridZ * blockY * blockZ == 1 && !sharedBytes && !extra);
  Work work = (*(std::function<Work(void **)> *)function)(params);
  REQUIRE(work && "every pointer is the device's");
  bool fits = true;
  if (function == (CUfunction)&kernels["fused"]) {
    reach([&] {
      const Grid *g = *(Grid **)params[0];
      size_t floats = size_t(g->registers) * g->tileRows * g->tileCols;
      void *partials = *(void **)params[3], *spill = *(void **)params[4];
      fits = operandsFit(g, *(Instr **)params[1], *(void ***)params[2]) && (spill ? onDevice(spill, 4 * floats * gridX) : floats <= SHARED_FLOATS) &&
             (!g->reductions || onDevice(partials, size_t(4) * g->segments * g->bands * g->reductions * g->cols));
    });
  }
  REQUIRE(fits);
  return submit(stream, [=] { runGrid(gridX, blockX, work); });
}

// What gorgonia's own CUDA machine calls besides. Its memory is managed, so the host may touch it.
CUresult cuCtxCreate(CUcontext *context, unsigned, CUdevice device) { return cuDevicePrimaryCtxRetain(context, device), cuCtxPushCurrent(*context); }
CUresult cuCtxDestroy(CUcontext) { return contexts.clear(), cuDevicePrimaryCtxRelease(0); }
CUresult cuCtxSetCurrent(CUcontext context) { return contexts.clear(), cuCtxPushCurrent(context); }
CUresult cuCtxSynchronize() { ENTER; return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = capacity - inUse, *total = capacity, CUDA_SUCCESS; }
CUresult cuMemAllocManaged(CUdeviceptr *p, size_t size, unsigned) {
  ENTER;
  return allocations[*p = (CUdeviceptr)aligned_alloc(256, size + 256 - size % 256)] = size, CUDA_SUCCESS;
}
CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t size) {
  ENTER;
  REQUIRE(onDevice((void *)dst, size));
  return memcpy((void *)dst, src, size), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t size) {
  ENTER;
  REQUIRE(onDevice((void *)src, size));
  return memcpy(dst, (void *)src, size), CUDA_SUCCESS;
}
int cudnnCreate(void **handle) { return *handle = &retains, 0; }
int cudnnDestroy(void *) { return 0; }

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) { return status([&] { ENTER; return make(handle, "blas"); }()); }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return status(destroy(handle, "blas")); }
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return configure(handle, is(stream, "stream"), [=](Object *blas) { blas->stream = (Object *)stream; });
}
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *p, size_t size) {
  return configure(handle, onDevice(p, size) && (size_t)p % 256 == 0, [](Object *) {});
}
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return configure(handle, true, [=](Object *blas) { blas->mathMode = mode; });
}
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType aType, int lda, const void *b, cudaDataType bType, int ldb, const void *beta,
                            void *c, cudaDataType cType, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, opA, opB, m, n, k, alpha, a, aType, lda, 0, b, bType, ldb, 0, beta, c, cType, ldc, 0, 1, compute, algorithm));
}
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType aType, int lda, long long aStride, const void *b,
                                          cudaDataType bType, int ldb, long long bStride, const void *beta, void *c, cudaDataType cType,
                                          int ldc, long long cStride, int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, opA, opB, m, n, k, alpha, a, aType, lda, aStride, b, bType, ldb, bStride, beta, c, cType, ldc, cStride, batch, compute, algorithm));
}
}
