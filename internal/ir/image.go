package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Sliding is how a window moves over the two middle axes of channel-last images.
type Sliding struct {
	Size, Stride, Dilation [2]int
	// Before is the padding at the start of each axis. Out is the number of positions, from which
	// the padding at the end follows.
	Before, Out [2]int
}

func (s Sliding) ints() []int {
	return slices.Concat(s.Size[:], s.Stride[:], s.Dilation[:], s.Before[:], s.Out[:])
}

func slidingOf(ints []int) Sliding {
	return Sliding{[2]int(ints), [2]int(ints[2:]), [2]int(ints[4:]), [2]int(ints[6:]), [2]int(ints[8:])}
}

func (s Sliding) span(axis int) int { return (s.Size[axis]-1)*s.Dilation[axis] + 1 }

// pad returns the part of the padded x that the windows cover. x's pixels are gap apart in it.
func (b *Builder) pad(x *Value, s Sliding, gap [2]int) *Value {
	from, to := NewBox(4), NewBox(4)
	kept, padded := []int{x.Shape[0], 0, 0, x.Shape[3]}, []int{x.Shape[0], 0, 0, x.Shape[3]}
	for axis := range 2 {
		extent := (s.Out[axis]-1)*s.Stride[axis] + s.span(axis)
		first := max(0, (gap[axis]-1-s.Before[axis])/gap[axis])
		at := s.Before[axis] + first*gap[axis]
		from.Start()[axis+1], to.Start()[axis+1], to.Step()[axis+1] = first, at, gap[axis]
		kept[axis+1], padded[axis+1] = min(x.Shape[axis+1]-first, (extent-at+gap[axis]-1)/gap[axis]), extent
	}
	if kept[1] <= 0 || kept[2] <= 0 {
		return b.Constant(0, padded...)
	}
	return b.Place([]*Value{b.Slice(x, from, kept...)}, []Box{to}, padded...)
}

// Window shows padded images as [image, row, column, row in window, column in window, channel].
func (b *Builder) Window(x *Value, s Sliding) *Value { return b.window(x, s, [2]int{1, 1}) }

func (b *Builder) window(x *Value, s Sliding, gap [2]int) *Value {
	shape := []int{x.Shape[0], s.Out[0], s.Out[1], s.Size[0], s.Size[1], x.Shape[3]}
	return b.view(Window, b.pad(x, s, gap), shape, []int{s.Stride[0], s.Stride[1], s.Dilation[0], s.Dilation[1]})
}

// Conv convolves channel-last images with a filter of shape [row, column, in, out].
func (b *Builder) Conv(x, filter *Value, s Sliding) *Value {
	return b.composite(conv, s.ints(), b.conv(b.Window(x, s), filter, mem.F32), x, filter)
}

func convGradient(b *Builder, v, grad *Value) []*Value {
	s := slidingOf(v.Ints)
	x, filter, product := v.Args[1], v.Args[2], v.Base()
	// The images' gradient is a convolution too, of the spread-out gradient with the flipped filter.
	back := Sliding{Size: s.Size, Stride: [2]int{1, 1}, Dilation: s.Dilation, Out: [2]int(x.Shape[1:3])}
	flip := NewBox(4)
	for axis := range 2 {
		back.Before[axis] = s.span(axis) - 1 - s.Before[axis]
		flip.Start()[axis], flip.Step()[axis] = s.Size[axis]-1, -1
	}
	flipped := b.SwapLast(b.Slice(filter, flip, filter.Shape...))
	grad = b.Operand(grad, product.Round)
	ofFilter := b.MatMul(b.SwapLast(product.Args[0]), b.Reshape(grad, product.Shape...), product.Round)
	return []*Value{b.conv(b.window(grad, back, s.Stride), flipped, product.Round), b.Reshape(ofFilter, filter.Shape...)}
}

// conv leaves the windows a view: the product's packing gathers them, a block at a time.
func (b *Builder) conv(windows, filter *Value, round mem.Type) *Value {
	depth, out := mem.Count(filter.Shape[:3]), filter.Shape[3]
	product := b.MatMul(b.Reshape(windows, windows.Count()/depth, depth), b.Reshape(filter, depth, out), round)
	return b.Reshape(product, windows.Shape[0], windows.Shape[1], windows.Shape[2], out)
}

// shifts returns, for each place in the window, what lies there in every window.
func (b *Builder) shifts(padded *Value, s Sliding) []*Value {
	var all []*Value
	for i := range s.Size[0] * s.Size[1] {
		box := Box{0, i / s.Size[1], i % s.Size[1], 0, 1, s.Stride[0], s.Stride[1], 1}
		all = append(all, b.Slice(padded, box, padded.Shape[0], s.Out[0], s.Out[1], padded.Shape[3]))
	}
	return all
}

// MaxPool returns the largest pixel of each window. Padding never wins.
func (b *Builder) MaxPool(x *Value, s Sliding) *Value {
	if x.Op == Map && x.Fn == pointwise.Relu {
		// The two commute, and this way round rectifies fewer numbers and keeps fewer.
		return b.Map(pointwise.Relu, b.MaxPool(x.Args[0], s))
	}
	padded := b.pad(x, s, [2]int{1, 1})
	if inside := b.pad(b.Constant(1, 1, x.Shape[1], x.Shape[2], 1), s, [2]int{1, 1}); !inside.is(1) {
		// 0 inside the image, and -Inf in the padding.
		padded = b.Onto(pointwise.Add, padded, b.Map(pointwise.Sub, b.Constant(1, inside.Shape...), b.Map(pointwise.Inverse, inside)))
	}
	return b.FirstMax(b.shifts(padded, s)...)
}

// AveragePool returns the mean of each window, padding included.
func (b *Builder) AveragePool(x *Value, s Sliding) *Value {
	shifts := b.shifts(b.pad(x, s, [2]int{1, 1}), s)
	sum := shifts[0]
	for _, next := range shifts[1:] {
		sum = b.Map(pointwise.Add, sum, next)
	}
	return b.With(pointwise.Div, sum, float64(len(shifts)))
}
