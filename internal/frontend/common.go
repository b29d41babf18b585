package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"
)

// CommonWeights returns the parameters that all ranks of a cluster have in common. The others are data, such
// as the input of a gradient penalty. G.BindDualValues can name the weights; by default they are those
// whose gradient is no part of a cost.
func (m *Model) CommonWeights() G.Nodes {
	isData := map[*G.Node]bool{}
	if len(m.wishes.Duals) > 0 {
		for _, n := range m.Params {
			isData[n] = !m.wishes.Duals.Contains(n)
		}
	} else {
		inCost := map[*G.Node]bool{}
		for _, n := range m.Walk(m.Costs) {
			inCost[n] = len(m.Children(n)) > 0 // a constant may serve both passes
		}
		for _, n := range m.Params {
			isData[n] = inCost[n.Deriv()] && m.IsBackward(n.Deriv())
		}
	}
	return slices.DeleteFunc(slices.Clone(m.Params), func(n *G.Node) bool { return isData[n] })
}
