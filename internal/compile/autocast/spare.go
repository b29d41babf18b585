package autocast

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Narrowing says where types may be narrower than they are declared.
type Narrowing uint8

// The narrowings.
const (
	Everywhere Narrowing = iota // the fixed policy
	WherePays                   // see SpareSmallWork
	AtProducts                  // see SpareOuterWork
	Nowhere
)

// A narrower type saves time only from these sizes on. They are the same on every machine, so that a
// program's numbers are.
const (
	// A product needs leastWork multiplications. With a side below leastSide it waits for memory instead.
	leastWork, leastSide = 1 << 20, 8
	// A frozen operand is read from a half copy, which pays whatever it is multiplied with.
	leastFrozen = 1 << 16
	// leastElements is for other work, such as the loss over a large vocabulary.
	leastElements = 1 << 20
)

// IsLarge reports whether a product gains from half precision.
func IsLarge(product *ir.Value) bool {
	last := len(product.Shape) - 1
	rows, cols, depth := product.Shape[last-1], product.Shape[last], product.Args[0].Shape[last]
	isFrozen := func(x *ir.Value) bool { return x.Base().Frozen && x.Count() >= leastFrozen }
	return product.Count()*depth >= leastWork && min(rows, cols, depth) >= leastSide || slices.ContainsFunc(product.Args, isFrozen)
}

// SpareSmallWork gives their declared types to the small products, and to all that does not lie between
// large ones, unless it follows one and is large itself. It changes the origins of g.
func SpareSmallWork(g *ir.Graph) {
	pays := func(v *ir.Value) bool {
		return v.Origin.Class == ir.Half && (v.Origin.Asked || IsHalfProduct(v) && IsLarge(v))
	}
	isLarge := func(v *ir.Value) bool { return v.Base().Count() >= leastElements && !v.Base().Op.IsLeaf() }
	spare(g, pays, func(v *ir.Value) bool { return isLarge(v) || slices.ContainsFunc(v.Args, isLarge) })
}

// SpareOuterWork is for a converted model, which may get any number of rows, and whose weights are to be
// small. So every product counts as large, and every lookup in a weight.
func SpareOuterWork(g *ir.Graph, isWeight func(input *ir.Value) bool) {
	pays := func(v *ir.Value) bool {
		looksUp := v.Op == ir.Gather && isWeight(v.Args[0].Base())
		return looksUp || v.Op == ir.MatMul && !sumsNothing(v) || v.Origin.Class == ir.Half && v.Origin.Asked
	}
	spare(g, pays, func(*ir.Value) bool { return false })
}

func spare(g *ir.Graph, pays, isLarge func(*ir.Value) bool) {
	after, before := make([]bool, len(g.Values)), make([]bool, len(g.Values))
	paying, narrow := map[*ir.Origin]bool{}, map[*ir.Origin]bool{}
	for _, v := range g.Values {
		paying[v.Origin] = paying[v.Origin] || pays(v)
		after[v.ID] = pays(v) || slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return after[arg.ID] })
	}
	for _, v := range slices.Backward(g.Values) {
		for _, arg := range v.Args {
			before[arg.ID] = before[arg.ID] || before[v.ID] || pays(v)
		}
		narrow[v.Origin] = narrow[v.Origin] || after[v.ID] && (before[v.ID] || isLarge(v))
	}
	anyPays := slices.Contains(after, true)
	for _, v := range g.Values {
		switch o := v.Origin; {
		case paying[o]:
			o.Narrow = true
		case o.Class == ir.Half && v.Op == ir.MatMul:
			o.KeepDeclared()
			o.Small = true
		case narrow[o]:
			o.Narrow = true
		case o.Float64 && (!onlyMoves(o) || !anyPays):
			o.KeepDeclared()
		}
	}
	widenMoves(g, true)
}

// onlyMoves reports whether a node computes nothing in the forward pass.
func onlyMoves(o *ir.Origin) bool {
	return slices.Contains([]string{"input", "layout", "gather", "concat", "gradient"}, o.Kind)
}

// WidenMoves keeps a float64 number whole on its way to a wide reader, and its gradient on the way back.
func WidenMoves(g *ir.Graph) { widenMoves(g, false) }

func widenMoves(g *ir.Graph, toOutputs bool) {
	wanted := make([]bool, len(g.Values))
	for _, out := range g.Outputs {
		wanted[out.Value.ID] = toOutputs && out.Value.Op != ir.Gradient
	}
	for _, v := range slices.Backward(g.Values) {
		o := v.Origin
		if wanted[v.ID] && o.Float64 && onlyMoves(o) && !o.Narrow {
			o.KeepDeclared()
		}
		for _, arg := range v.Args {
			wanted[arg.ID] = wanted[arg.ID] || o.Wide && v.Op != ir.Gradient
		}
	}
}
