package varying

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// This file refuses graphs that could be made at another size, but perhaps not as their program would build them.

// checkOneReading refuses a table or a weight that one reader takes to vary, and another to keep its size.
func (f *follower) checkOneReading(p *Program) error {
	varying := map[*ir.Value]places{}
	for _, n := range p.nodes {
		varying[n.Value] = append(varying[n.Value], n.places...)
	}
	for _, n := range p.nodes {
		v, axes := n.Value, ir.Axes(len(n.Shape))
		switch {
		case n.CountsPlaces() && n.number.IsFixed():
			v, axes = n.Args[1], n.Ints
		case n.Op != ir.Input && n.Op != ir.Slice:
			continue
		}
		for _, axis := range axes {
			if len(varying[v].along(axis)) > 0 && (v != n.Value || len(n.places.along(axis)) == 0) {
				return &Refusal{v.Origin.Name, "varies for one of its readers, and nothing tells whether it would for another"}
			}
		}
	}
	return nil
}

// checkTables refuses a slice of a table whose bounds may be lengths, if nothing that reads it shows whether it follows them.
func (f *follower) checkTables(p *Program) error {
	for _, n := range p.nodes {
		if n.Op != ir.Slice || f.isData[n.ID] {
			continue
		}
		for axis, side := range n.Shape {
			first := n.Ints[axis]
			if side == n.Args[0].Shape[axis] || !n.side(axis).IsFixed() || n.starts[axis] != nil {
				continue
			}
			takesLength := f.firstPosition(first) != nil && slices.ContainsFunc(p.Free, func(l *Length) bool { return l.own == side && l != f.past })
			isAtLength := first > mostOffset && (f.isLength(float64(first), false) || f.isLength(float64(first+side), false))
			if takesLength || isAtLength {
				return &Refusal{n.Origin.Name, "slices a table at what may be a length, but nothing that reads it varies; convert at another size if that is by chance"}
			}
		}
	}
	return nil
}
