// Memory and copies.
namespace {
// All ones are a NaN in every format, and a bad index.
const int POISON = 0xff;

const char *lastCleared;
size_t lastClearedSize;

// invent gives a dry download zeros where the memory was last cleared, as flags are, and elsewhere about 0.75 in fp32.
void invent(char *dst, const char *src, size_t size) {
  memset(dst, 0x3f, size);
  if (lastCleared >= src && lastCleared + lastClearedSize <= src + size) memset(dst + (lastCleared - src), 0, lastClearedSize);
}

CUresult copy(CUstream stream, const char *kind, void *dst, const void *src, size_t size) {
  return submit(stream, {{kind}, (long long)size * (inArena(dst) + inArena(src)), [=] {
    stillOnDevice(dst, size), stillOnDevice(src, size);
    if (!failure) dry ? invent((char *)dst, (const char *)src, size) : (void)memcpy(dst, src, size);
  }});
}
}

extern "C" {
CUresult cuMemAlloc(CUdeviceptr *p, size_t size) {
  ENTER;
  REQUIRE(size > 0);
  const size_t PAGE = 4096, span = (size + 256 + PAGE - 1) / PAGE * PAGE;
  if (inUse + size > capacity || top + span > ARENA) return CUDA_ERROR_OUT_OF_MEMORY;
  char *start = arena + top;
  if (!dry) mprotect(start, span, PROT_READ | PROT_WRITE), memset(start, POISON, span), mprotect(start, span, PROT_NONE);
  allocations[start] = size, inUse += size, top += span;
  return *p = (CUdeviceptr)start, CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr p) {
  ENTER;
  char *start = (char *)p;
  REQUIRE(allocations.count(start) && captures == 0);
  if (inArena(start)) inUse -= allocations[start], discard(start, allocations[start]);
  allocations.erase(start);
  return CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void **p, size_t size, unsigned flags) {
  ENTER;
  REQUIRE(size > 0 && flags == CU_MEMHOSTALLOC_DEVICEMAP && captures == 0);
  return pinned[(char *)(*p = memset(malloc(size), POISON, size))] = size, CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void *p) {
  ENTER;
  REQUIRE(captures == 0 && pinned.erase((char *)p));
  return free(p), CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char value, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(onDevice((void *)p, size));
  return submit(stream, {{"clear"}, (long long)size, [=] {
    stillOnDevice((void *)p, size);
    if (dry) lastCleared = (const char *)p, lastClearedSize = size;
    else memset((void *)p, value, size);
  }});
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(idle(stream) && onDevice((void *)dst, size) && within(pinned, src, size));
  return counts["uploaded byte"] += size, copy(stream, "upload", (void *)dst, src, size);
}
CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(idle(stream) && onDevice((void *)src, size) && within(pinned, dst, size));
  return copy(stream, "download", dst, (void *)src, size);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  ENTER;
  REQUIRE(onDevice((void *)dst, size) && onDevice((void *)src, size));
  return copy(stream, "copy", (void *)dst, (void *)src, size);
}

// What gorgonia's own CUDA machine calls besides. Its memory is managed, so the host may touch it.
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = capacity - inUse, *total = capacity, CUDA_SUCCESS; }
CUresult cuMemAllocManaged(CUdeviceptr *p, size_t size, unsigned) {
  ENTER;
  *p = (CUdeviceptr)memset(aligned_alloc(256, size + 256 - size % 256), POISON, size);
  return allocations[(char *)*p] = size, CUDA_SUCCESS;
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
}
