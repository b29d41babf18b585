package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"
)

// Region returns the starts, and those of the forward nodes that they come from or go into, as far as the
// nearest products. An overflow goes on through what follows it, and a number that was rounded to 0
// or 1 comes from what precedes it.
func (r *Reader) Region(nodes G.Nodes, starts ...*G.Node) (region G.Nodes) {
	before, after := map[*G.Node]bool{}, map[*G.Node]bool{}
	for _, n := range starts {
		before[n], after[n] = true, true
	}
	for _, n := range slices.Backward(nodes) {
		for _, operand := range r.Operands(n) {
			before[operand] = before[operand] || before[n] && !r.IsProduct(operand)
		}
	}
	for _, n := range nodes {
		follows := slices.ContainsFunc(r.Operands(n), func(operand *G.Node) bool { return after[operand] })
		after[n] = after[n] || follows && !r.IsProduct(n) && !r.IsBackward(n)
		if before[n] || after[n] {
			region = append(region, n)
		}
	}
	return region
}
