package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// smallWindow is the most pixels that one kernel pools, as a map over shifted images. A larger
// window is a reduction along its rows, and then one along its columns.
const smallWindow = 16

func (s Sliding) isSmall() bool { return s.Size[0]*s.Size[1] <= smallWindow }

// MaxPool returns the largest pixel of each window. Padding never wins. Only the first of equal
// pixels gets the gradient.
func (b *Builder) MaxPool(x *Value, s Sliding) *Value {
	if x.Op == Map && x.Fn == pointwise.Relu {
		// The two commute, and this way round rectifies fewer numbers and keeps fewer.
		return b.Map(pointwise.Relu, b.MaxPool(x.Args[0], s))
	}
	return b.PoolLayer(MaxPoolLayer, b.maxPool(x, s), x, s)
}

func (b *Builder) maxPool(x *Value, s Sliding) *Value {
	padded := b.pad(x, s)
	if inside := b.pad(b.Constant(1, 1, x.Shape[1], x.Shape[2], 1), s); !inside.is(1) {
		// 0 inside the image, and -Inf in the padding.
		padded = b.Onto(pointwise.Add, padded, b.Map(pointwise.Sub, b.Constant(1, inside.Shape...), b.Map(pointwise.Inverse, inside)))
	}
	if s.isSmall() {
		return b.firstMax(b.Shifts(padded, s))
	}
	return b.poolByAxes(padded, s, func(windows *Value) *Value {
		return b.composite(firstMaxAlong, nil, b.Reduce(pointwise.Max, windows, 1), windows)
	})
}

// AveragePool returns the mean of each window, padding included.
func (b *Builder) AveragePool(x *Value, s Sliding) *Value {
	return b.PoolLayer(AveragePoolLayer, b.averagePool(x, s), x, s)
}

func (b *Builder) averagePool(x *Value, s Sliding) *Value {
	if !s.isSmall() {
		// Dividing first keeps a sum that is stored in fp16 within its range.
		return b.poolByAxes(b.pad(x, s), s, func(windows *Value) *Value {
			return b.Reduce(pointwise.Add, b.With(pointwise.Div, windows, float64(windows.Shape[1])), 1)
		})
	}
	shifts := b.Shifts(b.pad(x, s), s)
	sum := shifts[0]
	for _, next := range shifts[1:] {
		sum = b.Map(pointwise.Add, sum, next)
	}
	return b.With(pointwise.Div, sum, float64(len(shifts)))
}

// Shifts returns, for each place in the window, what lies there in every window.
func (b *Builder) Shifts(padded *Value, s Sliding) []*Value {
	var all []*Value
	for i := range s.Size[0] * s.Size[1] {
		box := Box{0, i / s.Size[1] * s.Dilation[0], i % s.Size[1] * s.Dilation[1], 0, 1, s.Stride[0], s.Stride[1], 1}
		all = append(all, b.Slice(padded, box, padded.Shape[0], s.Out[0], s.Out[1], padded.Shape[3]))
	}
	return all
}

// firstMax returns the largest of the candidates in each element. For the gradient, only the winner's
// number is kept.
func (b *Builder) firstMax(candidates []*Value) *Value {
	if len(candidates) == 1 {
		return candidates[0]
	}
	order, candidates := b.untransposed(candidates)
	most := candidates[0]
	var winner *Value
	for i, next := range candidates[1:] {
		number := b.With(pointwise.Mul, b.Map(pointwise.Gt, next, most), float64(i+1))
		most = b.Map(pointwise.Max, most, next)
		if winner != nil {
			number = b.Map(pointwise.Max, winner, number)
		}
		winner = number
	}
	inputs := append([]*Value{b.Pin(winner, mem.BF16)}, candidates...)
	return b.Transpose(b.composite(firstMax, nil, most, inputs...), order...)
}

func firstMaxGradient(b *Builder, v, grad *Value) []*Value {
	winner, grads := v.Args[1], []*Value{nil}
	for i := range v.Args[2:] {
		grads = append(grads, b.Map(pointwise.Mul, grad, b.With(pointwise.Eq, winner, float64(i))))
	}
	return grads
}

// poolByAxes lets fold reduce the middle one of three axes, which runs through a window.
func (b *Builder) poolByAxes(padded *Value, s Sliding, fold func(windows *Value) *Value) *Value {
	order, images := b.untransposed([]*Value{padded})
	x := images[0]
	for _, axis := range []int{1, 0} {
		at, size := order[axis+1], s.Size[axis]
		outer, inner := mem.Count(x.Shape[:at]), mem.Count(x.Shape[at+1:])
		windows := x
		if size*s.Out[axis] != x.Shape[at] || s.Out[axis] > 1 && s.Stride[axis] != size {
			line := Sliding{Size: [2]int{size, 1}, Stride: [2]int{s.Stride[axis], 1}, Dilation: [2]int{1, 1}, Out: [2]int{s.Out[axis], 1}}
			windows = b.Window(b.Reshape(x, outer, x.Shape[at], 1, inner), line)
		}
		shape := slices.Clone(x.Shape)
		shape[at] = s.Out[axis]
		x = b.Reshape(fold(b.Reshape(windows, outer*s.Out[axis], size, inner)), shape...)
	}
	return b.Transpose(x, order...)
}

func firstMaxAlongGradient(b *Builder, v, grad *Value) []*Value {
	x := v.Args[1]
	// v may have been rounded, and then equal no element.
	isMax := b.Onto(pointwise.Eq, x, b.Reduce(pointwise.Max, x, 1))
	rank := b.Onto(pointwise.Mul, isMax, b.countdown(x.Shape[1]))
	isFirst := b.Onto(pointwise.Eq, rank, b.Reduce(pointwise.Max, rank, 1))
	return []*Value{b.Onto(pointwise.Mul, isFirst, grad)}
}

// countdown returns n to 1, along the middle of three axes.
func (b *Builder) countdown(n int) *Value {
	if n == 1 {
		return b.Constant(1, 1, 1, 1)
	}
	low := b.countdown((n + 1) / 2)
	high := b.With(pointwise.Add, b.Slice(low, Box{0, n % 2, 0, 1, 1, 1}, 1, n/2, 1), float64((n+1)/2))
	return b.Place([]*Value{high, low}, []Box{NewBox(3), {0, n / 2, 0, 1, 1, 1}}, 1, n, 1)
}
