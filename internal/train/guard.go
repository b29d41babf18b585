package train

import (
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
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

func newGuard(b *ir.Builder, forms []form) *guard {
	var sums []*ir.Value
	var boxes []ir.Box
	count := 0
	for i, f := range forms {
		rows := f.count / rowWidth(f.count)
		squares := b.Map(pw.Square, b.Input(portOf(i, measuredPort), f.gradientType, f.count))
		sums = append(sums, b.Reshape(b.Reduce(pw.Add, b.Reshape(squares, rows, f.count/rows), 1), rows))
		boxes, count = append(boxes, ir.Box{count, 1}), count+rows
	}
	total := b.Reduce(pw.Add, b.Place(sums, boxes, count), 0)
	inRange := b.Map(pw.Mul, b.With(pw.Ge, total, leastSquares), b.With(pw.Le, total, math.MaxFloat32))
	g := &guard{Builder: b, norm: b.Map(pw.Sqrt, total), sound: b.With(pw.Sub, inRange, 0.5)}
	g.verdict = ir.Output{Port: verdictPort, Value: b.Place([]*ir.Value{g.norm, b.With(pw.Eq, inRange, 0)}, []ir.Box{{0, 1}, {1, 1}}, 2)}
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

// onlyWith returns x if the sign is positive, and else -0, whose addition changes no bit of anything.
func (g *guard) onlyWith(x, sign *ir.Value) *ir.Value {
	return g.Map(pw.Neg, g.Onto(pw.ReluGrad, g.Map(pw.Neg, x), sign))
}

// TryAtOnce is Measure and Apply in one program, if an accelerator holds the parameters. It reports false,
// and has changed nothing, if it does not, or if the gradients need a closer look.
func (u *Updater) TryAtOnce(update Update) (norm float64, done bool, err error) {
	s := u.device
	if len(update.Params) == 0 || update.Solver == nil || s.device.SharesHostMemory() || !u.deviceHolds(update.Params) {
		return 0, false, nil
	}
	program, memories, err := s.prepare(update, update.MaxNorm, true)
	if err != nil {
		return 0, false, err
	}
	if err := program.Run(); err != nil || program.verdict[1] != 0 {
		return 0, false, err
	}
	for i, p := range update.Params {
		memories[i].count++
		if p.Gradient.Type == mem.F64 {
			s.device.Clear(s.copies[p.Gradient.Key()].buffer)
		}
	}
	return float64(program.verdict[0]), true, nil
}
