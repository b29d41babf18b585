package varying

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// place is where a length lies in a value. In the converted graph, an index along the axis is
// (outer × length + position) × inner + i.
type place struct {
	axis, inner int
	length      *Length
}

// extent is the number of indices that one pass through the length takes.
func (p place) extent() int { return p.inner * p.length.own }

func (p place) stride(shape []int) int { return p.inner * mem.Count(shape[p.axis+1:]) }

func (p place) equals(q place) bool {
	return p.axis == q.axis && p.inner == q.inner && p.length.equals(q.length)
}

func (p place) overlaps(q place) bool {
	return p.axis == q.axis && p.inner < q.extent() && q.inner < p.extent()
}

// places has the slowest first.
type places []place

func (all places) sorted() places {
	return slices.SortedFunc(slices.Values(all), func(p, q place) int { return cmp.Or(p.axis-q.axis, q.inner-p.inner) })
}

func (all places) equal(other places) bool { return slices.EqualFunc(all, other, place.equals) }

func (all places) key() (text string) {
	for _, p := range all {
		text += fmt.Sprint(p.axis, " ", p.inner, " ", p.length, "\n")
	}
	return text
}

func (all places) along(axis int) places {
	return slices.DeleteFunc(slices.Clone(all), func(p place) bool { return p.axis != axis })
}

// onto returns the same places along another axis.
func (all places) onto(axis int) places {
	all = slices.Clone(all)
	for i := range all {
		all[i].axis = axis
	}
	return all
}

// scale returns what becomes of a number that grows as the places of one axis do, such as its side.
func (all places) scale(n int) *Length {
	t := Term{Factor: n}
	for _, p := range all {
		t.Factor /= p.length.own
		t.Lengths = append(t.Lengths, p.length)
	}
	return sum([]Term{t}, 0, 1)
}

// shapeAt takes the shape in the converted graph.
func (all places) shapeAt(own []int, at func(*Length) int) []int {
	if all == nil {
		return own
	}
	shape := slices.Clone(own)
	for _, p := range all {
		shape[p.axis] /= p.length.own
	}
	for _, p := range all {
		shape[p.axis] *= at(p.length)
	}
	return shape
}

// reshaped finds the places in another shape of the same elements. It fails if that cuts through a length.
func (all places) reshaped(from, to []int) (moved places, ok bool) {
	for _, p := range all {
		stride, before := p.stride(from), len(moved)
		for axis, side := range to {
			if after := mem.Count(to[axis+1:]); stride%after == 0 && side%(stride/after*p.length.own) == 0 {
				moved = append(moved, place{axis, stride / after, p.length})
			}
		}
		if len(moved) == before {
			return nil, false
		}
	}
	return moved, true
}

// split returns a shape in which each place has an axis of its own, and the places there.
func (all places) split(shape []int) (parts []int, apart places) {
	rest := mem.Count(shape)
	for _, p := range all {
		stride := p.stride(shape)
		apart = append(apart, place{len(parts) + 1, 1, p.length})
		parts = append(parts, rest/stride/p.length.own, p.length.own)
		rest = stride
	}
	return append(parts, rest), apart
}
