package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/kernels/cuda/internal/library"
)

// The constants of cuda.h, cublas_api.h and library_types.h.
const (
	errOutOfMemory, errNoDevice           = 2, 100
	attributeMajor, attributeMinor        = 75, 76
	streamNonBlocking, captureThreadLocal = 1, 1
	hostAllocDeviceMap                    = 2
	realF32, realF16, realBF16            = 0, 2, 14
	opN, opT                              = 0, 1
	compute32F, gemmDefault               = 68, -1
	disallowReducedPrecisionReduction     = 16
)

// handle is an opaque pointer of the driver's, and address a place in the device's memory.
type (
	handle  uintptr
	address uintptr
)

// driver is the functions of libcuda. Each tag is the versioned symbol that the headers give the
// function's name.
type driver struct {
	GetVersion         func(version *int32) int32                                               `symbol:"cuDriverGetVersion"`
	Init               func(flags uint32) int32                                                 `symbol:"cuInit"`
	GetErrorString     func(code int32, text **byte) int32                                      `symbol:"cuGetErrorString"`
	DeviceGetCount     func(count *int32) int32                                                 `symbol:"cuDeviceGetCount"`
	DeviceGet          func(device *int32, ordinal int32) int32                                 `symbol:"cuDeviceGet"`
	DeviceGetName      func(name *byte, size, device int32) int32                               `symbol:"cuDeviceGetName"`
	DeviceGetAttribute func(value *int32, attribute, device int32) int32                        `symbol:"cuDeviceGetAttribute"`
	PrimaryCtxRetain   func(context *handle, device int32) int32                                `symbol:"cuDevicePrimaryCtxRetain"`
	CtxPush            func(context handle) int32                                               `symbol:"cuCtxPushCurrent_v2"`
	CtxPop             func(context *handle) int32                                              `symbol:"cuCtxPopCurrent_v2"`
	ModuleLoadData     func(module *handle, image *byte) int32                                  `symbol:"cuModuleLoadData"`
	ModuleGetFunction  func(function *handle, module handle, name string) int32                 `symbol:"cuModuleGetFunction"`
	StreamCreate       func(stream *handle, flags uint32) int32                                 `symbol:"cuStreamCreate"`
	StreamSynchronize  func(stream handle) int32                                                `symbol:"cuStreamSynchronize"`
	BeginCapture       func(stream handle, mode int32) int32                                    `symbol:"cuStreamBeginCapture_v2"`
	EndCapture         func(stream handle, graph *handle) int32                                 `symbol:"cuStreamEndCapture"`
	GraphInstantiate   func(exec *handle, graph handle, flags uint64) int32                     `symbol:"cuGraphInstantiateWithFlags"`
	GraphLaunch        func(exec, stream handle) int32                                          `symbol:"cuGraphLaunch"`
	GraphDestroy       func(graph handle) int32                                                 `symbol:"cuGraphDestroy"`
	GraphExecDestroy   func(exec handle) int32                                                  `symbol:"cuGraphExecDestroy"`
	MemAlloc           func(at *address, size uintptr) int32                                    `symbol:"cuMemAlloc_v2"`
	MemFree            func(at address) int32                                                   `symbol:"cuMemFree_v2"`
	Memset             func(at address, value uint8, size uintptr, stream handle) int32         `symbol:"cuMemsetD8Async"`
	MemHostAlloc       func(at *unsafe.Pointer, size uintptr, flags uint32) int32               `symbol:"cuMemHostAlloc"`
	MemFreeHost        func(at unsafe.Pointer) int32                                            `symbol:"cuMemFreeHost"`
	MemcpyDtoD         func(dst, src address, size uintptr, stream handle) int32                `symbol:"cuMemcpyDtoDAsync_v2"`
	MemcpyHtoD         func(dst address, src unsafe.Pointer, size uintptr, stream handle) int32 `symbol:"cuMemcpyHtoDAsync_v2"`
	MemcpyDtoH         func(dst unsafe.Pointer, src address, size uintptr, stream handle) int32 `symbol:"cuMemcpyDtoHAsync_v2"`

	LaunchKernel func(function handle, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes uint32,
		stream handle, params *unsafe.Pointer, extra uintptr) int32 `symbol:"cuLaunchKernel"`
}

// blas is the functions of cuBLAS.
type blas struct {
	BlasCreate       func(blas *handle) int32                          `symbol:"cublasCreate_v2"`
	BlasSetStream    func(blas, stream handle) int32                   `symbol:"cublasSetStream_v2"`
	BlasSetWorkspace func(blas handle, at address, size uintptr) int32 `symbol:"cublasSetWorkspace_v2"`
	BlasSetMathMode  func(blas handle, mode int32) int32               `symbol:"cublasSetMathMode"`

	Gemm func(blas handle, opA, opB, m, n, k int32, alpha *float32, a address, aType, lda int32, b address, bType, ldb int32,
		beta *float32, c address, cType, ldc, compute, algorithm int32) int32 `symbol:"cublasGemmEx"`

	GemmStrided func(blas handle, opA, opB, m, n, k int32, alpha *float32, a address, aType, lda int32, aStride int64,
		b address, bType, ldb int32, bStride int64, beta *float32, c address, cType, ldc int32, cStride int64,
		batch, compute, algorithm int32) int32 `symbol:"cublasGemmStridedBatchedEx"`

	GemmTabled func(blas handle, opA, opB, m, n, k int32, alpha *float32, a address, aType, lda int32, b address, bType, ldb int32,
		beta *float32, c address, cType, ldc, batch, compute, algorithm int32) int32 `symbol:"cublasGemmBatchedEx"`
}

var loadDriver = sync.OnceValues(func() (*driver, error) {
	d := new(driver)
	if err := library.Bind(d, "libcuda.so.1"); err != nil {
		return nil, fmt.Errorf("cuda: there is no NVIDIA driver: %w", err)
	}
	return d, nil
})

// check turns a code of the driver into an error.
func (d *driver) check(doing string, code int32) error {
	switch code {
	case 0:
		return nil
	case errOutOfMemory:
		return fmt.Errorf("cuda: %s: the GPU is out of memory", doing)
	case errNoDevice:
		return errors.New("cuda: the driver finds no GPU")
	}
	var text *byte
	d.GetErrorString(code, &text) // which leaves it nil for an unknown code
	return fmt.Errorf("cuda: %s: %s (error %d)", doing, library.String(text), code)
}

func checkBlas(doing string, status int32) error {
	const allocFailed = 3
	switch status {
	case 0:
		return nil
	case allocFailed:
		return fmt.Errorf("cuda: %s: the GPU is out of memory", doing)
	}
	return fmt.Errorf("cuda: %s: cuBLAS returned status %d", doing, status)
}
