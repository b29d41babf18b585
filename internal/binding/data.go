package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Programs also take the gradient of a batch, for saliency or adversarial training. Such an input is no
// weight: a checkpoint must not write over it, and its gradient is of one batch. Only its use can tell.

// usage is what runs have seen of a parameter that no step of ours has been given.
type usage struct {
	home   mem.ViewKey
	sample uint32
	// loads is that count when it was seen. A file may have changed it since.
	loads uint64
	seen  bool
	// ownStepped says that it has been changed as a solver does it, and fed that it has been changed as data is.
	ownStepped, fed bool
}

func (u *usage) see(home mem.View) {
	u.home, u.sample, u.loads, u.seen = home.Key(), state.SampleOf(home), loads.Load(), true
}

// observe reports whether the program has put other data in n since the last run, or since the first machine was made.
func (m *Machine) observe(n *G.Node, g *gradient) bool {
	u, r := &g.usage, m.training.Residence()
	if g.Stepped || u.ownStepped || !g.Weight.IsBound() || r.Holds(g.Weight.Home()) {
		return false
	}
	before := *u
	u.see(g.Weight.Home())
	inPlace := u.home == before.home
	switch {
	case inPlace && u.sample == before.sample, u.loads != before.loads && !u.fed:
		return false
	case inPlace && !g.Gradient.IsBound(): // a weight may get its first numbers so
		return false
	case inPlace && state.IsZero(r.Host(), g.Gradient.Home()):
		u.ownStepped = true
		return false
	}
	u.fed = mem.Count(n.Shape()) > 1 && !m.meetsData()[n]
	return u.fed
}

// dataNames returns the names of the tensors that belong to data, but for the nodes that the program has named.
func (m *Machine) dataNames(named G.Nodes) (names []string) {
	t := m.training
	hasWeights := false
	for _, g := range t.gradients {
		hasWeights = hasWeights || g.Stepped || g.usage.ownStepped
	}
	for _, g := range t.gradients {
		isNamed := false
		g.eachNode(func(n *G.Node) { isNamed = isNamed || named.Contains(n) })
		isData := hasWeights && !g.Stepped && !g.usage.ownStepped && g.usage.fed
		if !isNamed && (isData || t.Team != nil && t.Team.IsData(g.Param)) {
			names = append(names, g.Weight.Name, g.Gradient.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// meetsData returns the parameters that are joined with something that follows from an input without a
// gradient, or with a product that does not follow from themselves.
func (m *Machine) meetsData() nodeSet {
	if m.nearData != nil {
		return m.nearData
	}
	fromData, fromProduct, found := nodeSet{}, nodeSet{}, nodeSet{}
	for _, n := range m.Nodes {
		if m.IsBackward(n) {
			continue
		}
		operands := m.Operands(n)
		isData := n.Op() == nil && !m.isParam[n] && mem.Count(n.Shape()) > 1
		fromData[n] = isData || slices.ContainsFunc(operands, func(x *G.Node) bool { return fromData[x] })
		fromProduct[n] = m.IsProduct(n) || slices.ContainsFunc(operands, func(x *G.Node) bool { return fromProduct[x] })
		for _, operand := range operands {
			p := m.SoleInput(operand)
			if !m.isParam[p] || found[p] {
				continue
			}
			found[p] = slices.ContainsFunc(operands, func(other *G.Node) bool {
				return (fromData[other] || fromProduct[other]) && !slices.Contains(m.Walk(G.Nodes{other}), p)
			})
		}
	}
	m.nearData = found
	return found
}
