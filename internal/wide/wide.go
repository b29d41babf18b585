// Package wide runs steps in float64, on the host. It serves the few nodes of a float64 graph for
// which fp32 is too narrow, so it is plain and not fast. It also does the arithmetic on indices.
package wide

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Run takes slots in the host's memory.
func Run(w *kernel.Wide, slots kernel.Slots) error {
	if w.Integer {
		return runOnIntegers(w.Step, memory{slots})
	}
	if g, ok := w.Step.(*kernel.Gather); ok {
		return gather(g, memory{slots})
	}
	f := &fused{Fused: w.Step.(*kernel.Fused), memory: memory{slots}}
	for _, in := range f.Code {
		f.values = append(f.values, f.execute(in))
	}
	return nil
}

// fused holds the value of each instruction so far, over the whole grid.
type fused struct {
	*kernel.Fused
	memory
	values [][]float64
}

func (f *fused) execute(in kernel.Instr) []float64 {
	count := f.Rows * f.Cols
	if in.PerRow {
		count = f.Rows
	}
	switch in.Op {
	case kernel.Load:
		return f.load(in.At)
	case kernel.Constant:
		return slices.Repeat([]float64{in.Exact}, count)
	case kernel.Uniform:
		key := [2]uint32(mem.As[uint32](f.Buffer(in.At)))
		return each(count, func(i int) float64 { return float64(kernel.Random(key, in.Stream, uint32(i))) })
	case kernel.Result:
		return f.product()
	}
	x := f.values[in.X]
	switch in.Op {
	case kernel.Map:
		args := in.Args()
		y := f.values[args[len(args)-1]]
		return each(count, func(i int) float64 { return in.Fn.Eval(x[i], y[i]) })
	case kernel.Round:
		return each(count, func(i int) float64 { return rounded(in.At.Type, x[i]) })
	case kernel.ReduceRows:
		return fold(in.Fn, x, f.Cols, 1)
	case kernel.Spread:
		return each(count, func(i int) float64 { return x[i/f.Cols] })
	case kernel.Store:
		f.store(in.At, x)
	case kernel.ReduceColumns:
		f.store(in.At, fold(in.Fn, x, f.Segment, f.Cols))
	case kernel.Check:
		mem.As[uint32](f.Buffer(in.At))[0] |= Flags(x)
	case kernel.AddTo:
		old := f.load(in.At)
		f.store(in.At, each(count, func(i int) float64 { return old[i] + x[i] }))
	}
	return nil
}

func each(count int, element func(i int) float64) []float64 {
	all := make([]float64, count)
	for i := range all {
		all[i] = element(i)
	}
	return all
}

// fold reduces the middle axis of x, whose other sizes follow from inner.
func fold(fn pointwise.Fn, x []float64, size, inner int) []float64 {
	return each(len(x)/size, func(i int) float64 {
		first := i/inner*size*inner + i%inner
		result := x[first]
		for j := 1; j < size; j++ {
			result = fn.Eval(result, x[first+j*inner])
		}
		return result
	})
}

// Flags returns kernel.SawInf and kernel.SawNaN, as far as the numbers hold those.
func Flags(numbers []float64) (flags uint32) {
	for _, x := range numbers {
		switch {
		case x-x == 0:
		case math.IsNaN(x):
			flags |= kernel.SawNaN
		default:
			flags |= kernel.SawInf
		}
	}
	return flags
}

func (f *fused) product() []float64 {
	p := f.Product
	sum := make([]float64, p.Batch*p.M*p.N)
	for _, t := range p.Terms {
		a, b := f.load(t.A), f.load(t.B)
		for i := range p.Batch {
			gonum.Implementation{}.Dgemm(blas.NoTrans, blas.NoTrans, p.M, p.N, t.K, 1, a[i*p.M*t.K:], t.K, b[i*t.K*p.N:], p.N, 1, sum[i*p.M*p.N:], p.N)
		}
	}
	return sum
}

func gather(g *kernel.Gather, m memory) error {
	indices := mem.As[int](m.Buffer(g.Indices))
	if err := kernel.CheckIndices(indices, g.Size); err != nil {
		return err
	}
	source, target := g.Table, g.Picked
	if g.Reversed {
		source, target = target, source
	}
	from, to := m.load(source), make([]float64, target.Layout.Count())
	if g.Accumulate {
		to = m.load(target)
	}
	for row := range g.Outer * len(indices) {
		position := row % len(indices)
		inTable, inPicked := (row/len(indices)*g.Size+indices[position])*g.Inner, row*g.Inner
		for i := range g.Inner {
			if g.Reversed {
				to[inTable+i] += from[inPicked+i]
			} else {
				to[inPicked+i] = from[inTable+i]
			}
		}
	}
	m.store(target, to)
	return nil
}
