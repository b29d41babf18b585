package autocast

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// longestFormula is the most elementwise nodes in a row that count as one activation function. A
// GELU that is written out has about ten. A longer chain is a recurrence.
const longestFormula = 12

// findCarried marks the values in which a rounding would outlast the next product: a recurrent cell,
// a residual stream, the state of an integrator. Small increments would vanish in them.
func findCarried(g *ir.Graph) []bool {
	joins := findJoins(g)
	// behind and ahead count the elementwise nodes on the longest way from a product, and to the next.
	behind, ahead := make([]int, len(g.Values)), make([]int, len(g.Values))
	for _, v := range g.Values {
		for _, arg := range directSources(v) {
			behind[v.ID] = max(behind[v.ID], behind[arg.ID]+nodesBetween(arg, v))
		}
	}
	summed, carried := make([]bool, len(g.Values)), make([]bool, len(g.Values))
	for _, v := range slices.Backward(g.Values) {
		carried[v.ID] = summed[v.ID] || ahead[v.ID] > 0 && behind[v.ID]+ahead[v.ID] > longestFormula
		for _, arg := range directSources(v) {
			summed[arg.ID] = summed[arg.ID] || summed[v.ID] || joins[v.ID]
			ahead[arg.ID] = max(ahead[arg.ID], ahead[v.ID]+nodesBetween(arg, v))
		}
	}
	return carried
}

// directSources returns the values that flow into v, unless that is through a product.
func directSources(v *ir.Value) []*ir.Value {
	if v.Op == ir.MatMul {
		return nil
	}
	return sources(v)
}

// nodesBetween is 1 if v begins an elementwise node. Pooling is many values, but one node.
func nodesBetween(arg, v *ir.Value) int {
	if v.Op == ir.Map && v.Origin != arg.Base().Origin {
		return 1
	}
	return 0
}

// findJoins marks the sums of values that come from different products. Adding a bias is none.
func findJoins(g *ir.Graph) []bool {
	// stream is the product that a value comes from, or the latest value in which several have met.
	stream, joins := make([]*ir.Value, len(g.Values)), make([]bool, len(g.Values))
	for _, v := range g.Values {
		if v.Op == ir.MatMul {
			stream[v.ID] = v
		}
		for _, arg := range directSources(v) {
			switch from := stream[arg.ID]; {
			case from == nil || from == stream[v.ID]:
			case stream[v.ID] == nil:
				stream[v.ID] = from
			default:
				stream[v.ID] = v
				joins[v.ID] = v.Op == ir.Map && (v.Fn == pointwise.Add || v.Fn == pointwise.Sub)
			}
		}
	}
	return joins
}
