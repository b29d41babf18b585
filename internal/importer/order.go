package importer

import (
	"cmp"
	"slices"

	G "gorgonia.org/gorgonia"
)

// Sorted returns the nodes of g, each after its children.
func Sorted(g *G.ExprGraph) G.Nodes {
	// A subgraph lists them in no order, but a node is always made after its children.
	return slices.SortedFunc(slices.Values(g.AllNodes()), byID)
}

func byID(a, b *G.Node) int { return cmp.Compare(a.ID(), b.ID()) }

// IsBackward reports whether n is a gradient, is computed from one, or was made only to serve one.
func (r *Reader) IsBackward(n *G.Node) bool { return r.backward[n] }

// findBackward takes the nodes of a whole graph. Gorgonia's own marks are not enough: G.Grad leaves
// some of its nodes unmarked, and marks forward nodes that happen to equal one of its own.
func (r *Reader) findBackward(nodes G.Nodes, firstCost *G.Node) {
	r.backward = map[*G.Node]bool{}
	for _, n := range nodes {
		children := r.Children(n)
		r.backward[n] = len(children) > 0 && len(n.DerivOf()) > 0 && !slices.ContainsFunc(n.DerivOf(), r.isCost) ||
			slices.ContainsFunc(children, r.IsBackward)
	}
	read, readForward := map[*G.Node]bool{}, map[*G.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		if n.ID() <= firstCost.ID() {
			return
		}
		if len(r.Children(n)) > 0 && !readForward[n] && n.Deriv() == nil && (read[n] || r.MadeByGrad(n)) {
			r.backward[n] = true
		}
		for _, child := range r.Children(n) {
			read[child], readForward[child] = true, readForward[child] || !r.backward[n]
		}
	}
}
