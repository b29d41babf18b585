package check

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Kind says how an output is judged.
type Kind uint8

// The kinds.
const (
	Smooth Kind = iota
	// Stepwise values come from comparisons alone, such as an accuracy. The smallest error can flip an element.
	Stepwise
	// Derived values are computed from gradients, and are judged like those.
	Derived
	// Gradient is that of a parameter.
	Gradient
)

// Output is something that a run gives.
type Output struct {
	Value  *ir.Value
	Port   int
	Kind   Kind
	IsCost bool
	// IsHidden says that a product reads it, so that its columns have one unit.
	IsHidden bool
}

// Kinds returns that of each value of an imported graph, by ID.
func Kinds(g *ir.Graph) []Kind {
	kinds := make([]Kind, len(g.Values))
	for _, v := range g.Values {
		has := func(kind Kind) bool {
			return slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return kinds[arg.ID] == kind && !arg.Base().Op.IsLeaf() })
		}
		switch {
		case v.Op == ir.Gradient || has(Derived):
			kinds[v.ID] = Derived
		case v.Op == ir.Map && jumps(v.Fn), has(Stepwise) && !has(Smooth) && v.Op != ir.MatMul:
			kinds[v.ID] = Stepwise
		}
	}
	return kinds
}

// Hidden tells of each value, by ID, whether a product reads it, or a view of it.
func Hidden(g *ir.Graph) []bool {
	hidden := make([]bool, len(g.Values))
	for _, v := range g.Values {
		if v.Op == ir.MatMul {
			hidden[v.Args[0].Base().ID], hidden[v.Args[1].Base().ID] = true, true
		}
	}
	return hidden
}

func jumps(fn pointwise.Fn) bool { return !fn.HasSlope() }

// Result is what a run gave for an output.
type Result struct {
	*Output
	// elements is kept only for a value, and sketch made only for a gradient.
	elements mem.Buffer
	sketch   sketch
}

// NewResult keeps the elements of a value, which must not change while the result is in use.
func NewResult(host kernel.Backend, o *Output, elements mem.Buffer) Result {
	if o.Kind >= Derived {
		return Result{Output: o, sketch: sketchOf(host, elements)}
	}
	return Result{Output: o, elements: elements}
}

// Compare takes the results of the same outputs. A cost is judged by its own size, or by leastCost if that is larger.
func Compare(host kernel.Backend, got, want []Result, t Tolerance, leastCost float64) (v Verdict) {
	typical := typicalGradient(want)
	for i, w := range want {
		e := Error{Output: w.Output, Limit: t.Values}
		switch {
		case w.Kind >= Derived:
			e.Size, e.Limit = w.sketch.errorOf(got[i].sketch, leastSize(w, typical)), t.Gradients
			v.Inconclusive = v.Inconclusive || w.Kind == Gradient && !w.sketch.isFinite()
		case w.IsCost:
			e.Size = valueError(host, w.Output, got[i].elements, w.elements, leastCost)
			v.Inconclusive = v.Inconclusive || !host.Finite(w.elements)
		default:
			e.Size = valueError(host, w.Output, got[i].elements, w.elements, 0)
		}
		if w.Kind == Stepwise && w.Value.Count() < fewRows {
			e.Limit = t.Gradients // which allows for flips too
		}
		v.add(e)
	}
	return v
}

// eachStretch calls do with the elements of some buffers of one length, as float64, a few at a time.
func eachStretch(host kernel.Backend, do func(first int, numbers [][]float64), buffers ...mem.Buffer) {
	const size = sketchSize
	count := buffers[0].Len
	room, numbers := make([]float64, len(buffers)*min(size, count)), make([][]float64, len(buffers))
	for first := 0; first < count; first += size {
		n := min(size, count-first)
		for i, b := range buffers {
			numbers[i] = room[i*n:][:n]
			widen(host, numbers[i], b.Slice(first, n))
		}
		do(first, numbers)
	}
}

func widen(host kernel.Backend, dst []float64, src mem.Buffer) {
	if src.Type != mem.F32 {
		host.Copy(mem.Of(mem.F64, dst).Whole(), src.Whole())
		return
	}
	for i, x := range mem.As[float32](src) {
		dst[i] = float64(x)
	}
}

func isFinite(x float64) bool { return x-x == 0 }
