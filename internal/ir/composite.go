package ir

import (
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// composite returns result, with a gradient that goes to the inputs by rule instead of through it.
// The rule finds the inputs in v.Args[1:], and returns one gradient for each.
func (b *Builder) composite(result *Value, inputs []*Value, rule func(b *Builder, v, grad *Value) []*Value) *Value {
	return b.Add(Value{
		Op: Composite, Args: append([]*Value{result}, inputs...), Shape: result.Shape,
		Rule: func(b *Builder, v, grad *Value, _ []bool) ([]*Value, error) {
			return append([]*Value{nil}, rule(b, v, grad)...), nil
		},
	})
}

// Tap returns x as a value that no simplification looks through, so that it has a gradient of its own.
func (b *Builder) Tap(x *Value) *Value {
	return b.composite(x, []*Value{x}, func(_ *Builder, _, grad *Value) []*Value { return []*Value{grad} })
}

// Weighted returns the sum of x times weights, which count as constants.
func (b *Builder) Weighted(x, weights *Value) *Value {
	sum := b.Reduce(pointwise.Add, b.Map(pointwise.Mul, x, weights), Axes(len(x.Shape))...)
	return b.composite(sum, []*Value{x, weights}, func(b *Builder, v, grad *Value) []*Value {
		return []*Value{b.Onto(pointwise.Mul, v.Args[2], grad), nil}
	})
}

// Gradient stands for the gradient of cost with respect to x, which is an input or a tap.
func (b *Builder) Gradient(cost, x *Value) *Value {
	return b.Add(Value{Op: Gradient, Args: []*Value{cost, x}, Shape: x.Shape})
}

func (b *Builder) belowMax(x *Value, axis int) *Value {
	return b.Onto(pointwise.Sub, x, b.Reduce(pointwise.Max, x, axis))
}

// Softmax normalises exp(x) along an axis.
func (b *Builder) Softmax(x *Value, axis int) *Value {
	powers := b.Map(pointwise.Exp, b.belowMax(x, axis))
	result := b.Onto(pointwise.Div, powers, b.Reduce(pointwise.Add, powers, axis))
	return b.composite(result, []*Value{x}, func(b *Builder, v, grad *Value) []*Value {
		// Attention keeps a half copy of its weights for the next product. One copy is enough.
		y := b.Narrowest(v)
		along := b.Reduce(pointwise.Add, b.Map(pointwise.Mul, grad, y), axis)
		return []*Value{b.Map(pointwise.Mul, b.Onto(pointwise.Sub, grad, along), y)}
	})
}

// LogSoftmax is the logarithm of Softmax.
func (b *Builder) LogSoftmax(x *Value, axis int) *Value {
	shifted := b.belowMax(x, axis)
	total := b.Reduce(pointwise.Add, b.Map(pointwise.Exp, shifted), axis)
	result := b.Onto(pointwise.Sub, shifted, b.Map(pointwise.Log, total))
	return b.composite(result, []*Value{x}, func(b *Builder, v, grad *Value) []*Value {
		share := b.Onto(pointwise.Mul, b.Map(pointwise.Exp, v), b.Reduce(pointwise.Add, grad, axis))
		return []*Value{b.Map(pointwise.Sub, grad, share)}
	})
}

// maxCandidates is the most that FirstMax compares at once. bf16 counts exactly up to there.
const maxCandidates = 256

// FirstMax returns the largest of the candidates in each element. Only the first of equals gets the
// gradient, for which only the winner's number is kept.
func (b *Builder) FirstMax(candidates ...*Value) *Value {
	if len(candidates) == 1 {
		return candidates[0]
	}
	if len(candidates) > maxCandidates {
		return b.FirstMax(b.FirstMax(candidates[:maxCandidates]...), b.FirstMax(candidates[maxCandidates:]...))
	}
	order, candidates := b.untransposed(candidates)
	most := candidates[0]
	var winner *Value
	for i, next := range candidates[1:] {
		number := b.With(pointwise.Mul, b.Map(pointwise.Gt, next, most), float64(i+1))
		if most = b.Map(pointwise.Max, most, next); winner != nil {
			number = b.Map(pointwise.Max, winner, number)
		}
		winner = number
	}
	inputs := append([]*Value{b.Pin(winner, mem.BF16)}, candidates...)
	return b.Transpose(b.composite(most, inputs, func(b *Builder, v, grad *Value) []*Value {
		grads := make([]*Value, len(v.Args)-1)
		for i := range grads[1:] {
			grads[i+1] = b.Map(pointwise.Mul, grad, b.With(pointwise.Eq, v.Args[1], float64(i)))
		}
		return grads
	}), order...)
}
