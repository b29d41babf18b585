package ir

import (
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Gradients returns the gradient of each argument of v, given v's own. A nil one is zero. It is an
// error if one that is wanted cannot be had.
func (b *Builder) Gradients(v, grad *Value, wanted []bool) ([]*Value, error) {
	rule := ops[v.Op].gradient
	if rule == nil || v.Op == Foreign && v.Derivative == nil {
		return nil, errors.New("its op has no gradient")
	}
	for i := range wanted {
		if wanted[i] && v.Op == Foreign && v.Derivative.Problems[i] != "" {
			return nil, errors.New(v.Derivative.Problems[i])
		}
	}
	return rule(b, v, grad), nil
}

// PassesGradient reports whether any gradient goes from v to its argument i.
func (v *Value) PassesGradient(i int) bool {
	switch v.Op {
	case Composite:
		return (i == 0) == (composites[v.Composite].gradient == nil)
	case Map:
		return v.Fn.HasSlope()
	}
	return true
}

func reshapeGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Reshape(grad, v.Args[0].Shape...)}
}

func transposeGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Transpose(grad, Inverse(v.Ints)...)}
}

func broadcastGradient(b *Builder, v, grad *Value) []*Value {
	var axes []int
	for axis, size := range v.Args[0].Shape {
		if size == 1 {
			axes = append(axes, axis)
		}
	}
	return []*Value{b.Reduce(pointwise.Add, grad, axes...)}
}

func sliceGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Place([]*Value{grad}, []Box{v.Ints}, v.Args[0].Shape...)}
}

func placeGradient(b *Builder, v, grad *Value) []*Value {
	var grads []*Value
	for i, box := range v.Boxes() {
		grads = append(grads, b.Slice(grad, box, v.Args[i].Shape...))
	}
	return grads
}

// algebra lets the slopes of package pointwise build values of one shape.
type algebra struct {
	b     *Builder
	shape []int
}

func (a algebra) Number(x float64) pointwise.Term { return a.b.Constant(x, a.shape...) }

func (a algebra) Apply(fn pointwise.Fn, terms ...pointwise.Term) pointwise.Term {
	args := make([]*Value, len(terms))
	for i, term := range terms {
		args[i] = term.(*Value)
	}
	return a.b.Map(fn, args...)
}

func mapGradient(b *Builder, v, grad *Value) []*Value {
	ofX, ofY := v.Fn.Gradients(algebra{b, v.Shape}, grad, v, v.Args[0], v.Args[len(v.Args)-1])
	grads := make([]*Value, 2)
	grads[0], _ = ofX.(*Value)
	grads[1], _ = ofY.(*Value)
	return grads
}

func reduceGradient(b *Builder, v, grad *Value) []*Value {
	x := v.Args[0]
	spread := b.Broadcast(grad, x.Shape...)
	if v.Fn == pointwise.Max {
		spread = b.Map(pointwise.Mul, spread, b.Onto(pointwise.Eq, x, v))
	}
	return []*Value{spread}
}

func matMulGradient(b *Builder, v, grad *Value) []*Value {
	// The right operand is mostly a weight. Its gradient comes first, which frees the left one sooner.
	ofRight := b.MatMul(b.SwapLast(v.Args[0]), grad, v.Round)
	ofLeft := b.MatMul(grad, b.SwapLast(v.Args[1]), v.Round)
	return []*Value{ofLeft, ofRight}
}

func gatherGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Scatter(grad, v.Args[1], v.Args[0].Shape[1]), nil}
}

func scatterGradient(b *Builder, v, grad *Value) (grads []*Value) {
	for pair := range slices.Chunk(v.Args, 2) {
		grads = append(grads, b.Gather(grad, pair[1]), nil)
	}
	return grads
}
