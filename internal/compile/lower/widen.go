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
		if target := v.Target(); target != nil && target.External && target.Type == mem.F64 {
			// Equal constants are one value, whose origin may be any node.
			changed.Wide = changed.Wide || v.Op == ir.PutRows || args[0].Base().Op == ir.Constant
		}
		keepsType := v.Op.IsLeaf() || v.Op == ir.Foreign || v.External || v.Pinned
		if v.Origin.Wide && v.Type == mem.F32 && !keepsType {
			changed.Type = mem.F64
		}
		for i, t := range v.ArgTypes {
			if args[i].Type != t {
				args[i] = b.Pin(args[i], t)
			}
		}
		if v.Op == ir.Tiled {
			for _, lookup := range v.Tiling.Lookups {
				if i := lookup.Values.Slot; args[i].Type != v.Args[i].Type {
					args[i] = b.Copy(args[i], v.Args[i].Type)
				}
			}
		}
		return b.Like(&changed, args...)
	})
}
