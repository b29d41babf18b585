// NVRTC and modules. An image is its source, which g++ compiles when the kernel first has to run.
namespace {
// builtIn is what CUDA C++ has without any header.
const char builtIn[] = R"(
#define __global__ static
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads, blocks)
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
extern "C" {
extern struct Index { unsigned x, y; } threadIdx, blockIdx;
void __syncthreads();
float __shfl_xor_sync(unsigned, float, int), fromHalf(unsigned short);
unsigned atomicOr(unsigned *, unsigned), atomicMax(unsigned *, unsigned);
unsigned short toHalf(float);
float fabsf(float), ceilf(float), floorf(float), sinf(float), cosf(float), expf(float), logf(float), log2f(float), sqrtf(float),
    tanhf(float), log1pf(float), expm1f(float), fmaxf(float, float), powf(float, float);
}
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
)";

std::vector<const Kernel *> loaded;

// describe reads what a source says of itself.
bool describe(Kernel &k) {
  const char *own = strstr(k.source.c_str(), "struct Pointers");
  const char *head = "struct Pointers { void *at[%u]; }; extern \"C\" __global__ void __launch_bounds__(%u, 1) %*[^{]{ // Moves %lld";
  k.waitsForOthers = own && strstr(own, "fold");
  return own && sscanf(own, head, &k.pointers, &k.threads, &k.bytes) == 3;
}

bool compileTogether(const std::vector<Kernel *> &kernels, bool optimised) {
  char folder[] = "/tmp/standinXXXXXX";
  if (!mkdtemp(folder)) return false;
  static int libraries; // dlopen knows a library by its name
  const std::string source = folder + std::string("/kernels.cpp"), library = folder + ("/" + std::to_string(libraries++)) + ".so";
  std::ofstream out(source);
  out << builtIn;
  std::string prelude;
  for (size_t i = 0; i < kernels.size(); i++) {
    // All begin alike, and once is enough.
    std::string text = kernels[i]->source;
    const size_t own = text.find("struct Pointers");
    if (i == 0) out << (prelude = text.substr(0, own));
    if (text.compare(0, own, prelude) != 0) return false;
    text.erase(text.find("extern \"C\""), 10);
    out << "namespace n" << i << " {\n" << text.substr(own) << "extern \"C\" void run" << i << "(const void *p) { step(*(const Pointers *)p); }\n}\n";
  }
  out.close();
  // A misaligned vector traps, as it does on a GPU.
  std::string command = "g++ -std=c++17 -w -pipe -fPIC -fno-exceptions -fno-asynchronous-unwind-tables -ffp-contract=off -fno-strict-aliasing";
  command += optimised ? " -O1" : " -O0";
  command += findsRaces ? " -fsanitize=thread --param tsan-instrument-func-entry-exit=0" : " -fsanitize=alignment -fsanitize-undefined-trap-on-error";
  command += " -c " + source + " -o " + source + ".o && ld -shared " + source + ".o -o " + library;
  void *opened = system(command.c_str()) == 0 ? dlopen(library.c_str(), RTLD_NOW) : nullptr;
  if (!opened) return fprintf(stderr, "stand-in: %s does not compile, or: %s\n", source.c_str(), dlerror()), false;
  for (size_t i = 0; i < kernels.size(); i++) kernels[i]->run = (void (*)(const void *))dlsym(opened, ("run" + std::to_string(i)).c_str());
  for (const std::string &file : {source, source + ".o", library}) unlink(file.c_str());
  return rmdir(folder) == 0;
}

bool compileFor(const std::vector<Work> &work) {
  // The kernels find their built-in functions here.
  static Dl_info self;
  if (!self.dli_fname && dladdr((void *)standinLeaks, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  for (bool large : {false, true}) {
    std::vector<Kernel *> fresh;
    for (const Work &w : work) {
      if (w.kernel && !w.kernel->run && w.kernel->large == large && !std::count(fresh.begin(), fresh.end(), w.kernel)) fresh.push_back(w.kernel);
    }
    if (!fresh.empty() && !compileTogether(fresh, large)) return false;
  }
  return true;
}
}

extern "C" {
// standinSource returns that of each kernel that has been loaded, and then an empty one.
const char *standinSource(size_t i) { LOCK; return i < loaded.size() ? loaded[i]->source.c_str() : ""; }

bool standinTranslates(const char *ptx) { LOCK; Kernel k = {ptx}; return translate(k); }

const char *nvrtcGetErrorString(nvrtcResult) { return "refused by the stand-in"; }
// No real NVRTC has this version, so none takes these images from a cache.
nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = *minor = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = 3, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int *archs) { return archs[0] = 70, archs[1] = 80, archs[2] = 90, NVRTC_SUCCESS; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram *p, const char *source, const char *, int, const char *const *, const char *const *) {
  return *p = (nvrtcProgram) new std::string(source), NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *p) { return delete (std::string *)*p, NVRTC_SUCCESS; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram, int count, const char *const *options) {
  return std::count(options, options + count, std::string("--fmad=false")) ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_OPTION;
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t *size) { return *size = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char *log) { return *log = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t *size) { return *size = ((std::string *)p)->size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char *image) { return strcpy(image, ((std::string *)p)->c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram p, size_t *size) { return nvrtcGetCUBINSize(p, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram p, char *image) { return nvrtcGetCUBIN(p, image); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  Kernel k = {(const char *)image};
  REQUIRE(getenv("STANDIN_PTX") ? translate(k) : describe(k));
  REQUIRE(k.pointers > 0 && 8 * k.pointers <= 4096 && k.threads > 0 && k.threads <= MAX_THREADS && captures == 0);
  make(module, "module");
  loaded.push_back(&(((Object *)*module)->kernel = k));
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  REQUIRE(is(module, "module") && !strcmp(name, "step"));
  return *function = (CUfunction)module, CUDA_SUCCESS;
}
}
