// A stand-in for the CUDA driver, cuBLAS and NVRTC, for tests only. It compiles the kernels' own source
// with g++, and runs it on the CPU.
//
// It is strict. It defines the functions against NVIDIA's own headers, so that names and types must
// match. It refuses a call without a context, a pointer that is not the device's, a copy that is not
// from or to pinned memory, a bad leading dimension or type, a launch past the limits, and a call that
// would break a capture. Queued work waits until someone waits for it. New memory holds NaNs, and faults
// if the host touches it. It cannot show tensor cores, the real behaviour of cuBLAS, or speed.
//
//   STANDIN_RACES=1    checks every access of a kernel, for races and for its bounds
//   STANDIN_DRY=NAME   makes the program of that name count its work without doing it
//   STANDIN_PTX=1      shows a GPU that NVRTC does not know, so that the real one makes PTX, which is run as it is
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

// Each part builds on those before it.
#include "state.h"
#include "threads.h"
#include "races.h"
#include "arithmetic.h"
#include "ptx.h"
#include "compiler.h"
#include "streams.h"
#include "memory.h"
#include "blas.h"
