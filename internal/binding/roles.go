package binding

import (
	"cmp"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Roles sorts the nodes of a graph by what a run does for them.
type Roles struct {
	// Nodes is all of them, each after its children.
	Nodes G.Nodes
	// Params is the inputs whose gradients the graph holds, and Costs what those are gradients of.
	Params, Costs G.Nodes
	// Published is the nodes that get a value, and unpublished the other computed nodes.
	Published, unpublished G.Nodes

	// inputs is those of the whole graph.
	inputs, reads G.Nodes
	isParam       map[*G.Node]bool
	// nearData is nil until meetsData is asked.
	nearData nodeSet
	// stepped says that steps of ours clear the gradients.
	stepped bool
}

func byID(n *G.Node, id int64) int { return cmp.Compare(n.ID(), id) }

// node returns nil unless the machine runs a node of that ID.
func (r *Roles) node(id int64) *G.Node {
	if i, found := slices.BinarySearchFunc(r.Nodes, id, byID); found {
		return r.Nodes[i]
	}
	return nil
}

func (r *Roles) isMember(n *G.Node) bool { return n != nil && r.node(n.ID()) == n }

// addsUp reports whether runs add to the gradient of n, or else replace it.
func (m *Machine) addsUp(n *G.Node) bool {
	vm := m.Config.VM
	return !m.Config.ReplacesGradients || vm.BindsDuals && (len(vm.Duals) == 0 || vm.Duals.Contains(n))
}

func (m *Machine) assignRoles(sorted G.Nodes, stepped bool) {
	m.Roles = Roles{Nodes: sorted, isParam: map[*G.Node]bool{}, stepped: stepped}
	for _, n := range m.All() {
		if n.Op() == nil {
			m.inputs = append(m.inputs, n)
		}
	}
	for _, n := range m.Nodes {
		if n.Op() != nil || !m.isMember(n.Deriv()) {
			continue
		}
		m.Params, m.isParam[n] = append(m.Params, n), true
		if cost := m.CostOf(n); cost != nil && !slices.Contains(m.Costs, cost) {
			m.Costs = append(m.Costs, cost)
		}
	}
	publish := m.choosePublished()
	for _, n := range m.Nodes {
		switch kind := m.Op(n).Kind; {
		case kind == stock.Read:
			m.reads = append(m.reads, n)
		case kind == stock.Input || kind == stock.Constant || kind == stock.Set:
		case publish[n]:
			m.Published = append(m.Published, n)
		default:
			m.unpublished = append(m.unpublished, n)
		}
	}
	m.results = make([]result, len(m.Published))
}

type nodeSet map[*G.Node]bool

func (m *Machine) choosePublished() nodeSet {
	c, publish := m.Config, nodeSet{}
	byDefault := c.Published == nil
	if byDefault {
		publish = m.outputs()
	}
	m.addAskedFor(publish)
	more := byDefault && c.PublishesMore
	small := more && m.isSmall()
	for _, n := range m.Nodes {
		if !m.IsBackward(n) && (c.VM.Trace || small) || more && m.IsNamed(n) && m.canCompute(n) {
			publish[n] = true
		}
	}
	if more && !small {
		m.addRecurrentStates(publish)
	}
	if more || c.VM.Trace || c.VM.BindsDuals && len(c.VM.Duals) == 0 {
		m.addGradients(publish)
	}
	// A gradient that adds up can serve as its node's value only if a step clears it.
	if byDefault && (!m.stepped || small) {
		for _, n := range m.Params {
			publish[n.Deriv()] = publish[n.Deriv()] || m.addsUp(n) || !m.OwnsGradientNode(n)
		}
	}
	for n := range m.withoutGrad { // which would show this rank's share
		publish[n.Deriv()] = false
	}
	m.addAskedFor(publish)
	return publish
}

// canCompute is false for the inner nodes of gorgonia's backward pass, which is not run.
func (m *Machine) canCompute(n *G.Node) bool {
	if !m.IsBackward(n) {
		return true
	}
	_, cost := m.GradientOf(n)
	return cost != nil || !m.MadeByGrad(n) && len(n.DerivOf()) == 0
}

// isSmall reports whether all the values of the graph cost next to nothing.
func (m *Machine) isSmall() bool {
	const mostElements = 1 << 16
	elements := 0
	for _, n := range m.Nodes {
		if n.Op() != nil && !m.IsBackward(n) {
			elements += mem.Count(n.Shape())
		}
	}
	return elements <= mostElements
}

// addAskedFor adds what options and statements name.
func (m *Machine) addAskedFor(publish nodeSet) {
	for _, n := range m.Config.Published {
		publish[n] = true
	}
	for _, n := range m.Config.VM.Duals {
		if n != nil && n.Op() != nil {
			publish[n], publish[n.Deriv()] = true, true
		}
	}
	for _, n := range m.Nodes {
		if kind, children := m.Op(n).Kind, m.Children(n); kind == stock.Read || kind == stock.Set {
			publish[children[len(children)-1]] = true
		}
	}
}

// addGradients adds those of the published nodes.
func (m *Machine) addGradients(publish nodeSet) {
	for _, n := range m.Nodes {
		if publish[n] && n.Op() != nil && !m.IsBackward(n) && slices.Contains(m.Costs, m.CostOf(n)) {
			publish[n.Deriv()] = true
		}
	}
}

// outputs returns the roots, the costs, and the nodes from the last product onward.
func (m *Machine) outputs() nodeSet {
	read, beforeProduct, afterProduct := nodeSet{}, nodeSet{}, nodeSet{}
	hasProduct := false
	for _, n := range slices.Backward(m.Nodes) {
		product := m.IsProduct(n) && !m.IsBackward(n)
		hasProduct = hasProduct || product
		for _, child := range m.Children(n) {
			read[child] = true
			if product || beforeProduct[n] {
				beforeProduct[child] = true
			}
		}
	}
	for _, n := range m.NamedRoots(m.part) {
		read[n] = false
	}
	publish := nodeSet{}
	for _, n := range m.Nodes {
		if m.IsBackward(n) {
			// G.Grad leaves roots behind that nobody asked for.
			isUsersRoot := !read[n] && !m.MadeByGrad(n) && len(n.DerivOf()) == 0
			publish[n] = isUsersRoot || m.IsSoleRegrad(n)
			continue
		}
		sources := m.Children(n)
		if m.Op(n).Kind == stock.Repeat { // a broadcast bias takes only its size from the product
			sources = sources[:1]
		}
		afterProduct[n] = m.IsProduct(n) || slices.ContainsFunc(sources, func(child *G.Node) bool { return afterProduct[child] })
		publish[n] = !read[n] || !hasProduct || afterProduct[n] && !beforeProduct[n]
	}
	for _, cost := range m.Costs {
		publish[cost] = true
	}
	return publish
}
