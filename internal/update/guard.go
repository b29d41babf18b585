package update

import (
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// guard lets one program measure the gradients and update the parameters, so that an accelerator need
// not wait for the host in between. Unless the sum of the squares is well within the range of fp32, the
// program writes back what it has read.
type guard struct {
	*ir.Builder
	// sound is above 0 if that sum is, and else below.
	norm, sound *ir.Value
	// verdict is the norm, and 1 if nothing has changed or else 0.
	verdict ir.Output
}

func newGuard(b *ir.Builder, forms []Form) *guard {
	var sums []*ir.Value
	var boxes []ir.Box
	count := 0
	for i, f := range forms {
		rows := f.Count / rowWidth(f.Count)
		squares := b.Map(pw.Square, b.Input(Port(i, MeasuredPort), f.GradientType, f.Count))
		sums = append(sums, b.Reshape(b.Reduce(pw.Add, b.Reshape(squares, rows, f.Count/rows), 1), rows))
		boxes, count = append(boxes, ir.Box{count, 1}), count+rows
	}
	total := b.Reduce(pw.Add, b.Place(sums, boxes, count), 0)
	inRange := b.Map(pw.Mul, b.With(pw.Ge, total, LeastSquares), b.With(pw.Le, total, math.MaxFloat32))
	g := &guard{Builder: b, norm: b.Map(pw.Sqrt, total), sound: b.With(pw.Sub, inRange, 0.5)}
	g.verdict = ir.Output{Port: VerdictPort, Value: b.Place([]*ir.Value{g.norm, b.With(pw.Eq, inRange, 0)}, []ir.Box{{0, 1}, {1, 1}}, 2)}
	return g
}

// rowWidth returns a divisor of count. One kernel sums the rows of a gradient, and the last sums those of all.
func rowWidth(count int) int {
	for width := min(count, 2048); width >= 64; width-- {
		if count%width == 0 {
			return width
		}
	}
	return count
}

func (g *guard) ifSound(x *ir.Value) *ir.Value { return g.onlyWith(x, g.sound) }

func (g *guard) ifUnsound(x *ir.Value) *ir.Value { return g.onlyWith(x, g.Map(pw.Neg, g.sound)) }

// clearedIfSound needs no tensor of zeros, which parameters of one size would share, and so could not each have a kernel of its own.
func (g *guard) clearedIfSound(x *ir.Value) *ir.Value {
	return g.Onto(pw.ReluGrad, x, g.Map(pw.Neg, g.sound))
}

// onlyWith returns x if the sign is positive, and else -0, whose addition changes no bit of anything.
func (g *guard) onlyWith(x, sign *ir.Value) *ir.Value {
	return g.Map(pw.Neg, g.Onto(pw.ReluGrad, g.Map(pw.Neg, x), sign))
}
