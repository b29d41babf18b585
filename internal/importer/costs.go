package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// costs works out, from Deriv and DerivOf alone, which cost each gradient node belongs to.
type costs struct {
	// readers holds, for each node that has a gradient, its readers that have one.
	readers  map[*G.Node]G.Nodes
	owners   map[*G.Node]G.Nodes
	several  bool
	backward map[*G.Node]bool
	// direct holds the nodes that lead to a cost by some other way than through a gradient.
	direct  map[*G.Node]bool
	regrads map[*G.Node]regrad
	// unanswered is the costs of which G.Grad has returned no gradient.
	unanswered G.Nodes
}

func (r *Reader) findCosts(nodes G.Nodes) {
	r.readers, r.owners = map[*G.Node]G.Nodes{}, map[*G.Node]G.Nodes{}
	for _, n := range nodes {
		for _, child := range r.Children(n) {
			if n.Deriv() != nil && child.Deriv() != nil {
				r.readers[child] = append(r.readers[child], n)
			}
		}
	}
	all := slices.DeleteFunc(slices.Clone(nodes), func(n *G.Node) bool { return n.Deriv() == nil || !r.isCost(n) })
	if r.several = len(all) > 1; len(all) > 0 {
		r.findBackward(nodes, all[0])
	}
	if r.several {
		r.findRegrads(all)
	}
	r.direct = map[*G.Node]bool{}
	for _, n := range slices.Backward(nodes) {
		r.direct[n] = n.Deriv() != nil && r.isCost(n) ||
			slices.ContainsFunc(r.readers[n], func(reader *G.Node) bool { return r.direct[reader] && !r.isGradient(reader) })
	}
}

// isGradient is false for a seed, which is computed like any forward node.
func (r *Reader) isGradient(n *G.Node) bool {
	return r.regrads[n].of != nil || len(n.DerivOf()) > 0 && r.Op(n).Kind != stock.Constant && !slices.ContainsFunc(n.DerivOf(), r.isCost)
}

// isCost reports whether a backward pass started at n. A term of a cost shares its seed, but then
// the sum was given that seed first.
func (r *Reader) isCost(n *G.Node) bool {
	if len(r.readers[n]) == 0 {
		return true
	}
	given := n.Deriv().DerivOf()
	return len(r.Children(n.Deriv())) == 0 &&
		!slices.ContainsFunc(given[:max(0, slices.Index(given, n))], func(earlier *G.Node) bool { return slices.Contains(r.readers[n], earlier) })
}

// CostOf returns the cost of which n has the gradient, or nil if it has none or there is doubt.
func (r *Reader) CostOf(n *G.Node) *G.Node {
	if owners := r.ownersOf(n); len(owners) == 1 {
		return owners[0]
	}
	return nil
}

func (r *Reader) ownersOf(n *G.Node) G.Nodes {
	owners, known := r.owners[n]
	if known || n.Deriv() == nil {
		return owners
	}
	if r.isCost(n) {
		return G.Nodes{n}
	}
	readers := r.readers[n]
	if r.several {
		sources := r.gradientSources(n.Deriv())
		if sent := slices.DeleteFunc(slices.Clone(readers), func(reader *G.Node) bool { return !sources[reader.Deriv()] }); len(sent) > 0 {
			readers = sent
		}
		// A gradient that passes through another is the later one, though it reads the earlier.
		if later := slices.DeleteFunc(slices.Clone(readers), func(reader *G.Node) bool { return !r.IsBackward(reader) || !sources[reader.Deriv()] }); len(later) > 0 {
			readers = later
		}
	}
	for _, reader := range readers {
		for _, owner := range r.ownersOf(reader) {
			if !slices.Contains(owners, owner) {
				owners = append(owners, owner)
			}
		}
	}
	// A cost that was made after the gradient is not its own.
	if earlier := slices.DeleteFunc(slices.Clone(owners), func(cost *G.Node) bool { return cost.ID() >= n.Deriv().ID() }); len(earlier) > 0 {
		owners = earlier
	}
	r.owners[n] = owners
	return owners
}

// gradientSources returns the nodes that grad is made of, as far as the nearest other gradients.
func (r *Reader) gradientSources(grad *G.Node) map[*G.Node]bool {
	sources := map[*G.Node]bool{grad: true}
	for todo := slices.Clone(r.Children(grad)); len(todo) > 0; todo = todo[1:] {
		if n := todo[0]; !sources[n] && n.Deriv() == nil {
			if sources[n] = true; len(n.DerivOf()) == 0 {
				todo = append(todo, r.Children(n)...)
			}
		}
	}
	return sources
}

// GradientOf returns a node and a cost if n is the cost's gradient with respect to that node.
func (r *Reader) GradientOf(n *G.Node) (of, cost *G.Node) {
	if !r.isGradient(n) {
		return nil, nil
	}
	for _, of := range slices.Backward(n.DerivOf()) {
		// Gorgonia's backward nodes are not imported, so nothing can be taken with respect to them.
		if cost := r.CostOf(of); cost != nil && !r.IsBackward(of) && r.direct[of] {
			return of, cost
		}
	}
	return r.regrads[n].of, r.regrads[n].cost
}

// Shaped returns the node whose shape the value of n has. That is n, unless it is one of the
// gradients that gorgonia gives a wrong size.
func (r *Reader) Shaped(n *G.Node) *G.Node {
	if of, _ := r.GradientOf(n); of != nil && of.Shape().TotalSize() != n.Shape().TotalSize() {
		return of
	}
	return n
}

// OwnsGradientNode is false if the node that G.Grad returned for an input is a constant, or serves
// another input too. A solver clears what it has applied, so it must not be given that.
func (r *Reader) OwnsGradientNode(n *G.Node) bool {
	isOtherInput := func(other *G.Node) bool { return other != n && other.Op() == nil }
	return r.isGradient(n.Deriv()) && len(r.Children(n.Deriv())) > 0 && !slices.ContainsFunc(n.Deriv().DerivOf(), isOtherInput)
}
