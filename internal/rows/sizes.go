package rows

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// findSizes tells which of the graph's sizes count the rows. The value whose size is taken may not be
// computed at all, so this follows the rows forward from the inputs.
func (t *trace) findSizes() error {
	t.sizes = map[*ir.Value]bool{}
	if !slices.ContainsFunc(t.Values, (*ir.Value).IsSize) {
		return nil
	}
	places, lost := map[*ir.Value]place{}, map[*ir.Value]bool{}
	for _, v := range t.Values {
		_, isData := t.Inputs[v.Port]
		switch needs := t.needs[v.ID]; {
		case v.IsSize() && lost[v.Args[1]]:
			return mixingAt(v)
		case v.IsSize():
			p, hasRows := places[v.Args[1]]
			t.sizes[v] = hasRows && p.axis == v.Ints[0]
		case len(needs) > 1 && v.Op != ir.Constant:
			lost[v] = true
		case len(needs) == 1 && needs[0].place != whole:
			places[v] = needs[0].place
		case v.Op == ir.Input:
			lost[v] = isData && needs == nil // nothing tells where its rows are
		default:
			lost[v] = slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return lost[arg] }) || !t.carry(v, places)
		}
	}
	return nil
}

// scaledSize returns a size that is multiplied by n over count. It stays a size, for whoever asks what follows the batch.
func scaledSize(b *ir.Builder, v *ir.Value, n, count int) *ir.Value {
	side := int(v.Args[0].Number) / count * n
	return b.Size(b.Constant(0, side), 0)
}
