package update

import (
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// number is one of the numbers of an update. They are an input of its program, so that a schedule
// needs no new one.
type number int

const (
	normScale number = iota // clips by the norm
	l1
	l2
	perBatch
	lowest // and highest clip by value
	highest
	keepMean
	gainMean
	keepSquare
	gainSquare
	epsilon
	rate
	decay
	numberCount
)

// NumbersEach is how many numbers NumbersPort takes for each parameter.
const NumbersEach = int(numberCount)

type numbers [numberCount]float64

// FillNumbers writes those of a parameter's update, which is counted from 1. scale multiplies the gradient.
func FillNumbers[T float32 | float64](into []T, s Settings, count int, scale float64) {
	n := numbers{normScale: scale, l1: s.L1, l2: s.L2, perBatch: 1 / s.Batch, lowest: -s.Clip, highest: s.Clip}
	rules[s.Rule].numbers(&n, s, float64(count))
	for i, x := range n {
		into[i] = T(x)
	}
}

// Form is all that the program of one parameter's update depends on.
type Form struct {
	Rule                                 Rule
	Count                                int
	WeightType, GradientType, MomentType mem.Type
	Scalar, Master                       bool
	// Wide says that the arithmetic is in float64.
	Wide bool
	// Bare leaves out the terms of L1, L2 and weight decay, which are half the work of an interpreted update.
	Bare bool
}

// The first ports of an update serve all parameters.
const (
	NumbersPort = iota
	KeyPort
	commonPorts
)

// Then each parameter has these.
const (
	WeightPort = iota
	GradientPort
	MasterPort
	FirstMomentPort
	PortsEach = FirstMomentPort + MaxMoments
)

// Port is the number of one of a parameter's ports.
func Port(param, port int) int { return commonPorts + param*PortsEach + port }

// WideNumbersPort follows the ports of so many parameters. It takes the numbers in float64.
func WideNumbersPort(params int) int { return Port(params, 0) }

// formula builds the update of one parameter.
type formula struct {
	*ir.Builder
	Form
	param   int
	numbers *ir.Value
	outputs []ir.Output
	// weight has all the digits of a half parameter's master copy, and gradient is clipped by the norm.
	weight, gradient *ir.Value
}

// Graph changes each weight, keeps the new moments, and clears the gradients.
func Graph(forms []Form) *ir.Graph {
	origins := originsOf("the update")
	b := &ir.Builder{Origin: origins[false]}
	all := map[bool]*ir.Value{
		false: b.Input(NumbersPort, mem.F32, len(forms)*NumbersEach),
		true:  b.Input(WideNumbersPort(len(forms)), mem.F64, len(forms)*NumbersEach),
	}
	var outputs []ir.Output
	for i, form := range forms {
		if form.Count == 0 { // the other ranks have all of it
			continue
		}
		b.Origin = origins[form.Wide]
		f := &formula{Builder: b, Form: form, param: i, numbers: all[form.Wide]}
		f.build()
		outputs = append(outputs, f.outputs...)
	}
	return b.Graph(outputs)
}

// originsOf returns an origin for fp32, and under true one for float64.
func originsOf(name string) map[bool]*ir.Origin {
	return map[bool]*ir.Origin{false: {Name: name}, true: {Name: name, Wide: true}}
}

func (f *formula) build() {
	f.gradient = f.times(f.read(GradientPort, f.GradientType), normScale)
	f.weight = f.read(WeightPort, f.WeightType)
	if f.Master {
		f.weight = f.masterOf(f.weight)
	}
	change := rules[f.Rule].change(f)
	switch {
	case f.Master:
		next := f.add(f.weight, change)
		f.write(MasterPort, ir.Output{Value: next})
		f.write(WeightPort, ir.Output{Value: next, Type: f.WeightType})
	case f.WeightType == mem.BF16:
		f.store(WeightPort, mem.BF16, f.add(f.weight, change))
	default:
		f.write(WeightPort, ir.Output{Value: change, Type: f.WeightType, Accumulate: true})
	}
	f.write(GradientPort, ir.Output{Value: f.Constant(0, f.Count), Type: f.GradientType})
}

func (f *formula) read(port int, t mem.Type) *ir.Value {
	return f.Input(Port(f.param, port), t, f.Count)
}

func (f *formula) write(port int, out ir.Output) {
	out.Port = Port(f.param, port)
	f.outputs = append(f.outputs, out)
}

// store uses stochastic rounding for bf16. Rounding to nearest would lose every change of less than 1/512,
// such as the decay of Adam's second moment.
func (f *formula) store(port int, t mem.Type, x *ir.Value) {
	if t == mem.BF16 {
		x = f.Map(pw.Dither, x, f.Uniform(KeyPort, Port(f.param, port), x))
	}
	f.write(port, ir.Output{Value: x, Type: t})
}

// masterOf returns the master copy where that rounds to the half weight, and elsewhere the weight,
// which the user has then edited.
func (f *formula) masterOf(weight *ir.Value) *ir.Value {
	master := f.read(MasterPort, mem.F32)
	agrees := f.With(pw.Sub, f.Map(pw.Eq, f.Pin(master, weight.Type), weight), 0.5)
	// ReluGrad picks by a sign. A product with 0 would let a NaN through.
	return f.add(f.Map(pw.ReluGrad, master, agrees), f.Map(pw.ReluGrad, weight, f.Map(pw.Neg, agrees)))
}

func (f *formula) moment(i int) *ir.Value { return f.read(FirstMomentPort+i, f.MomentType) }

// keep makes x the next value of a moment, and returns it.
func (f *formula) keep(i int, x *ir.Value) *ir.Value {
	f.store(FirstMomentPort+i, f.MomentType, x)
	return x
}

func (f *formula) number(n number) *ir.Value {
	return f.Broadcast(f.Slice(f.numbers, ir.Box{f.param*int(numberCount) + int(n), 1}, 1), f.Count)
}

func (f *formula) add(x, y *ir.Value) *ir.Value { return f.Map(pw.Add, x, y) }

func (f *formula) times(x *ir.Value, n number) *ir.Value { return f.Map(pw.Mul, x, f.number(n)) }

func (f *formula) clipped(g *ir.Value) *ir.Value {
	return f.Map(pw.Min, f.Map(pw.Max, g, f.number(lowest)), f.number(highest))
}

// bound is far past any useful weight or gradient, and its square is finite in the moments. So a
// gradient cannot fill a moment with Inf, and a factor of 0 cannot turn an infinite weight into NaN.
func bound(moments mem.Type) float64 {
	if moments == mem.F64 {
		return 0x1p500
	}
	return 0x1p60
}

func (f *formula) bounded(x *ir.Value) *ir.Value {
	return f.With(pw.Min, f.With(pw.Max, x, -bound(f.MomentType)), bound(f.MomentType))
}

// regularised returns clip((g + L1·sign(x) + L2·x) / batch).
func (f *formula) regularised(x *ir.Value) *ir.Value {
	if f.Bare {
		return f.clipped(f.times(f.gradient, perBatch))
	}
	sign := f.Map(pw.Sign, x)
	if f.Scalar && f.Rule != Adam { // gorgonia gives a scalar of 0 the sign 1
		sign = f.add(sign, f.With(pw.Eq, x, 0))
	}
	g := f.add(f.add(f.gradient, f.times(sign, l1)), f.times(f.bounded(x), l2))
	return f.clipped(f.times(g, perBatch))
}

// decayed adds the weight's decay to a change.
func (f *formula) decayed(change *ir.Value) *ir.Value {
	if f.Bare {
		return change
	}
	return f.add(change, f.times(f.bounded(f.weight), decay))
}

func (f *formula) blendSquare(square, g *ir.Value) *ir.Value {
	return f.add(f.times(square, keepSquare), f.Map(pw.Mul, f.times(g, gainSquare), g))
}
