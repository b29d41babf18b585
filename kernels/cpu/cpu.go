// Package cpu is the device that computes on the processor, on as many threads as GOMAXPROCS and
// the cores allow. It picks the widest instructions that the processor has. The environment variable
// AMP_KERNELS names another set: amx, avx512bf16, avx512, avx2, neonbf16, neon or portable.
//
// Its names serve the other packages of this module; programs have no need of them.
package cpu

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

type backend struct {
	set *simd.Set
	// threadLimit is 0 for none.
	threadLimit int
}

var available = sync.OnceValue(func() []*backend {
	var all []*backend
	for _, set := range simd.Available() {
		all = append(all, &backend{set: set})
	}
	return all
})

// Backend returns the device that AMP_KERNELS names, or the fastest if it is not set.
func Backend() (kernel.Backend, error) {
	name := os.Getenv("AMP_KERNELS")
	var names []string
	for _, b := range available() {
		if name == "" || name == b.Name() {
			return b, nil
		}
		names = append(names, b.Name())
	}
	return nil, fmt.Errorf("AMP_KERNELS is %q, but this processor and build can run only %s", name, strings.Join(names, ", "))
}

func (b *backend) Name() string { return b.set.Name }

func (b *backend) WithThreads(n int) kernel.Backend { return &backend{b.set, n} }

func (b *backend) Supports(mem.Type) error { return nil }
func (b *backend) SharesHostMemory() bool  { return true }

func (b *backend) Alloc(t mem.Type, n int) (mem.Buffer, error) {
	if err := mem.CheckRoom(n * t.Size()); err != nil {
		return mem.Buffer{}, err
	}
	return mem.Alloc(t, n), nil
}

func (b *backend) Upload(dst, host mem.Buffer) {
	copy(mem.As[byte](dst), unsafe.Slice((*byte)(host.Data), dst.Size()))
}
func (b *backend) Download(host, src mem.Buffer) {
	copy(unsafe.Slice((*byte)(host.Data), src.Size()), mem.As[byte](src))
}

func (b *backend) UploadParts(dst mem.Buffer, parts []kernel.Part) {
	for _, part := range parts {
		copy(mem.As[byte](dst)[part.Offset:], part.Host)
	}
}

func (b *backend) DownloadParts(parts []kernel.Part, src mem.Buffer) {
	for _, part := range parts {
		copy(part.Host, mem.As[byte](src)[part.Offset:])
	}
}

func (b *backend) Clear(x mem.Buffer) { x.Clear() }

// Work is done when its call returns, and memory is the garbage collector's.

func (b *backend) Wait() error     { return nil }
func (b *backend) Free(mem.Buffer) {}
func (b *backend) Close() error    { return nil }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, multiple int) int { return ceilDiv(a, multiple) * multiple }
