package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// chooseWidths settles which nodes are narrower than they are declared. The origins from firstDerived on are
// those of foreign ops' gradients.
func (im *importer) chooseWidths(firstDerived int, inputs []*Input) {
	g := im.Module.Graph
	switch im.Narrowing {
	case autocast.WherePays:
		autocast.SpareSmallWork(g)
	case autocast.AtProducts:
		autocast.SpareOuterWork(g, func(v *ir.Value) bool {
			return v.Op == ir.Input && !slices.ContainsFunc(inputs, func(in *Input) bool { return in.Port == v.Port })
		})
	}
	for i, o := range im.made {
		switch n := im.origins[i]; {
		case im.AllWide || im.Wide[n]:
			o.Class, o.Wide = ir.Full, true
		case im.Narrowing == autocast.Nowhere || i >= firstDerived && im.Narrowing != autocast.Everywhere:
			o.KeepDeclared()
		case im.FP32[n]:
			o.Class = ir.Full
		}
	}
	if len(im.Wide) > 0 {
		autocast.WidenMoves(g)
	}
}

// declaresFloat64 is also true of a comparison or a conversion of float64 numbers.
func (im *importer) declaresFloat64(n *G.Node) bool {
	isFloat64 := func(n *G.Node) bool { return TypeOf(n) == mem.F64 }
	return isFloat64(n) || slices.ContainsFunc(im.Operands(n), isFloat64)
}
