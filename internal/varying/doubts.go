package varying

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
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

// checkTables refuses a slice of a table that is as long as a varying axis, if nothing that reads it shows whether it follows that.
func (f *follower) checkTables(p *Program) error {
	for _, n := range p.nodes {
		if n.Op != ir.Slice || f.isData[n.ID] {
			continue
		}
		for axis, side := range n.Shape {
			isLength := slices.ContainsFunc(p.Free, func(l *Length) bool { return l.own == side && l != f.past })
			if isLength && side < n.Args[0].Shape[axis] && n.side(axis).IsFixed() && f.firstPosition(n.Ints[axis]) != nil {
				return &Refusal{n.Origin.Name, "takes as many rows of a table as a varying axis has, but nothing that reads them varies; convert at another size if that is by chance"}
			}
		}
	}
	return nil
}

// isInverse reports whether x is 1/n, as a type holds that.
func isInverse(x float64, n int, t mem.Type) bool {
	tolerance := 1e-6
	if t.IsHalf() {
		tolerance = 0x1p-8
	}
	return math.Abs(math.Abs(x)*float64(n)-1) < tolerance
}

// computed looks through what only moves or rounds elements.
func (n *node) computed() *node {
	for n.Op.IsView() || n.IsCast() {
		n = n.args[0]
	}
	return n
}

// constantOf returns the number with which an op combines its other argument.
func constantOf(n *node, fns ...pointwise.Fn) (number float64, other *node) {
	if n.Op == ir.Map && slices.Contains(fns, n.Fn) {
		for i, arg := range n.args {
			if arg.Op == ir.Constant {
				return arg.Number, n.args[1-i].computed()
			}
		}
	}
	return 0, nil
}

// countsOf returns the numbers by which a mean might divide the sums that end in n, if any of them varies.
func countsOf(n *node) (counts []int) {
	all := 1
	for ; n.Op == ir.Reduce && n.Fn == pointwise.Add || n.Op == ir.MatMul && n.folded != nil; n = n.args[0].computed() {
		terms := n.Args[0].Count() / mem.Count(n.Shape)
		if n.Op == ir.MatMul {
			terms = n.Args[0].Shape[len(n.Shape)-1]
		}
		all *= terms
		for _, at := range n.folded {
			counts = append(counts, terms, at.length.own)
		}
		if counts != nil {
			counts = append(counts, all, all-1)
		}
		if n.Op == ir.MatMul {
			break
		}
	}
	return slices.DeleteFunc(counts, func(count int) bool { return count < 2 })
}

// checkConstants refuses a constant that the user's program seems to have computed from a length.
func checkConstants(p *Program) error {
	isCount := func(x float64, sum *node) bool {
		return slices.ContainsFunc(countsOf(sum), func(count int) bool { return isInverse(x, count, mem.F32) || isInverse(1/x, count, mem.F32) })
	}
	for _, n := range p.nodes {
		x, sum := constantOf(n, pointwise.Mul, pointwise.Div)
		if n.Op == ir.Reduce {
			if x, sum = constantOf(n.args[0].computed(), pointwise.Mul, pointwise.Div); sum != nil {
				sum = n
			}
		}
		if sum != nil && isCount(x, sum) {
			return &Refusal{n.Origin.Name, "scales a sum along a varying axis by a constant that is its length; take G.Mean or G.SizeOf, or convert at another size"}
		}
		if x, other := constantOf(n, pointwise.Add); other != nil && other.pattern != nil && p.Past != None && x == float64(p.Free[p.Past].own) {
			return &Refusal{n.Origin.Name, "adds a constant that is the length of the caches; take G.SizeOf, or convert at another size"}
		}
	}
	return nil
}
