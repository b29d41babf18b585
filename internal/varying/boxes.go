package varying

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// This file follows slices and Concat, whose bounds are mere numbers in the graph.

// mostOffset is how many first rows a table of positions may leave out, as RoBERTa's and OPT's do.
const mostOffset = 2

func (n *node) move(place int, start *Length) {
	if n.starts == nil {
		n.starts = map[int]*Length{}
	}
	if !start.IsFixed() {
		n.starts[place] = start
	}
}

func (f *follower) slice(n *node) {
	x, box, links := f.natural(n.Args[0]), ir.Box(n.Ints), ir.Axes(len(n.Shape))
	// The importer keeps a slice that takes everything.
	takesAll := slices.Equal(n.Shape, x.Shape)
	for axis, start := range box.Start() {
		have, count := x.places.along(axis), n.Shape[axis]
		crop := x.side(axis).before(count)
		switch {
		case crop != nil && start == 0 && box.Step()[axis] == 1 && (takesAll || count < x.Shape[axis]):
			n.places = n.join(places{{axis, 1, crop}}, n.places)
			n.needAtMost(crop, x.side(axis))
		case count == x.Shape[axis] && (!takesAll || len(have) > 0 || f.isData[n.ID]):
			continue
		case box.Step()[axis] != 1 && len(have)+len(n.places.along(axis)) > 0:
			n.refuse("slices a varying axis in steps")
		case len(have) == 0:
			f.sliceTable(n, x, axis)
		case start%have[0].extent() == 0 && count%have[0].extent() == 0:
			n.move(axis, have.scale(start))
			continue
		default:
			sliceVarying(n, x, axis)
		}
		links[axis] = unlinked
	}
	f.link(n, n.Args, links)
}

// before returns the length of a given size that l was scaled down from and up again, or nil. A crop to that size undoes the rounding.
func (l *Length) before(own int) *Length {
	for _, t := range l.Terms {
		for _, x := range t.Lengths {
			if l.Divisor > 1 && x.own == own {
				return x
			} else if found := x.before(own); found != nil {
				return found
			}
		}
	}
	return nil
}

// sliceTable takes as many rows of a fixed axis as the reader wants.
func (f *follower) sliceTable(n, table *node, axis int) {
	count, rows := n.side(axis), table.Shape[axis]
	if count.IsFixed() {
		return
	}
	first := n.Ints[axis]
	start := f.firstPosition(first)
	if start == nil && first+count.own == rows {
		n.move(axis, sum([]Term{count.times(-1)}, rows, 1))
		n.needAtMost(count, fixed(rows))
		return
	}
	if start == nil {
		n.refuse("slices a table from row %d, and nothing tells where it would start at another length", first)
		return
	}
	n.move(axis, start)
	n.needAtMost(sum([]Term{start.times(1), count.times(1)}, 0, 1), fixed(rows))
}

// firstPosition reads a number as the first position of a run, or returns nil.
func (f *follower) firstPosition(first int) *Length {
	switch {
	case f.past != nil && f.past.own <= first && first <= f.past.own+mostOffset:
		return f.past.plus(first - f.past.own)
	case 0 <= first && first <= mostOffset:
		return fixed(first)
	}
	return nil
}

func sliceVarying(n, x *node, axis int) {
	have, side := x.places.along(axis), x.side(axis)
	first, last := n.Ints[axis], n.Ints[axis]+n.Shape[axis]
	start, end := bound(first, side), bound(last, side)
	if len(have) > 1 || have[0].extent() != x.Shape[axis] {
		n.refuse("slices an axis that was merged from a varying one and others; slice before the reshape")
		return
	}
	if start == nil || end == nil {
		n.refuse("takes %d:%d of a varying axis of %d, and nothing tells what it would take of another; a bound must be near an end or at a seam, and not both", first, last, side.own)
		return
	}
	count := sum([]Term{end.times(1), start.times(-1)}, 0, 1)
	n.move(axis, start)
	switch {
	case count.IsFixed() && len(n.places.along(axis)) > 0:
		n.refuse("takes %d positions, but what reads it varies", count.own)
	case !count.IsFixed() && count.own == 1:
		n.refuse("leaves one position of a varying axis, which cannot be followed; convert at a larger size")
	case !count.IsFixed():
		n.places = n.join(places{{axis, 1, count}}, n.places)
		n.needAtMost(fixed(1), count)
	}
	if start.equals(side.plus(first - side.own)) {
		n.needAtMost(fixed(side.own-first), side)
	}
	if end.IsFixed() {
		n.needAtMost(end, side)
	}
}

// bound reads an index along a side as a seam between the parts that were joined into that, or as a
// distance from the nearer end. It returns nil where that is in doubt.
func bound(index int, side *Length) *Length {
	if index == 0 || index == side.own {
		return sum([]Term{side.times(index / side.own)}, 0, 1)
	}
	var readings []*Length
	if side.Divisor == 1 && (len(side.Terms) > 1 || side.Offset > 0) {
		readings = append(readings, fixed(side.Offset))
		for _, t := range side.Terms {
			readings = append(readings, sum([]Term{t}, 0, 1), sum([]Term{t}, side.Offset, 1))
		}
	}
	// A bound that is further from its end than a good share of any varying part might belong to that part.
	shortest := side.own
	for _, t := range side.Terms {
		shortest = min(shortest, sum([]Term{t}, 0, side.Divisor).own)
	}
	isNear := func(distance int) bool { return 4*distance < shortest || distance == 1 && side.own > 3 }
	if isNear(index) {
		readings = append(readings, fixed(index))
	}
	if isNear(side.own - index) {
		readings = append(readings, side.plus(index-side.own))
	}
	readings = slices.DeleteFunc(readings, func(l *Length) bool { return l.own != index })
	if len(readings) == 0 || slices.ContainsFunc(readings, func(l *Length) bool { return !l.equals(readings[0]) }) {
		return nil
	}
	return readings[0]
}

func (f *follower) concat(n *node) {
	links := ir.Axes(len(n.Shape))
	for axis, side := range n.Shape {
		isPart := func(part *ir.Value) bool { return part.Shape[axis] != side }
		if slices.ContainsFunc(n.Args, isPart) && !f.joinAlong(n, axis) {
			links[axis] = unlinked
		}
	}
	f.link(n, n.Args, slices.Repeat([][]int{links}, len(n.Args))...)
}

// joinAlong moves the parts' starts. It reports whether all parts vary alike along the axis, and so the result does too.
func (f *follower) joinAlong(n *node, axis int) (areAlike bool) {
	first, end := f.natural(n.Args[0]).places.along(axis), fixed(0)
	areAlike = len(first) > 0
	var fixedSides, varyingSides []int
	for i, box := range n.Boxes() {
		part := f.natural(n.Args[i])
		if box.Start()[axis] != end.own || box.Step()[axis] != 1 {
			f.refuseToPad(n, axis)
			return false
		}
		n.move(i*len(box)+axis, end)
		end = sum([]Term{end.times(1), part.side(axis).times(1)}, 0, 1)
		areAlike = areAlike && part.places.along(axis).equal(first)
		if part.side(axis).IsFixed() {
			fixedSides = append(fixedSides, part.Shape[axis])
		} else {
			varyingSides = append(varyingSides, part.Shape[axis])
		}
	}
	switch {
	case end.own != n.Shape[axis]:
		f.refuseToPad(n, axis)
	case slices.ContainsFunc(fixedSides, func(side int) bool { return slices.Contains(varyingSides, side) }):
		n.refuse("joins a varying part to a fixed one of the same length, which might vary too; convert at another size")
	case end.IsFixed() && len(n.places.along(axis)) > 0:
		n.refuse("joins parts of fixed sizes, but what reads it varies")
	case !end.IsFixed() && !areAlike:
		n.places = n.join(places{{axis, 1, end}}, n.places)
	}
	return areAlike
}

func (f *follower) refuseToPad(n *node, axis int) {
	varies := func(part *ir.Value) bool { return len(f.natural(part).places.along(axis)) > 0 }
	if len(n.places.along(axis)) > 0 || slices.ContainsFunc(n.Args, varies) {
		n.refuse("pads a varying axis")
	}
}
