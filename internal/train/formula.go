package train

import (
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// number is one of the numbers of an update. They are an input of its program, so that a schedule
// needs no new one.
type number int

const (
	normScale number = iota // clips by the norm; under a guard it is the limit itself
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

type numbers [numberCount]float64

func numbersFor(s Settings, count int, scale float64) numbers {
	n := numbers{normScale: scale, l1: s.L1, l2: s.L2, perBatch: 1 / s.Batch, lowest: -s.Clip, highest: s.Clip}
	rules[s.Rule].numbers(&n, s, float64(count))
	return n
}

// form is all that the program of one parameter's update depends on.
type form struct {
	rule                     Rule
	count                    int
	weightType, gradientType mem.Type
	momentType               mem.Type
	scalar, master           bool
}

func formOf(p Param, shard cluster.Shard) form {
	_, count := shard.Span(p.Value.Layout.Count())
	return form{
		rule: p.Rule, count: count, weightType: p.Value.Type, gradientType: p.Gradient.Type,
		momentType: p.MomentType, scalar: p.Scalar, master: p.hasMaster(p.Value.Type),
	}
}

// The first ports of an update serve all parameters.
const (
	numbersPort = iota
	keyPort
	verdictPort // of a guarded update
	commonPorts
)

// Then each parameter has these.
const (
	weightPort = iota
	gradientPort
	measuredPort // the gradient again, which a guarded update reads first
	masterPort
	firstMomentPort
	portsEach = firstMomentPort + maxMoments
)

func portOf(param, port int) int { return commonPorts + param*portsEach + port }

// formula builds the update of one parameter.
type formula struct {
	*ir.Builder
	form
	param   int
	numbers *ir.Value
	outputs []ir.Output
	// guard is nil unless the update measures the gradients itself.
	guard *guard
	// weight has all the digits of a half parameter's master copy, and gradient is clipped by the norm.
	weight, gradient *ir.Value
}

// updateGraph changes each weight, keeps the new moments, and clears the gradients.
func updateGraph(forms []form, guarded bool) *ir.Graph {
	b := &ir.Builder{Origin: &ir.Origin{Name: "the update"}}
	all := b.Input(numbersPort, mem.F32, len(forms)*int(numberCount))
	var outputs []ir.Output
	var g *guard
	if guarded {
		g = newGuard(b, forms)
		outputs = append(outputs, g.verdict)
	}
	for i, form := range forms {
		if form.count == 0 { // the other ranks have all of it
			continue
		}
		f := &formula{Builder: b, form: form, param: i, numbers: all, guard: g}
		f.build()
		outputs = append(outputs, f.outputs...)
	}
	return b.Graph(outputs)
}

func (f *formula) build() {
	scale := f.number(normScale)
	if f.guard != nil {
		scale = f.With(pw.Min, f.Onto(pw.Div, scale, f.guard.norm), 1)
	}
	f.gradient = f.Map(pw.Mul, f.read(gradientPort, f.gradientType), scale)
	f.weight = f.read(weightPort, f.weightType)
	if f.master {
		f.weight = f.masterOf(f.weight)
	}
	change := rules[f.rule].change(f)
	switch {
	case f.master:
		next := f.add(f.weight, change)
		f.write(masterPort, ir.Output{Value: next})
		f.write(weightPort, ir.Output{Value: next, Type: f.weightType})
	case f.weightType == mem.BF16:
		f.store(weightPort, mem.BF16, f.add(f.weight, change))
	default:
		f.write(weightPort, ir.Output{Value: change, Type: f.weightType, Accumulate: true})
	}
	// A guard would round the float64 gradient that it keeps.
	if f.guard == nil || f.gradientType != mem.F64 {
		f.write(gradientPort, ir.Output{Value: f.Constant(0, f.count), Type: f.gradientType})
	}
}

func (f *formula) read(port int, t mem.Type) *ir.Value {
	return f.Input(portOf(f.param, port), t, f.count)
}

func (f *formula) write(port int, out ir.Output) {
	out.Port = portOf(f.param, port)
	if f.guard != nil {
		out.Value = f.guard.ifSound(out.Value)
		if !out.Accumulate {
			out.Value = f.add(out.Value, f.guard.ifUnsound(f.read(port, out.Type)))
		}
	}
	f.outputs = append(f.outputs, out)
}

// store rounds to bf16 by chance. Rounding to nearest would lose every change of less than 1/512,
// such as the decay of Adam's second moment.
func (f *formula) store(port int, t mem.Type, x *ir.Value) {
	if t == mem.BF16 {
		x = f.Map(pw.Dither, x, f.Uniform(keyPort, portOf(f.param, port), x))
	}
	f.write(port, ir.Output{Value: x, Type: t})
}

// masterOf returns the master copy where that rounds to the half weight, and elsewhere the weight,
// which the user has then edited.
func (f *formula) masterOf(weight *ir.Value) *ir.Value {
	master := f.read(masterPort, mem.F32)
	agrees := f.With(pw.Sub, f.Map(pw.Eq, f.Pin(master, weight.Type), weight), 0.5)
	// ReluGrad picks by a sign. A product with 0 would let a NaN through.
	return f.add(f.Map(pw.ReluGrad, master, agrees), f.Map(pw.ReluGrad, weight, f.Map(pw.Neg, agrees)))
}

func (f *formula) moment(i int) *ir.Value { return f.read(firstMomentPort+i, f.momentType) }

// keep makes x the next value of a moment, and returns it.
func (f *formula) keep(i int, x *ir.Value) *ir.Value {
	f.store(firstMomentPort+i, f.momentType, x)
	return x
}

func (f *formula) number(n number) *ir.Value {
	return f.Broadcast(f.Slice(f.numbers, ir.Box{f.param*int(numberCount) + int(n), 1}, 1), f.count)
}

func (f *formula) add(x, y *ir.Value) *ir.Value { return f.Map(pw.Add, x, y) }

func (f *formula) times(x *ir.Value, n number) *ir.Value { return f.Map(pw.Mul, x, f.number(n)) }

func (f *formula) clipped(g *ir.Value) *ir.Value {
	return f.Map(pw.Min, f.Map(pw.Max, g, f.number(lowest)), f.number(highest))
}

// bound is far past any useful weight or gradient, and its square is finite in fp32. So a float64
// gradient cannot fill a moment with Inf, and a factor of 0 cannot turn an infinite weight into NaN.
const bound = 0x1p60

func (f *formula) bounded(x *ir.Value) *ir.Value {
	return f.With(pw.Min, f.With(pw.Max, x, -bound), bound)
}

// regularised returns clip((g + L1·sign(x) + L2·x) / batch).
func (f *formula) regularised(x *ir.Value) *ir.Value {
	sign := f.Map(pw.Sign, x)
	if f.scalar && f.rule != Adam { // gorgonia gives a scalar of 0 the sign 1
		sign = f.add(sign, f.With(pw.Eq, x, 0))
	}
	g := f.add(f.add(f.gradient, f.times(sign, l1)), f.times(f.bounded(x), l2))
	return f.clipped(f.times(g, perBatch))
}

// decayed adds the weight's decay to a change.
func (f *formula) decayed(change *ir.Value) *ir.Value {
	return f.add(change, f.times(f.bounded(f.weight), decay))
}

func (f *formula) blendSquare(square, g *ir.Value) *ir.Value {
	return f.add(f.times(square, keepSquare), f.Map(pw.Mul, f.times(g, gainSquare), g))
}
