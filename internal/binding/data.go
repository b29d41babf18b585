package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Programs also take the gradient of a batch, for saliency or adversarial training. Such an input is no
// weight: a checkpoint must not write over it, and its gradient is of one batch. Only its use can tell.

// usage is what has been seen of a parameter that no step of ours has been given.
type usage struct {
	home   mem.ViewKey
	sample uint32
	// loads is that count when it was seen. A file may have changed it since.
	loads uint64
	// ran says that there has been a run, and restored that a checkpoint was loaded after it.
	seen, ran, restored bool
	// ownStepped says that it has been changed as a solver does it, and fed that it has been changed as data is.
	// varies says that this came after a run.
	ownStepped, fed, varies bool
}

func (u *usage) see(home mem.View) {
	u.home, u.sample, u.loads, u.seen = home.Key(), state.SampleOf(home), loads.Load(), true
}

// observe notes what the program has done to n since it was last seen.
func (m *Machine) observe(n *G.Node, g *gradient) {
	u, r := &g.usage, m.training.Residence()
	if g.Stepped || u.ownStepped || !g.Weight.IsBound() || r.Holds(g.Weight.Home()) {
		return
	}
	before := *u
	u.see(g.Weight.Home())
	inPlace := u.home == before.home
	switch {
	case inPlace && u.sample == before.sample, u.loads != before.loads:
	case inPlace && !u.ran: // a weight may get its first numbers so
	case inPlace && !u.restored && g.Gradient.IsBound() && state.IsZero(r.Host(), g.Gradient.Home()):
		u.ownStepped = true
	case mem.Count(n.Shape()) > 1 && !m.meetsData()[n]:
		u.fed, u.varies = true, u.varies || u.ran
	}
}

func (g *gradient) isStepped() bool { return g.Stepped || g.usage.ownStepped }

// isBatch reports whether each run may find other data.
func (g *gradient) isBatch() bool { return g.usage.varies && !g.isStepped() }

// The fields of a checkpoint: the tensors that it leaves out as data, and the inputs that are batches.
const dataField, batchesField = "data", "batches"

// addDataFields takes the data out of a table, and says so.
func (m *Machine) addDataFields(table *state.Table, named G.Nodes) {
	var batches []string
	for i, g := range m.gradients {
		m.observe(m.Params[i], g)
		if g.isBatch() {
			batches = append(batches, g.Weight.Name)
		}
	}
	if len(batches) > 0 {
		table.Fields = append(table.Fields, state.NewField(batchesField, &batches))
	}
	if data := m.dataNames(named); len(data) > 0 {
		table.Remove(data)
		table.Fields = append(table.Fields, state.NewField(dataField, &data))
	}
}

// restoreUsage takes those fields, after a load.
func (t *training) restoreUsage(data, batches []string) {
	for _, g := range t.gradients {
		u := &g.usage
		u.see(g.Weight.Home())
		u.ran, u.restored = t.Ran, true
		u.varies = u.varies || slices.Contains(batches, g.Weight.Name)
		u.fed = u.fed || u.varies || slices.Contains(data, g.Weight.Name)
	}
}

// dataNames returns the names of the tensors that belong to data, but for the nodes that the program has named.
func (m *Machine) dataNames(named G.Nodes) (names []string) {
	t := m.training
	hasWeights := t.Restored() != nil && t.Restored().HasState()
	for _, g := range t.gradients {
		hasWeights = hasWeights || g.isStepped()
	}
	for _, g := range t.gradients {
		isNamed := false
		g.eachNode(func(n *G.Node) { isNamed = isNamed || named.Contains(n) })
		isData := hasWeights && !g.isStepped() && g.usage.fed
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
