// Package cpu is the back end that computes on the processor, on as many threads as GOMAXPROCS
// allows. It picks the widest instructions that the processor has. The environment variable
// AMP_KERNELS names another set: avx512bf16, avx512, avx2, neon or portable.
//
// Its names serve the other packages of this module; programs have no need of them.
package cpu

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

type backend struct{ set *simd.Set }

var available = sync.OnceValue(func() []*backend {
	var all []*backend
	for _, set := range simd.Available() {
		all = append(all, &backend{set})
	}
	return all
})

// Backend returns the back end that AMP_KERNELS names, or the fastest if it is not set.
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

func (b *backend) Compile(step kernel.Step) func(kernel.Slots) error {
	switch step := step.(type) {
	case *kernel.Fused:
		if step.Product != nil {
			return newProduct(b.set, step).run
		}
		return newSweep(b.set, step).run
	case *kernel.Pack:
		return compilePack(b.set, step)
	case *kernel.Gather:
		return compileGather(b.set, step)
	default:
		return compileCall(step.(*kernel.Call))
	}
}

func compileCall(call *kernel.Call) func(kernel.Slots) error {
	args := make([]mem.Buffer, len(call.Args))
	return func(slots kernel.Slots) error {
		for i, arg := range call.Args {
			args[i] = slots.Buffer(arg)
		}
		return call.Func(slots.Buffer(call.Result), args)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, multiple int) int { return ceilDiv(a, multiple) * multiple }
