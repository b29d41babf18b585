// Package wide runs steps in float64, and does the arithmetic on indices.
//
// As in fp32, instructions are interpreted on tiles, and the order of every sum follows from the shapes alone.
package wide

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// Task is one part of a step. Its scratch is the thread's own.
type Task func(s *Scratch, index int)

// Threads turns a task into a function that runs so many parts, in any order, with subnormal numbers kept.
type Threads func(Task) func(parts int)

// Prepare returns the function that runs a step. It keeps no address after a run.
func Prepare(w *kernel.Wide, set *simd.Double, threads Threads) func(kernel.Slots) error {
	f, isFused := w.Step.(*kernel.Fused)
	switch {
	case w.Integer:
		return func(slots kernel.Slots) error { return runOnIntegers(w.Step, slots) }
	case !isFused:
		return prepareGather(w.Step.(*kernel.Gather), set, threads)
	case f.Product != nil:
		return newProduct(f, set, threads).run
	}
	return newSweep(f, set, threads).run
}

// Scratch is one thread's working memory.
type Scratch struct {
	registers, sums, a, b, c  area
	values                    [][]float64
	rows, cols, depth, starts []int
}

// area grows to the largest size asked of it. Growing loses its contents.
type area []float64

func (a *area) take(n int) []float64 {
	if len(*a) < n {
		*a = mem.As[float64](mem.Alloc(mem.F64, n))
	}
	return (*a)[:n]
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, multiple int) int { return ceilDiv(a, multiple) * multiple }
