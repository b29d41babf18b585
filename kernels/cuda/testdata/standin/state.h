// The machine, its objects, and the controls that tests have.
namespace {
std::recursive_mutex mutex;
thread_local std::vector<CUcontext> contexts;
int devices = 1, major = 9, version = 13000, retains, captures;
bool dry = getenv("STANDIN_DRY") && !strcmp(getenv("STANDIN_DRY"), program_invocation_short_name);
bool withoutBarriers, skipsGraphs;
std::map<std::string, long long> counts;

CUresult refuse(const char *call, const char *why, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  fprintf(stderr, "stand-in: %s: %s\n", call, why);
  return code;
}
#define REQUIRE(condition) if (!(condition)) return refuse(__func__, #condition)
#define LOCK std::lock_guard<std::recursive_mutex> lock(mutex)
#define ENTER LOCK; if (contexts.empty()) return refuse(__func__, "no current context", CUDA_ERROR_INVALID_CONTEXT)

// failure is why the work that is running cannot go on, or null.
const char *failure;

struct Program;

struct Kernel {
  std::string source;
  unsigned pointers, threads;
  long long bytes;
  bool waitsForOthers, large;
  void (*run)(const void *parameter);
  // program is null unless the source is PTX.
  std::shared_ptr<Program> program;
};

struct Work {
  // counted is what it adds to, even when dry.
  std::vector<const char *> counted;
  long long bytes;
  std::function<void()> run;
  Kernel *kernel = nullptr;
};

struct Object {
  std::string kind;
  bool capturing = false;
  std::vector<Work> work, captured;
  Object *stream = nullptr;
  int mathMode = 0;
  Kernel kernel = {};
};
std::set<Object *> objects;

template <class Handle> CUresult make(Handle *out, const char *kind) {
  Object *object = new Object{kind};
  objects.insert(object);
  counts[kind]++;
  *out = (Handle)object;
  return CUDA_SUCCESS;
}
bool is(const void *handle, const char *kind) { return objects.count((Object *)handle) && ((Object *)handle)->kind == kind; }
CUresult destroy(void *handle, const char *kind) {
  ENTER;
  REQUIRE(is(handle, kind));
  objects.erase((Object *)handle);
  counts[kind]--;
  delete (Object *)handle;
  return CUDA_SUCCESS;
}

template <class T> T *reserve(size_t count, int protection) {
  return (T *)mmap(nullptr, count * sizeof(T), protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}
const size_t ARENA = size_t(64) << 30;
char *arena = reserve<char>(ARENA, PROT_NONE);
size_t top, inUse, capacity = ARENA;

// discard drops pages and their tables, which would slow every change of the arena's protection.
void discard(const void *p, size_t size) { mmap((void *)p, size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

using Regions = std::map<const char *, size_t>;
Regions allocations, pinned;
bool within(const Regions &regions, const void *p, size_t size) {
  auto next = regions.upper_bound((const char *)p);
  return next != regions.begin() && (--next, (const char *)p + size <= next->first + next->second);
}
bool onDevice(const void *p, size_t size) { return within(allocations, p, size); }
bool inArena(const void *p) { return p >= arena && p < arena + ARENA; }
bool onHost(const void *p) { return p && !inArena(p); }
}

extern "C" {
// standinSet describes the machine. spare is how many more bytes it has, or 0 for plenty.
void standinSet(int gpus, int capability, size_t spare) { LOCK; devices = gpus, major = capability, capacity = spare ? inUse + spare : ARENA; }
void standinSetDriver(int next) { version = next; }
void standinSetDry(bool on) { dry = on; }
// standinSkipGraphs makes a dry replay not even count its work, so that it takes no time.
void standinSkipGraphs(bool on) { skipsGraphs = on; }
void standinRemoveBarriers(bool on) { withoutBarriers = on; }
// standinCount returns how many objects of a kind there are, or how much work of a kind has run.
long long standinCount(const char *kind) { LOCK; return strcmp(kind, "byte in use") ? counts[kind] : inUse; }
// standinLeaks leaves out what lasts as long as the process: a stream with its cuBLAS workspace and staging memory.
int standinLeaks() {
  LOCK;
  return counts["graph"] + counts["exec"] + (allocations.size() - counts["blas"]) + std::max(0, int(pinned.size() - counts["stream"]));
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "refused by the stand-in", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = devices, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "stand-in"), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? major : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? !!getenv("STANDIN_PTX") : 1024;
  return CUDA_SUCCESS;
}
// The real NVRTC asks for the driver's cache of compiled code.
CUresult cuGetExportTable(const void **table, const CUuuid *) {
  static const size_t empty[64] = {};
  return *table = empty, CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuDriverGetVersion(int *out) { return *out = version, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  LOCK;
  return retains++, counts["retain"]++, *context = (CUcontext)&retains, CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  REQUIRE(context == (CUcontext)&retains && retains > 0);
  return contexts.push_back(context), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  ENTER;
  return *context = contexts.back(), contexts.pop_back(), CUDA_SUCCESS;
}

// What gorgonia's own CUDA machine calls besides.
CUresult cuCtxCreate(CUcontext *context, unsigned, CUdevice device) { return cuDevicePrimaryCtxRetain(context, device), cuCtxPushCurrent(*context); }
CUresult cuCtxDestroy(CUcontext) { LOCK; return contexts.clear(), retains--, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return contexts.clear(), cuCtxPushCurrent(context); }
CUresult cuCtxSynchronize() { ENTER; return CUDA_SUCCESS; }
int cudnnCreate(void **handle) { return *handle = &retains, 0; }
int cudnnDestroy(void *) { return 0; }
}
