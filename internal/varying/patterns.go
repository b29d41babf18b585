package varying

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// pattern is a rule that a weight's elements follow, and by which it can be made at any size.
type pattern struct {
	// parts is a shape of the weight in which each place has an axis of its own.
	parts []int
	apart places
	// changing is those along which the elements differ. They are what feed gives, unless there is none.
	changing places
	feed     Feed
}

// findPattern takes a weight that repeats, counts the positions, or is a causal mask.
func (f *follower) findPattern(n *node) {
	p, elements := &pattern{}, f.Weight(n.Port)
	p.parts, p.apart = n.places.split(n.Shape)
	position := func(at place, i int) int { return i / at.stride(p.parts) % at.length.own }
	holds := func(rule func(i int) float64) bool {
		for i, x := range elements {
			if x != rule(i) {
				return false
			}
		}
		return elements != nil
	}
	for _, at := range p.apart {
		if stride := at.stride(p.parts); !holds(func(i int) float64 { return elements[i-position(at, i)*stride] }) {
			p.changing = append(p.changing, at)
		}
	}
	const leastShown = 3 // positions
	if slices.ContainsFunc(p.changing, func(at place) bool { return at.length.own < leastShown }) {
		n.refuse("would have to follow %v, and two positions do not show how; convert at a larger size", p.changing[0].length)
	}
	fits := elements != nil && (n.Type != mem.Bool || p.changing == nil)
	switch {
	case !fits || len(p.changing) > 2:
		fits = false
	case len(p.changing) == 0:
		fits = !f.IsScaled(n.Port) && !slices.ContainsFunc(p.apart, func(at place) bool { return isInverse(elements[0], float64(at.length.own), n.Type) })
	case len(p.changing) == 1:
		p.feed = Feed{Kind: Positions, Start: f.firstPosition(int(elements[0])), Lengths: []*Length{p.changing[0].length}}
		fits = p.feed.Start != nil && holds(func(i int) float64 { return float64(p.feed.Start.own + position(p.changing[0], i)) })
	default:
		row, col := p.changing[0], p.changing[1]
		lastRow, lastCol := (row.length.own-1)*row.stride(p.parts), (col.length.own-1)*col.stride(p.parts)
		p.feed = Feed{Kind: Triangle, Lengths: []*Length{row.length, col.length}, Numbers: [3]float64{elements[lastRow], elements[lastRow+lastCol], elements[lastCol]}}
		fits = holds(func(i int) float64 {
			return p.feed.Numbers[1+cmp.Compare(position(col, i)-col.length.own, position(row, i)-row.length.own)]
		})
	}
	if p.feed.Type = n.Type; n.Type != mem.Int && n.Type != mem.F64 {
		p.feed.Type = mem.F32
	}
	if n.pattern = p; !fits {
		n.refuse("has the shape %v, and would have to follow %v; only what repeats, counts the positions or is a whole causal mask can, so slice a longer table instead", n.Shape, n.places[0].length)
	}
}
