package ir

import (
	"slices"
)

// Sliding is how a window moves over the two middle axes of channel-last images.
type Sliding struct {
	Size, Stride, Dilation [2]int
	// Before is the padding at the start of each axis. Out is the number of positions, from which
	// the padding at the end follows.
	Before, Out [2]int
}

const slidingInts = 10

func (s Sliding) ints() []int {
	return slices.Concat(s.Size[:], s.Stride[:], s.Dilation[:], s.Before[:], s.Out[:])
}

func slidingOf(ints []int) Sliding {
	return Sliding{[2]int(ints), [2]int(ints[2:]), [2]int(ints[4:]), [2]int(ints[6:]), [2]int(ints[8:])}
}

// Span is the number of pixels from the first tap of a window to its last.
func (s Sliding) Span(axis int) int { return (s.Size[axis]-1)*s.Dilation[axis] + 1 }

// pad returns the part of the padded x that the windows cover.
func (b *Builder) pad(x *Value, s Sliding) *Value {
	from, to := NewBox(4), NewBox(4)
	kept, padded := []int{x.Shape[0], 0, 0, x.Shape[3]}, []int{x.Shape[0], 0, 0, x.Shape[3]}
	for axis := range 2 {
		extent := (s.Out[axis]-1)*s.Stride[axis] + s.Span(axis)
		first, at := max(0, -s.Before[axis]), max(0, s.Before[axis])
		from.Start()[axis+1], to.Start()[axis+1] = first, at
		kept[axis+1], padded[axis+1] = min(x.Shape[axis+1]-first, extent-at), extent
	}
	if kept[1] <= 0 || kept[2] <= 0 {
		return b.Constant(0, padded...)
	}
	return b.Place([]*Value{b.Slice(x, from, kept...)}, []Box{to}, padded...)
}

// Window shows padded images as [image, row, column, row in window, column in window, channel].
func (b *Builder) Window(x *Value, s Sliding) *Value {
	shape := []int{x.Shape[0], s.Out[0], s.Out[1], s.Size[0], s.Size[1], x.Shape[3]}
	return b.view(Window, b.pad(x, s), shape, []int{s.Stride[0], s.Stride[1], s.Dilation[0], s.Dilation[1]})
}

// WindowSliding returns how a Window moves over its argument, which is padded already.
func (v *Value) WindowSliding() Sliding {
	return Sliding{Size: [2]int(v.Shape[3:]), Stride: [2]int(v.Ints), Dilation: [2]int(v.Ints[2:]), Out: [2]int(v.Shape[1:])}
}

// windowGradient gives each pixel its share of the windows that hold it. Along each axis, a part is
// one place in all windows or else one whole window, whichever makes fewer.
func windowGradient(b *Builder, v, grad *Value) []*Value {
	var across, along [2]int // the axes of v
	for axis := range 2 {
		across[axis], along[axis] = 3+axis, 1+axis
		if v.Shape[1+axis] < v.Shape[3+axis] {
			across[axis], along[axis] = 1+axis, 3+axis
		}
	}
	step := func(axis int) int { return v.Ints[axis-1] }
	var parts []*Value
	var boxes []Box
	for row := range v.Shape[across[0]] {
		for col := range v.Shape[across[1]] {
			from, shape := NewBox(6), slices.Clone(v.Shape)
			from.Start()[across[0]], from.Start()[across[1]] = row, col
			shape[across[0]], shape[across[1]] = 1, 1
			part := b.Transpose(b.Slice(grad, from, shape...), 0, along[0], along[1], 5, across[0], across[1])
			parts = append(parts, b.Reshape(part, part.Shape[:4]...))
			boxes = append(boxes, Box{0, row * step(across[0]), col * step(across[1]), 0, 1, step(along[0]), step(along[1]), 1})
		}
	}
	return []*Value{b.Place(parts, boxes, v.Args[0].Shape...)}
}
