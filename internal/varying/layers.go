package varying

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// layer follows the inputs of a composite. Its expansion is made anew for each size.
func (f *follower) layer(n *node) {
	inputs, all := n.Args[1:], ir.Axes(len(n.Shape))
	switch {
	case n.CountsPlaces():
		n.number, n.refusal = f.natural(inputs[0]).side(n.Ints[0]), f.natural(inputs[0]).unknownShape
		if n.IsSize() { // which may count the rows too
			n.args = []*node{f.natural(inputs[0])}
		}
	case n.Composite == ir.RepeatLayer:
		source := f.natural(inputs[0]).places.along(n.Ints[1]).onto(n.Ints[0])
		n.refusal = f.natural(inputs[0]).unknownShape
		n.places = n.join(source, n.places)
		f.link(n, n.Args[:1], all)
	case n.Composite == ir.NormaliseLayer:
		statistic := slices.Repeat([]int{unlinked}, len(inputs[1].Shape))
		f.link(n, inputs, all, statistic, statistic)
		if len(n.places.along(n.Ints[0])) > 0 {
			n.refuse("has statistics for %d channels", n.Shape[n.Ints[0]])
		}
	case n.Composite == ir.ConvLayer:
		f.slide(n, all, [][]int{{0, unlinked, unlinked, summed}, {unlinked, unlinked, summed, 3}})
	case n.Composite == ir.WindowsLayer:
		f.slide(n, all, [][]int{{0, unlinked, unlinked, 5}})
	case n.Composite == ir.MaxPoolLayer || n.Composite == ir.AveragePoolLayer:
		axes := n.ImageAxes()
		all[axes[1]], all[axes[2]] = unlinked, unlinked
		f.slide(n, axes, [][]int{all})
	default:
		f.link(n, inputs, all)
		for _, axis := range n.Ints {
			n.folded = append(n.folded, n.places.along(axis)...)
		}
	}
}

// slide follows a window over images, whose rows and columns are the second and the third of some axes.
func (f *follower) slide(n *node, axes []int, links [][]int) {
	s, x := n.Sliding(), f.natural(n.Args[1])
	var positions places
	for i, axis := range axes[1:3] {
		side, wanted := x.side(axis), n.places.along(axis)
		if side.IsFixed() {
			if len(wanted) > 0 {
				n.refuse("slides over an image of one size, but what reads it varies")
			}
			continue
		}
		// Both ends have the same padding.
		count := sum([]Term{side.times(1)}, 2*s.Before[i]-s.Span(i)+s.Stride[i], s.Stride[i])
		n.needAtMost(fixed(1), count)
		switch {
		case count.own != n.Shape[axis]:
			n.refuse("pads the two ends of a varying axis differently")
		case count.own == 1:
			n.refuse("leaves one position of a varying axis, which cannot be followed; convert at a larger size, or pool with GlobalAveragePool2D")
		case count.equals(side):
			positions = append(positions, x.places.along(axis)...)
		default:
			positions = append(positions, place{axis, 1, count})
		}
	}
	n.places = n.join(positions, n.places)
	f.link(n, n.Args[1:], links...)
	if n.Composite == ir.ConvLayer && len(slices.Concat(n.args[1].places.along(0), n.args[1].places.along(1))) > 0 ||
		n.Composite == ir.WindowsLayer && len(slices.Concat(n.places.along(3), n.places.along(4))) > 0 {
		n.refuse("has a window of one size")
	}
}
