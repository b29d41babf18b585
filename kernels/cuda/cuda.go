// Package cuda is the back end for NVIDIA GPUs, on Linux. It needs no cgo: it loads the driver and
// cuBLAS 12 or 13 when it is first used. A program that imports it is linked dynamically.
//
//	vm, err := ampgorgonia.Wrap(g, solver, ampgorgonia.WithDevice(cuda.GPU(0)))
package cuda

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

//go:embed kernels.ptx
var ptx string

// GPU is a device, by the number that the driver gives it.
type GPU int

// Open serves ampgorgonia.WithDevice; programs have no need to call it.
func (g GPU) Open() (kernel.Device, error) { return open(int(g), 0) }

type device struct {
	*library
	name                  string
	major, minor          int32
	context, stream, blas handle
	functions             map[string]handle
	// undo frees what open has made.
	undo []func() error
	// failure is the first error of queued work since the last Wait.
	failure error
}

// open works in the given context, or else in the device's primary one.
func open(ordinal int, context handle) (_ kernel.Device, err error) {
	l, err := loadLibrary()
	if err != nil {
		return nil, err
	}
	d := &device{library: l, context: context, functions: map[string]handle{}}
	id, err := d.identify(ordinal)
	if err != nil {
		return nil, err
	}
	if context == 0 {
		if err := l.check("making a context", l.PrimaryCtxRetain(&d.context, id)); err != nil {
			return nil, err
		}
		d.undo = append(d.undo, func() error { return l.check("releasing the context", l.PrimaryCtxRelease(id)) })
	}
	if err := d.current(d.start); err != nil {
		return nil, cmp.Or(err, d.Close())
	}
	return d, nil
}

func (d *device) identify(ordinal int) (id int32, err error) {
	var count int32
	if err := d.check("starting the driver", d.Init(0)); err != nil {
		return 0, err
	} else if err := d.check("counting GPUs", d.DeviceGetCount(&count)); err != nil {
		return 0, err
	} else if ordinal < 0 || ordinal >= int(count) {
		return 0, fmt.Errorf("cuda: there is no GPU %d; the driver finds %d", ordinal, count)
	}
	name := make([]byte, 256)
	code := cmp.Or(d.DeviceGet(&id, int32(ordinal)), d.DeviceGetName(&name[0], 255, id),
		d.DeviceGetAttribute(&d.major, attributeMajor, id), d.DeviceGetAttribute(&d.minor, attributeMinor, id))
	d.name = string(bytes.TrimRight(name[:bytes.IndexByte(name, 0)], " "))
	return id, cmp.Or(d.check("asking about the GPU", code), d.Supports(mem.F16))
}

// blasWorkspace is what NVIDIA recommends for the H100, and more than older cards need. With its
// own workspace, cuBLAS allocates nothing while a graph is captured.
const blasWorkspace = 32 << 20

func (d *device) start() error {
	later := func(doing string, free func() int32) {
		d.undo = append(d.undo, func() error { return d.current(func() error { return d.check(doing, free()) }) })
	}
	var module handle
	if err := d.check("loading the kernels", d.ModuleLoadData(&module, ptx)); err != nil {
		return err
	}
	later("unloading the kernels", func() int32 { return d.ModuleUnload(module) })
	for _, name := range []string{"fused", "joinBands", "gather", "scatter"} {
		var function handle
		if err := d.check("finding a kernel", d.ModuleGetFunction(&function, module, name)); err != nil {
			return err
		}
		d.functions[name] = function
	}
	if err := d.check("making a stream", d.StreamCreate(&d.stream, streamNonBlocking)); err != nil {
		return err
	}
	later("destroying the stream", func() int32 { return d.StreamDestroy(d.stream) })
	var workspace address
	if err := d.check("allocating for cuBLAS", d.MemAlloc(&workspace, blasWorkspace)); err != nil {
		return err
	}
	later("freeing memory", func() int32 { return d.MemFree(workspace) })
	if err := checkBlas("starting cuBLAS", d.BlasCreate(&d.blas)); err != nil {
		return err
	}
	d.undo = append(d.undo, func() error {
		return d.current(func() error { return checkBlas("stopping cuBLAS", d.BlasDestroy(d.blas)) })
	})
	// Setting the stream resets the workspace, so it comes first.
	return checkBlas("configuring cuBLAS", cmp.Or(d.BlasSetStream(d.blas, d.stream), d.BlasSetWorkspace(d.blas, workspace, blasWorkspace),
		d.BlasSetMathMode(d.blas, disallowReducedPrecisionReduction)))
}

// current runs f with the context current. That belongs to a thread, and goroutines move.
func (d *device) current(f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.check("entering the context", d.CtxPush(d.context)); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, d.check("leaving the context", d.CtxPop(new(handle)))) }()
	return f()
}

// queue runs a call whose failure Wait reports.
func (d *device) queue(doing string, call func() int32) {
	d.failure = cmp.Or(d.failure, d.current(func() error { return d.check(doing, call()) }))
}

func (d *device) Wait() (err error) {
	d.queue("computing", func() int32 { return d.StreamSynchronize(d.stream) })
	err, d.failure = d.failure, nil
	return err
}

func (d *device) Close() (err error) {
	if d.stream != 0 {
		err = d.Wait()
	}
	for _, undo := range slices.Backward(d.undo) {
		err = cmp.Or(err, undo())
	}
	d.undo, d.stream = nil, 0
	return err
}

func (d *device) Name() string { return "cuda (" + d.name + ")" }

func (d *device) Supports(format mem.Type) error {
	needed, what := int32(7), "this module's kernels need"
	if format == mem.BF16 {
		needed, what = 8, "use dtypes.Float16, since bf16 needs"
	}
	if d.major < needed {
		return fmt.Errorf("cuda: the %s has compute capability %d.%d, which is too old: %s %d.0", d.name, d.major, d.minor, what, needed)
	}
	return nil
}

func (d *device) PackedSize(k, n int, round mem.Type, _ bool) int { return k * n * round.Size() }

func (d *device) SharesHostMemory() bool { return false }

func at(b mem.Buffer) address { return address(uintptr(b.Data)) }

func (d *device) Alloc(t mem.Type, n int) (b mem.Buffer, err error) {
	b = mem.Buffer{Len: n, Type: t}
	if n == 0 {
		return b, nil
	}
	// The address lies outside Go's heap, so it is safe to hold as a pointer.
	err = d.current(func() error {
		return d.check(fmt.Sprintf("allocating %.1f MB", float64(b.Size())/1e6), d.MemAlloc((*address)(unsafe.Pointer(&b.Data)), uintptr(b.Size())))
	})
	if err != nil {
		return mem.Buffer{}, err
	}
	d.Clear(b)
	return b, nil
}

func (d *device) Free(b mem.Buffer) {
	if b.Data != nil {
		d.queue("freeing memory", func() int32 { return cmp.Or(d.StreamSynchronize(d.stream), d.MemFree(at(b))) })
	}
}

func (d *device) Clear(b mem.Buffer) {
	if b.Len > 0 {
		d.queue("clearing memory", func() int32 { return d.Memset(at(b), 0, uintptr(b.Size()), d.stream) })
	}
}

// Go's memory is pageable, so the driver is done with it when an "asynchronous" copy returns.

func (d *device) Upload(dst, host mem.Buffer) {
	if dst.Len > 0 {
		d.queue("copying to the GPU", func() int32 { return d.MemcpyHtoD(at(dst), host.Data, uintptr(dst.Size()), d.stream) })
	}
}

func (d *device) Download(host, src mem.Buffer) {
	// After a failure the device's memory means nothing, and must not replace the host's.
	if src.Len > 0 && d.failure == nil {
		d.queue("copying from the GPU", func() int32 { return d.MemcpyDtoH(host.Data, at(src), uintptr(src.Size()), d.stream) })
	}
}
