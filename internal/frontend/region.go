package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
)

// HasFloat64 reports whether any node of m is declared so.
func (m *Model) HasFloat64() bool {
	return slices.ContainsFunc(m.Nodes, func(n *G.Node) bool { return TypeOf(n) == mem.F64 })
}

// Region returns the given nodes and the forward nodes that they come from or go into, as far as the
// nearest products. An overflow goes on through what follows it, and a number that was rounded to 0
// or 1 comes from what precedes it.
func (m *Model) Region(starts ...*G.Node) (region G.Nodes) {
	before, after := map[*G.Node]bool{}, map[*G.Node]bool{}
	for _, n := range starts {
		before[n], after[n] = true, true
	}
	for _, n := range slices.Backward(m.Nodes) {
		for _, operand := range m.operands(n) {
			before[operand] = before[operand] || before[n] && !m.IsProduct(operand)
		}
	}
	for _, n := range m.Nodes {
		follows := slices.ContainsFunc(m.operands(n), func(operand *G.Node) bool { return after[operand] })
		after[n] = after[n] || follows && !m.IsProduct(n) && !m.IsBackward(n)
		if before[n] || after[n] {
			region = append(region, n)
		}
	}
	return region
}
