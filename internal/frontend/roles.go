package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// Wishes is what a machine's options say about the values that it publishes.
type Wishes struct {
	stock.Options
	// Published is nil for the default set.
	Published G.Nodes
	// Steps says that the machine has a solver, which clears the gradients.
	Steps bool
	// LikeStock asks for the habits of a tape machine.
	LikeStock bool
}

// addsUp reports whether runs add to the gradient of n, or else replace it.
func (w Wishes) addsUp(n *G.Node) bool {
	return !w.LikeStock || w.BindsDuals && (len(w.Duals) == 0 || w.Duals.Contains(n))
}

// Roles sorts the nodes of a graph by what a run does for them.
type Roles struct {
	// Nodes is all of them, each after its children.
	Nodes G.Nodes
	// Params is the inputs whose gradients the graph holds, and Costs what those are gradients of.
	Params, Costs G.Nodes
	// Published is the nodes that get a value, and hidden the other computed nodes.
	Published, hidden G.Nodes
	reads             G.Nodes
}

func (r *Reader) roles(g *G.ExprGraph, sorted G.Nodes, wishes Wishes) Roles {
	roles := Roles{Nodes: sorted}
	member := map[*G.Node]bool{}
	for _, n := range roles.Nodes {
		member[n] = true
	}
	for _, n := range roles.Nodes {
		if r.Op(n).Kind == stock.Input && member[n.Deriv()] {
			roles.Params = append(roles.Params, n)
			if cost := r.CostOf(n); cost != nil && !slices.Contains(roles.Costs, cost) {
				roles.Costs = append(roles.Costs, cost)
			}
		}
	}
	publish := map[*G.Node]bool{}
	if wishes.Published == nil {
		publish = r.publishedByDefault(g, roles)
	}
	r.publishWished(publish, roles, wishes)
	for _, n := range roles.Nodes {
		switch kind := r.Op(n).Kind; {
		case kind == stock.Read:
			roles.reads = append(roles.reads, n)
		case kind == stock.Input || kind == stock.Constant || kind == stock.Set:
		case publish[n]:
			roles.Published = append(roles.Published, n)
		default:
			roles.hidden = append(roles.hidden, n)
		}
	}
	return roles
}

func (r *Reader) publishWished(publish map[*G.Node]bool, roles Roles, wishes Wishes) {
	for _, n := range wishes.Published {
		publish[n] = true
	}
	for _, n := range wishes.Duals {
		if n != nil && n.Op() != nil {
			publish[n], publish[n.Deriv()] = true, true
		}
	}
	for _, n := range roles.Nodes {
		if kind, children := r.Op(n).Kind, r.Children(n); kind == stock.Read || kind == stock.Set {
			publish[children[len(children)-1]] = true
		}
		if wishes.Trace && !r.IsBackward(n) {
			publish[n] = true
		}
	}
	if wishes.Trace || wishes.BindsDuals && len(wishes.Duals) == 0 {
		for _, n := range roles.Nodes {
			if publish[n] && n.Op() != nil && !r.IsBackward(n) && slices.Contains(roles.Costs, r.CostOf(n)) {
				publish[n.Deriv()] = true
			}
		}
	}
	// Gradients that add up over runs can serve as the gradient nodes' values only if a step clears them.
	if !wishes.Steps && wishes.Published == nil {
		for _, param := range roles.Params {
			publish[param.Deriv()] = publish[param.Deriv()] || wishes.addsUp(param) || !r.ownsGradientNode(param)
		}
	}
}

// ownsGradientNode is false if the node that G.Grad returned for an input is a constant, or serves
// another input too. A solver clears what it has applied, so it must not be given that.
func (r *Reader) ownsGradientNode(n *G.Node) bool {
	isOtherInput := func(other *G.Node) bool { return other != n && other.Op() == nil }
	return r.isGradient(n.Deriv()) && len(r.Children(n.Deriv())) > 0 && !slices.ContainsFunc(n.Deriv().DerivOf(), isOtherInput)
}

func (r *Reader) publishedByDefault(g *G.ExprGraph, roles Roles) map[*G.Node]bool {
	read, beforeProduct, afterProduct := map[*G.Node]bool{}, map[*G.Node]bool{}, map[*G.Node]bool{}
	hasProduct := false
	for _, n := range slices.Backward(roles.Nodes) {
		product := r.IsProduct(n) && !r.IsBackward(n)
		hasProduct = hasProduct || product
		for _, child := range r.Children(n) {
			read[child] = true
			beforeProduct[child] = beforeProduct[child] || product || beforeProduct[n]
		}
	}
	for _, n := range r.NamedRoots(g) {
		read[n] = false
	}
	publish := map[*G.Node]bool{}
	for _, n := range roles.Nodes {
		afterProduct[n] = r.IsProduct(n) || slices.ContainsFunc(r.Children(n), func(child *G.Node) bool { return afterProduct[child] })
		if r.IsBackward(n) {
			// G.Grad leaves roots behind that nobody asked for.
			publish[n] = !read[n] && !r.MadeByGrad(n) && len(n.DerivOf()) == 0 || r.regrads[n].alone
		} else {
			publish[n] = !read[n] || !hasProduct || afterProduct[n] && !beforeProduct[n]
		}
	}
	for _, cost := range roles.Costs {
		publish[cost] = true
	}
	return publish
}
