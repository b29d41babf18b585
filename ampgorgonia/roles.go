package ampgorgonia

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/stock"
)

// roles sorts the nodes of the graph by what a run does for them.
type roles struct {
	nodes G.Nodes
	// params is the inputs whose gradients the graph holds, and costs what those are gradients of.
	params, costs G.Nodes
	// shown is the nodes that get a value, and hidden the other computed nodes.
	shown, hidden G.Nodes
	reads         G.Nodes
}

func (m *Machine) assignRoles() {
	r := m.reader
	m.nodes = frontend.Sorted(m.graph)
	member := map[*G.Node]bool{}
	for _, n := range m.nodes {
		member[n] = true
	}
	for _, n := range m.nodes {
		if r.Op(n).Kind == stock.Input && member[n.Deriv()] {
			m.params = append(m.params, n)
			if cost := r.CostOf(n); cost != nil && !slices.Contains(m.costs, cost) {
				m.costs = append(m.costs, cost)
			}
		}
	}
	show := m.chooseShown()
	for _, n := range m.nodes {
		switch r.Op(n).Kind {
		case stock.Read:
			m.reads = append(m.reads, n)
		case stock.Input, stock.Constant, stock.Set:
		default:
			if show[n] {
				m.shown = append(m.shown, n)
			} else {
				m.hidden = append(m.hidden, n)
			}
		}
	}
}

func (m *Machine) chooseShown() map[*G.Node]bool {
	r, show := m.reader, map[*G.Node]bool{}
	if m.published == nil {
		m.showByDefault(show)
	}
	for _, n := range m.published {
		show[n] = true
	}
	for _, n := range m.vm.Duals {
		if n != nil && n.Op() != nil {
			show[n], show[n.Deriv()] = true, true
		}
	}
	for _, n := range m.nodes {
		if kind, children := r.Op(n).Kind, r.Children(n); kind == stock.Read || kind == stock.Set {
			show[children[len(children)-1]] = true
		}
		show[n] = show[n] || m.vm.Trace && !m.reader.IsBackward(n)
	}
	// Gradients that add up over runs can serve as the gradient nodes' values only if a step clears them.
	for _, param := range m.params {
		show[param.Deriv()] = show[param.Deriv()] || m.solver == nil && m.published == nil
	}
	return show
}

func (m *Machine) showByDefault(show map[*G.Node]bool) {
	r := m.reader
	read, beforeProduct, afterProduct := map[*G.Node]bool{}, map[*G.Node]bool{}, map[*G.Node]bool{}
	hasProduct := false
	for _, n := range slices.Backward(m.nodes) {
		product := r.IsProduct(n) && !m.reader.IsBackward(n)
		hasProduct = hasProduct || product
		for _, child := range r.Children(n) {
			read[child] = true
			beforeProduct[child] = beforeProduct[child] || product || beforeProduct[n]
		}
	}
	for _, n := range r.NamedRoots(m.graph) {
		read[n] = false
	}
	for _, n := range m.nodes {
		afterProduct[n] = r.IsProduct(n) || slices.ContainsFunc(r.Children(n), func(child *G.Node) bool { return afterProduct[child] })
		if m.reader.IsBackward(n) {
			// G.Grad leaves roots behind that nobody asked for.
			show[n] = !read[n] && !r.MadeByGrad(n) && len(n.DerivOf()) == 0
		} else {
			show[n] = !read[n] || !hasProduct || afterProduct[n] && !beforeProduct[n]
		}
	}
	for _, cost := range m.costs {
		show[cost] = true
	}
}
