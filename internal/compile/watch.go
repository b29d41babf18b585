package compile

import (
	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// Watch says which values report Inf and NaN, besides the checked outputs.
type Watch uint8

// Each watch includes those before it.
const (
	// WatchResults is all outputs.
	WatchResults Watch = iota + 1
	// WatchDomains is the functions that a small error can push out of their domain or their range.
	WatchDomains
	// WatchRanges is the arguments of functions that turn an overflow into a finite number. Only a type with
	// less range than the declared one needs it.
	WatchRanges
)

// watched marks the values of an addressed graph, by ID. An Inf in the backward pass reaches a gradient.
func watched(g *ir.Graph, w Watch) []bool {
	marks := make([]bool, len(g.Values))
	for _, v := range g.Values {
		if v.Op == ir.Put && v.Args[1].External && v.Args[1].Type.IsFloat() && !v.Accumulate {
			marks[v.ID] = w >= WatchResults
		}
		// Softmax shifts its argument into range, and takes -Inf for a mask.
		if v.Op != ir.Map || v.Backward || v.Origin.Kind == "softmax" {
			continue
		}
		switch v.Fn {
		case pw.Exp, pw.Expm1, pw.Log, pw.Log2, pw.Log1p, pw.Sqrt, pw.InverseSqrt, pw.Inverse, pw.Pow:
			marks[v.ID] = w >= WatchDomains
		case pw.Div:
			marks[v.ID] = w >= WatchDomains && v.Args[1].Base().Op != ir.Constant
		}
		if w >= WatchRanges && hidesOverflow(v) {
			for _, arg := range v.Args {
				marks[arg.Base().ID] = !arg.Base().Op.IsLeaf()
			}
		}
	}
	return marks
}

func hidesOverflow(v *ir.Value) bool {
	switch v.Fn {
	case pw.Div:
		return v.Args[1].Base().Op != ir.Constant
	case pw.Inverse, pw.InverseSqrt, pw.Pow, pw.Exp:
		return true
	}
	return v.Fn.Is(pw.Comparison|pw.Saturating) && v.Origin.Kind != "maxpool" // which pads with -Inf
}
