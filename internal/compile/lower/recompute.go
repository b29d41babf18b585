package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// maxRecomputed is the most instructions that are spent to save storing one value.
const maxRecomputed = 5

// Recompute makes the backward pass compute a forward value again, where that is cheap and needs
// nothing more to be kept: a dropout mask from its key, a normalised row from the centred one. Only
// fp32 values qualify, since they come out with the same bits.
func Recompute(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return v.Backward }) {
		return g
	}
	read, mustStore := make([]bool, len(g.Values)), make([]bool, len(g.Values))
	for _, v := range g.Values {
		for _, arg := range v.Args {
			if base := arg.Base(); v.Backward && !v.Op.IsView() {
				read[base.ID] = true
				mustStore[base.ID] = mustStore[base.ID] || v.Op != ir.Map
			}
		}
	}
	// cost is the number of instructions that bring a value back, and 0 if it is at hand or cannot be.
	cost := make([]int, len(g.Values))
	for _, v := range g.Values {
		if v.Backward || v.Op != ir.Map || !v.Fn.Is(pointwise.Cheap) || v.Type != mem.F32 || mustStore[v.ID] {
			continue
		}
		total := 1
		for _, arg := range v.Args {
			if base := arg.Base(); cost[base.ID] > 0 {
				total += cost[base.ID]
			} else if !base.Op.IsLeaf() && !read[base.ID] && 4*base.Count() > v.Count() {
				total += maxRecomputed
			}
		}
		if total <= maxRecomputed {
			cost[v.ID] = total
		}
	}
	replaced := make([]*ir.Value, len(g.Values))
	var again func(b *ir.Builder, v *ir.Value) *ir.Value
	again = func(b *ir.Builder, v *ir.Value) *ir.Value {
		if cost[v.Base().ID] == 0 {
			return replaced[v.ID]
		}
		args := make([]*ir.Value, len(v.Args))
		for i, arg := range v.Args {
			args[i] = again(b, arg)
		}
		return b.Like(v, args...)
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if v.Backward && v.Op == ir.Map {
			for i, arg := range v.Args {
				args[i] = again(b, arg)
			}
		}
		replaced[v.ID] = b.Like(v, args...)
		return replaced[v.ID]
	})
}
