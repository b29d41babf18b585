package mem

import "slices"

// Layout places a tensor in a buffer: element (i, j, ...) is at Offset + i*Strides[0] + j*Strides[1] + ....
// A stride of 0 repeats elements.
type Layout struct {
	Shape, Strides []int
	Offset         int
}

// Count is the number of elements in a tensor of the given shape.
func Count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// Dense returns the row-major layout of a shape.
func Dense(shape ...int) Layout {
	strides := make([]int, len(shape))
	for i, stride := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = stride
		stride *= shape[i]
	}
	return Layout{Shape: shape, Strides: strides}
}

// Count is the number of elements that l picks.
func (l Layout) Count() int { return Count(l.Shape) }

// IsDense reports whether the elements, in row-major order, are neighbours in memory.
func (l Layout) IsDense() bool {
	for i, want := len(l.Shape)-1, 1; i >= 0; i-- {
		if l.Shape[i] != 1 && l.Strides[i] != want {
			return false
		}
		want *= l.Shape[i]
	}
	return true
}

// At returns the position of the element with the given row-major index.
func (l Layout) At(index int) int {
	at := l.Offset
	for i := len(l.Shape) - 1; i >= 0; i-- {
		size := l.Shape[i]
		if index < size {
			return at + index*l.Strides[i]
		}
		outer := index / size
		at, index = at+(index-outer*size)*l.Strides[i], outer
	}
	return at
}

// Axes returns the layout of axes from to to-1 alone, with no offset.
func (l Layout) Axes(from, to int) Layout {
	return Layout{Shape: l.Shape[from:to], Strides: l.Strides[from:to]}
}

// Simplify returns a layout with as few axes as possible, at least one, that picks the same
// elements in the same order.
func (l Layout) Simplify() Layout {
	out := Layout{Offset: l.Offset}
	for i, size := range l.Shape {
		last := len(out.Shape) - 1
		switch {
		case size == 1:
		case last >= 0 && out.Strides[last] == size*l.Strides[i]:
			out.Shape[last] *= size
			out.Strides[last] = l.Strides[i]
		default:
			out.Shape, out.Strides = append(out.Shape, size), append(out.Strides, l.Strides[i])
		}
	}
	if len(out.Shape) == 0 {
		out.Shape, out.Strides = []int{1}, []int{1}
	}
	return out
}

// Reshape returns l under another shape of the same count, if strides can express that.
func (l Layout) Reshape(shape []int) (Layout, bool) {
	from := l.Simplify()
	out := Layout{Shape: shape, Strides: make([]int, len(shape)), Offset: l.Offset}
	axis, used := len(from.Shape)-1, 1
	for i := len(shape) - 1; i >= 0; i-- {
		if used == from.Shape[axis] && axis > 0 {
			axis, used = axis-1, 1
		}
		out.Strides[i] = from.Strides[axis] * used
		used *= shape[i]
		if from.Shape[axis]%used != 0 {
			return Layout{}, false
		}
	}
	return out, true
}

// Permute returns the layout whose axis i is axis order[i] of l.
func (l Layout) Permute(order []int) Layout {
	return Layout{Permute(l.Shape, order), Permute(l.Strides, order), l.Offset}
}

// Reversed returns l with its axes in the opposite order.
func (l Layout) Reversed() Layout {
	l.Shape, l.Strides = slices.Clone(l.Shape), slices.Clone(l.Strides)
	slices.Reverse(l.Shape)
	slices.Reverse(l.Strides)
	return l
}

// Permute returns the values in the given order.
func Permute(values, order []int) []int {
	out := make([]int, len(order))
	for i, from := range order {
		out[i] = values[from]
	}
	return out
}

// Broadcast repeats the axes of size 1 to fill a shape of the same rank.
func (l Layout) Broadcast(shape []int) Layout {
	strides := slices.Clone(l.Strides)
	for i, size := range l.Shape {
		if size == 1 {
			strides[i] = 0
		}
	}
	return Layout{shape, strides, l.Offset}
}

// Within reports whether every element lies in a buffer of n.
func (l Layout) Within(n int) bool {
	low, high := l.Span()
	return low >= 0 && high < n
}

// Span returns the lowest and the highest position that l picks.
func (l Layout) Span() (low, high int) {
	low, high = l.Offset, l.Offset
	for i, size := range l.Shape {
		reach := (size - 1) * l.Strides[i]
		low, high = low+min(0, reach), high+max(0, reach)
	}
	return low, high
}

// SameShape reports whether two shapes differ at most in axes of size 1.
func SameShape(a, b []int) bool {
	one := func(size int) bool { return size == 1 }
	return slices.Equal(a, b) || slices.Equal(slices.DeleteFunc(slices.Clone(a), one), slices.DeleteFunc(slices.Clone(b), one))
}

// End is one past the last position that l picks.
func (l Layout) End() int {
	_, high := l.Span()
	return high + 1
}
