package update

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// LeastSquares is the sum of squares below which too many of its terms may have underflowed.
const LeastSquares = 0x1p-80

// SquaresGraph writes to port 0 the sum of the squares of factor times each further port. The sums
// are float64 if any form is wide.
func SquaresGraph(forms []Form, factor float64) *ir.Graph {
	origins, b := originsOf("the norm of the gradients"), new(ir.Builder)
	var sums []*ir.Value
	var boxes []ir.Box
	for i, f := range forms {
		b.Origin = origins[f.Wide]
		scaled := b.With(pw.Mul, b.Input(1+i, f.GradientType, f.Count), factor)
		sums = append(sums, b.Reduce(pw.Add, b.Map(pw.Square, scaled), 0))
		boxes = append(boxes, ir.Box{i, 1})
	}
	out := ir.Output{Type: mem.F32}
	if AnyWide(forms) {
		b.Origin, out.Type = origins[true], mem.F64
	}
	out.Value = b.Place(sums, boxes, len(forms))
	return b.Graph([]ir.Output{out})
}

// AnyWide reports whether some form is.
func AnyWide(forms []Form) bool {
	return slices.ContainsFunc(forms, func(f Form) bool { return f.Wide })
}
