package lower

import (
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Widen computes and stores in float64 the values of an addressed graph whose origins are wide.
func Widen(g *ir.Graph) *ir.Graph {
	if !g.HasWide() {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		changed := *v
		// Whoever asks for a copy of a wide value must not narrow it on the way.
		changed.Wide = v.Origin.Wide || (v.Op == ir.Put || v.IsCast()) && args[0].Base().Wide
		keepsType := v.Op.IsLeaf() || v.Op == ir.Foreign || v.External || v.Pinned
		if v.Origin.Wide && v.Type == mem.F32 && !keepsType {
			changed.Type = mem.F64
		}
		for i, t := range v.ArgTypes {
			if args[i].Type != t {
				args[i] = b.Pin(args[i], t)
			}
		}
		return b.Like(&changed, args...)
	})
}
