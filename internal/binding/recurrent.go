package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

// A program carries a recurrent state by binding a computed node's value to an input of its shape. Nothing in
// the graph says which node that is, so all are published that could be: those of the input's shape that
// follow from it within one cell. In an unrolled network, that is the cell of the last time step.

// productsInACell is the most that lie between a state and the next, as in a GRU.
const productsInACell = 2

func (m *Machine) addRecurrentStates(publish nodeSet) {
	forward := slices.DeleteFunc(slices.Clone(m.Nodes), m.IsBackward)
	readers, uses := map[*G.Node]G.Nodes{}, map[*G.Node]G.Nodes{}
	for _, n := range forward {
		for _, operand := range m.Operands(n) {
			readers[operand] = append(readers[operand], n)
			if weight := m.SoleInput(operand); weight != nil && m.IsProduct(n) {
				uses[weight] = append(uses[weight], n)
			}
		}
	}
	for _, in := range forward {
		if in.Op() != nil || m.isParam[in] && len(uses[in]) > 0 || !importer.TypeOf(in).IsFloat() || m.isMask(in, readers) {
			continue
		}
		starts := m.lastUses(in, readers, uses)
		if len(starts) == 0 {
			starts = G.Nodes{in}
		}
		if m.isParam[in] && starts[0] == in { // a bias
			continue
		}
		for _, n := range m.within(starts, readers, productsInACell) {
			if n.Op() != nil && mem.SameShape(n.Shape(), in.Shape()) && importer.TypeOf(n) == importer.TypeOf(in) {
				publish[n] = true
			}
		}
	}
}

// isMask reports whether an input is only added to the scores of a softmax. Those are large, and no state.
func (m *Machine) isMask(in *G.Node, readers map[*G.Node]G.Nodes) bool {
	if shape := in.Shape(); len(shape) < 2 || shape[len(shape)-2]%shape[len(shape)-1] != 0 { // a square for each head
		return false
	}
	is := func(n *G.Node, fns ...pointwise.Fn) bool {
		return m.Op(n).Kind == stock.Pointwise && slices.Contains(fns, m.Op(n).Fn)
	}
	meetsProduct := func(n *G.Node) bool { return slices.ContainsFunc(readers[n], m.IsProduct) }
	for _, n := range m.within(G.Nodes{in}, readers, 0) {
		switch {
		case m.Op(n).Kind == stock.Softmax || is(n, pointwise.Exp):
			return !slices.ContainsFunc(readers[in], func(reader *G.Node) bool { return !is(reader, pointwise.Add, pointwise.Sub) })
		case meetsProduct(n):
			return false
		}
	}
	return false
}

// lastUses returns the last product with each weight that the input meets first, if several time steps use that weight.
func (m *Machine) lastUses(in *G.Node, readers, uses map[*G.Node]G.Nodes) (last G.Nodes) {
	for _, n := range m.within(G.Nodes{in}, readers, 1) {
		if !m.IsProduct(n) {
			continue
		}
		for _, operand := range m.Operands(n) {
			if weight := m.SoleInput(operand); weight != in && len(uses[weight]) > 1 {
				last = append(last, uses[weight][len(uses[weight])-1])
			}
		}
	}
	return last
}

// within returns the starts, and the nodes that follow from them through at most so many products. A start
// that is a product counts as one.
func (m *Machine) within(starts G.Nodes, readers map[*G.Node]G.Nodes, products int) (found G.Nodes) {
	left := map[*G.Node]int{}
	var visit func(n *G.Node, allowed int)
	visit = func(n *G.Node, allowed int) {
		if m.IsProduct(n) {
			allowed--
		}
		before, seen := left[n]
		if allowed < 0 || seen && before >= allowed {
			return
		}
		if !seen {
			found = append(found, n)
		}
		left[n] = allowed
		for _, reader := range readers[n] {
			visit(reader, allowed)
		}
	}
	for _, n := range starts {
		visit(n, products)
	}
	return found
}
