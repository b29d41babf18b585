package update

import (
	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// LeastSquares is the sum of squares below which too many of its terms may have underflowed.
const LeastSquares = 0x1p-80

// SquaresGraph writes to port 0 the sum of the squares of factor times each further port.
func SquaresGraph(forms []Form, factor float64) *ir.Graph {
	b := &ir.Builder{Origin: &ir.Origin{Name: "the norm of the gradients"}}
	var sums []*ir.Value
	var boxes []ir.Box
	for i, f := range forms {
		scaled := b.With(pw.Mul, b.Input(1+i, f.GradientType, f.Count), factor)
		sums = append(sums, b.Reduce(pw.Add, b.Map(pw.Square, scaled), 0))
		boxes = append(boxes, ir.Box{i, 1})
	}
	return b.Graph([]ir.Output{{Value: b.Place(sums, boxes, len(forms))}})
}
