package importer

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// A node has room for one gradient. When G.Grad comes to an input that has one already, it returns the
// first share that was sent there, and does not mark it. If none was, it returns the earlier gradient.

// regrad says that a node stands for the gradient of a cost with respect to an input.
type regrad struct {
	of, cost *G.Node
	// alone says that G.Grad gave no input a first gradient of that cost, so the program is after this one.
	alone bool
}

// findRegrads finds those unmarked shares. Each is taken for the whole gradient that was asked for.
func (r *Reader) findRegrads(costs G.Nodes) {
	r.regrads = map[*G.Node]regrad{}
	served := map[*G.Node]bool{}
	for _, n := range r.all {
		if r.Op(n).Kind == stock.Input {
			for _, cost := range r.ownersOf(n) {
				served[cost] = true
			}
		}
	}
	twins := newTwins(r)
	for _, n := range r.all {
		cost := r.CostOf(n)
		for i, x := range r.Children(n) {
			if cost == nil || r.Op(x).Kind != stock.Input || x.Deriv() == nil || slices.Contains(r.ownersOf(x), cost) {
				continue
			}
			if share := twins.share(n, i); share != nil && share.ID() > cost.ID() {
				r.regrads[share] = regrad{x, cost, !served[cost]}
			}
		}
	}
	for _, found := range r.regrads {
		served[found.cost] = true
	}
	r.unanswered = slices.DeleteFunc(slices.Clone(costs), func(cost *G.Node) bool { return served[cost] })
}

// CheckRegrads returns an error if G.Grad has answered one of the nodes with another cost's gradients.
func (r *Reader) CheckRegrads(nodes G.Nodes) error {
	for _, cost := range r.unanswered {
		if slices.Contains(nodes, cost) {
			return fmt.Errorf("G.Grad has returned the gradients of an earlier cost in place of those of node %v, since its inputs had those already; "+
				"give G.Grad the sum of the costs, or take this gradient with ampgorgonia.Derivative", Name{cost})
		}
	}
	return nil
}

// IsSoleRegrad reports whether n is all that a second G.Grad has returned for its cost.
func (r *Reader) IsSoleRegrad(n *G.Node) bool { return r.regrads[n].alone }

// twins finds the nodes of a graph that equal those of a scratch graph.
type twins struct {
	*Reader
	// byOp lists the nodes by their op and their first child, if they have one.
	byOp map[twinKey]G.Nodes
}

type twinKey struct {
	op    uint32
	first *G.Node
}

func keyOf(op G.Op, children G.Nodes) twinKey {
	if len(children) == 0 {
		return twinKey{op: op.Hashcode()}
	}
	return twinKey{op.Hashcode(), children[0]}
}

func newTwins(r *Reader) twins {
	t := twins{r, map[twinKey]G.Nodes{}}
	for _, n := range r.all {
		if n.Op() != nil {
			key := keyOf(n.Op(), r.Children(n))
			t.byOp[key] = append(t.byOp[key], n)
		}
	}
	return t
}

// share returns the node that G.Grad sent from n to its argument i, or nil. It lets the op build
// that again, in a scratch graph.
func (t twins) share(n *G.Node, i int) (share *G.Node) {
	// An op that fails here has failed in G.Grad too, and sent nothing.
	_ = Guarded(func() error {
		children, scratch := t.Children(n), t.scratchNodes(n)
		known := map[*G.Node]*G.Node{}
		for j, original := range append(slices.Clone(children), n, n.Deriv()) {
			known[scratch[j]] = original
		}
		count := len(children)
		shares, err := n.Op().(G.SDOp).SymDiff(scratch[:count:count], scratch[count], scratch[count+1])
		if err == nil && shares[i] != nil {
			share = t.find(shares[i], known)
		}
		return err
	})
	return share
}

func (t twins) find(n *G.Node, known map[*G.Node]*G.Node) *G.Node {
	if twin, ok := known[n]; ok {
		return twin
	}
	var children G.Nodes
	for _, child := range t.Children(n) {
		children = append(children, t.find(child, known))
	}
	known[n] = nil
	for _, candidate := range t.byOp[keyOf(n.Op(), children)] {
		if slices.Equal(t.Children(candidate), children) && candidate.Shape().Eq(n.Shape()) {
			known[n] = candidate
		}
	}
	return known[n]
}
