package cuda

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// needsBands reports whether a side repeats elements, as a convolution's windows do, and is too large to copy whole.
func (p *planner) needsBands(s side) bool {
	repeats := func(o kernel.Operand) bool {
		low, high := o.Layout.Span()
		return o.Layout.Count() > high+1-low
	}
	_, isInPlace := p.inPlace(s)
	return !isInPlace && s.count() > p.bandSize && slices.ContainsFunc(s.operands, repeats)
}

// bands cuts one term along its windows' longer axis, which is that of the pixels.
func (p *planner) bands(whole piece) (all []piece, err error) {
	switch left := whole.left; {
	case p.needsBands(left) && left.shape[1] >= left.depth():
		row := 0
		for _, band := range left.cut(1, p.bandSize) {
			all = append(all, piece{left: band, right: whole.right, firstRow: row, adds: whole.adds})
			row += band.shape[1]
		}
		return all, nil
	case p.needsBands(left):
		lefts, rights, err := p.cutSum(left, whole.right)
		return partialSums(lefts, rights, whole.adds), err
	case p.needsBands(whole.right):
		rights, lefts, err := p.cutSum(whole.right, left)
		return partialSums(lefts, rights, whole.adds), err
	}
	return []piece{whole}, nil
}

func partialSums(lefts, rights []side, adds bool) (all []piece) {
	for i := range lefts {
		all = append(all, piece{left: lefts[i], right: rights[i], adds: adds || i > 0})
	}
	return all
}

// cutSum returns bands of the windows along the summed axis, and what each is multiplied by.
func (p *planner) cutSum(windows, other side) (bands, others []side, err error) {
	m, err := p.joined(other) // which can be cut anywhere
	if err != nil {
		return nil, nil, err
	}
	bands = windows.cut(windows.summed, p.bandSize)
	var start [3]int
	for _, band := range bands {
		other.depths = band.depths
		shape := other.shapeOf(0)
		other.operands = []kernel.Operand{m.from(0, start[1], start[2]).corner(shape[1], shape[2])}
		others = append(others, other)
		start[other.summed] += band.depth()
	}
	return bands, others, nil
}

// cut returns parts of a side that has one term. Each has at most so many elements, or else one place of the axis.
func (s side) cut(axis, most int) (parts []side) {
	o, shape := s.operands[0], s.shapeOf(0)
	axes, _ := o.Layout.Split(shape...)
	for _, stretch := range stretches(axes[axis], max(1, most/(s.count()/shape[axis]))) {
		axes[axis], shape[axis] = stretch, stretch.Count()
		part := o
		part.Layout = mem.Join(o.Layout.Offset+stretch.Offset, axes...)
		parts = append(parts, sideOf(part, [3]int(shape), s.summed, s.round))
	}
	return parts
}

// stretches cuts a layout into ones of at most so many elements, in its order.
func stretches(l mem.Layout, most int) (all []mem.Layout) {
	size, inner := l.Shape[0], l.Axes(1, len(l.Shape))
	if inner.Count() > most {
		for i := range size {
			inner.Offset = l.Offset + i*l.Strides[0]
			all = append(all, stretches(inner, most)...)
		}
		return all
	}
	each := evenShare(size, most/inner.Count())
	for first := 0; first < size; first += each {
		all = append(all, mem.Layout{Shape: append([]int{min(each, size-first)}, inner.Shape...), Strides: l.Strides, Offset: l.Offset + first*l.Strides[0]})
	}
	return all
}

// evenShare returns the size of the fewest parts of n that are at most so large, and are as alike as they can be.
func evenShare(n, most int) int { return ceilDiv(n, ceilDiv(n, most)) }
