package binding

import (
	"slices"

	"gonum.org/v1/gonum/floats"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Programs also take the gradient of a batch, for saliency or adversarial training. Such an input is no
// weight, so a checkpoint must not write over it. Only its use can tell.

// usage is what has been seen of a parameter that no step of ours has been given.
type usage struct {
	home   mem.ViewKey
	sample []float64
	// loads is that count when it was seen. A file may have changed it since.
	loads uint64
	// ran says that there has been a run, and restored that a checkpoint was loaded after it.
	seen, ran, restored bool
	// ownStepped says that it has been changed as a solver does it.
	ownStepped bool
	// replaced counts the times that it got unrelated numbers, as data does, and adjusted its smaller changes.
	replaced, adjusted int
}

func (u *usage) see(host kernel.Backend, home mem.View) {
	u.home, u.sample, u.loads, u.seen = home.Key(), state.SampledNumbers(host, home), loads.Load(), true
}

// observe notes what the program has done to n since it was last seen.
func (m *Machine) observe(n *G.Node, g *gradient) {
	u, r := &g.usage, m.training.Residence()
	if g.Stepped || u.ownStepped || m.withoutGrad[n] || !g.Weight.IsBound() || r.Holds(g.Weight) {
		return
	}
	before := *u
	u.see(r.Host(), g.Weight.Home())
	inPlace := u.home == before.home
	switch {
	case inPlace && floats.Same(u.sample, before.sample), u.loads != before.loads:
	case inPlace && !u.ran: // a weight may get its first numbers so
	case inPlace && !u.restored && g.Gradient.IsBound() && state.IsZero(r.Host(), g.Gradient.Home()):
		u.ownStepped = true
	case mem.Count(n.Shape()) == 1 || m.meetsData()[n]:
	case u.ran && resembles(u.sample, before.sample):
		u.adjusted++
	default:
		u.replaced++
	}
}

// resembles reports whether numbers have changed by less than they differ among themselves, as a weight's do.
func resembles(now, before []float64) bool {
	if len(now) != len(before) || slices.Equal(now, before) {
		return false
	}
	mean := slices.Repeat([]float64{floats.Sum(before) / float64(len(before))}, len(before))
	return floats.Distance(now, before, 2) < floats.Distance(mean, before, 2)/2
}

// isData allows for a weight's first updates by hand to be large, and for a batch to be perturbed.
func (u *usage) isData() bool { return u.replaced > 0 && u.adjusted == 0 || u.replaced > largeUpdates }

const largeUpdates = 3

func (g *gradient) isStepped() bool { return g.Stepped || g.usage.ownStepped }

// dataField names the tensors that a checkpoint leaves out as data.
const dataField = "data"

// leaveOutData takes the data out of a table, and says so.
func (m *Machine) leaveOutData(table *state.Table, named G.Nodes) {
	for i, g := range m.gradients {
		m.observe(m.Params[i], g)
	}
	if data := m.dataNames(named); len(data) > 0 {
		table.Remove(data)
		table.Fields = append(table.Fields, state.NewField(dataField, &data))
	}
}

// restoreUsage takes that field, after a load.
func (t *training) restoreUsage(data []string) {
	for _, g := range t.gradients {
		u := &g.usage
		u.see(t.Residence().Host(), g.Weight.Home())
		u.ran, u.restored = t.Ran, true
		if slices.Contains(data, g.Weight.Name) {
			u.replaced = largeUpdates + 1
		}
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
		isData := hasWeights && !g.isStepped() && g.usage.isData()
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
