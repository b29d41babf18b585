package ir

import (
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// CompositeKind names a group of values that has a better gradient than the chain rule would give it.
type CompositeKind uint8

// The kinds. Those that are exported are layers.
const (
	tap CompositeKind = iota
	weighted
	firstMax
	firstMaxAlong
	keptSlope
	groupedConv
	size
	SoftmaxLayer // Ints is the axis, as in the next
	LogSoftmaxLayer
	StandardiseLayer // Ints is the axes, and Number is added to the variance
	NormaliseLayer   // of x, a mean and a variance; Ints is the axis of the channels, and Number is as above
	ConvLayer        // of x and a filter; Ints is a Sliding
	MaxPoolLayer     // Ints is a Sliding and the ImageAxes, as in the next
	AveragePoolLayer
	// These are marked only for a model whose lengths vary.
	WindowsLayer // of x; Ints is a Sliding
	RepeatLayer  // a broadcast along the axis Ints[0], as long as the axis Ints[1] of its input
	terms        // a size that never counts the rows
	ReshapeLayer // x, which has the shape that the user's reshape gave it
	compositeCount
)

type compositeRow struct {
	name string
	// gradient finds the inputs in v.Args[1:], and returns one gradient for each. Without it the
	// gradient goes through the first argument.
	gradient gradientRule
	// inputs is how many of them a layer keeps in a file, and 0 for any other composite.
	inputs int
}

var composites [compositeCount]compositeRow

func init() {
	composites = [compositeCount]compositeRow{
		tap:              {"tap", tapGradient, 0},
		weighted:         {"weighted", weightedGradient, 0},
		firstMax:         {"firstmax", firstMaxGradient, 0},
		firstMaxAlong:    {"firstmax", firstMaxAlongGradient, 0},
		keptSlope:        {"keptslope", keptSlopeGradient, 0},
		groupedConv:      {"groupedconv", convGradient, 0},
		size:             {"size", nil, 1},
		SoftmaxLayer:     {"softmax", softmaxGradient, 1},
		LogSoftmaxLayer:  {"logsoftmax", logSoftmaxGradient, 1},
		StandardiseLayer: {"standardise", standardiseGradient, 1},
		NormaliseLayer:   {"normalise", nil, 3},
		ConvLayer:        {"conv", convGradient, 2},
		MaxPoolLayer:     {"maxpool", nil, 1},
		AveragePoolLayer: {"avgpool", nil, 1},
		WindowsLayer:     {"windows", nil, 1},
		RepeatLayer:      {"repeat", nil, 1},
		terms:            {"terms", nil, 1},
		ReshapeLayer:     {"reshape", nil, 1},
	}
}

func (kind CompositeKind) String() string { return composites[kind].name }

// composite returns result, with a gradient that goes to the inputs instead of through it.
func (b *Builder) composite(kind CompositeKind, ints []int, result *Value, inputs ...*Value) *Value {
	return b.Add(Value{Op: Composite, Composite: kind, Ints: ints, Args: append([]*Value{result}, inputs...), Shape: result.Shape})
}

func compositeGradient(b *Builder, v, grad *Value) []*Value {
	if composites[v.Composite].gradient == nil {
		return append([]*Value{grad}, make([]*Value, len(v.Args)-1)...)
	}
	return append([]*Value{nil}, composites[v.Composite].gradient(b, v, grad)...)
}

// Tap returns x as a value that no simplification looks through, so that it has a gradient of its own.
func (b *Builder) Tap(x *Value) *Value { return b.composite(tap, nil, x, x) }

func tapGradient(_ *Builder, _, grad *Value) []*Value { return []*Value{grad} }

// Weighted returns the sum of x times weights, which count as constants.
func (b *Builder) Weighted(x, weights *Value) *Value {
	sum := b.Reduce(pointwise.Add, b.Map(pointwise.Mul, x, weights), Axes(len(x.Shape))...)
	return b.composite(weighted, nil, sum, x, weights)
}

func weightedGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Onto(pointwise.Mul, v.Args[2], grad), nil}
}

// KeepingSlope returns fn(x), stored as t. The backward pass reads a copy of the slope in that type,
// which was computed before the result was rounded.
func (b *Builder) KeepingSlope(fn pointwise.Fn, x *Value, t mem.Type) *Value {
	exact := b.Add(Value{Op: Map, Fn: fn, Args: []*Value{x}, Shape: x.Shape})
	slope := mapGradient(b, exact, b.Constant(1, x.Shape...))[0]
	return b.composite(keptSlope, nil, b.Cast(exact, t), x, b.Cast(slope, t))
}

func keptSlopeGradient(b *Builder, v, grad *Value) []*Value {
	return []*Value{b.Map(pointwise.Mul, grad, v.Args[2]), nil}
}

// Gradient stands for the gradient of cost with respect to x, which is an input or a tap.
func (b *Builder) Gradient(cost, x *Value) *Value {
	return b.Add(Value{Op: Gradient, Args: []*Value{cost, x}, Shape: x.Shape})
}

func (b *Builder) belowMax(x *Value, axis int) *Value {
	return b.Onto(pointwise.Sub, x, b.Reduce(pointwise.Max, x, axis))
}

// Softmax normalises exp(x) along an axis.
func (b *Builder) Softmax(x *Value, axis int) *Value {
	powers := b.Map(pointwise.Exp, b.belowMax(x, axis))
	result := b.Onto(pointwise.Div, powers, b.Reduce(pointwise.Add, powers, axis))
	return b.composite(SoftmaxLayer, []int{axis}, result, x)
}

func softmaxGradient(b *Builder, v, grad *Value) []*Value {
	// Attention keeps a half copy of its weights for the next product. One copy is enough.
	y := b.Narrowest(v)
	along := b.Reduce(pointwise.Add, b.Map(pointwise.Mul, grad, y), v.Ints[0])
	if y != v {
		// A weight near 1 is rounded to 1, and would lose its slope if the others did not make room.
		along = b.Map(pointwise.Div, along, b.Reduce(pointwise.Add, y, v.Ints[0]))
	}
	return []*Value{b.Map(pointwise.Mul, b.Onto(pointwise.Sub, grad, along), y)}
}

// LogSoftmax is the logarithm of Softmax.
func (b *Builder) LogSoftmax(x *Value, axis int) *Value {
	shifted := b.belowMax(x, axis)
	total := b.Reduce(pointwise.Add, b.Map(pointwise.Exp, shifted), axis)
	result := b.Onto(pointwise.Sub, shifted, b.Map(pointwise.Log, total))
	return b.composite(LogSoftmaxLayer, []int{axis}, result, x)
}

func logSoftmaxGradient(b *Builder, v, grad *Value) []*Value {
	share := b.Onto(pointwise.Mul, b.Map(pointwise.Exp, v), b.Reduce(pointwise.Add, grad, v.Ints[0]))
	return []*Value{b.Map(pointwise.Sub, grad, share)}
}

// Standardise returns x with mean 0 and variance 1 along the axes, and the mean and variance it had.
func (b *Builder) Standardise(x *Value, epsilon float64, axes ...int) (result, mean, variance *Value) {
	if x.Op == Transpose {
		result, mean, variance = b.Standardise(x.Args[0], epsilon, mem.Permute(x.Ints, axes)...)
		return b.Transpose(result, x.Ints...), b.Transpose(mean, x.Ints...), b.Transpose(variance, x.Ints...)
	}
	// The second pass takes out the rounding of the first, which a small variance would magnify.
	rough := b.Mean(x, axes...)
	short := b.shortOf(rough, x)
	excess, squares := b.means(short, b.Map(pointwise.Square, short), axes)
	mean = b.Map(pointwise.Sub, rough, excess)
	variance = b.With(pointwise.Max, b.Map(pointwise.Sub, squares, b.Map(pointwise.Square, excess)), 0)
	scale := b.Map(pointwise.InverseSqrt, b.With(pointwise.Add, variance, epsilon))
	result = b.Onto(pointwise.Mul, b.Onto(pointwise.Sub, x, mean), scale)
	result = b.composite(StandardiseLayer, axes, result, x, mean, scale)
	result.Number = epsilon
	return result, mean, variance
}

// shortOf is mean - x. It is another value than x - mean, so two kernels that each need one of them
// do not pass it through memory.
func (b *Builder) shortOf(mean, x *Value) *Value {
	return b.Map(pointwise.Sub, b.Broadcast(mean, x.Shape...), x)
}

func standardiseGradient(b *Builder, v, grad *Value) []*Value {
	x, mean, scale := v.Args[1], v.Args[2], v.Args[3]
	common, along := b.means(grad, b.Map(pointwise.Mul, grad, b.Onto(pointwise.Sub, x, mean)), v.Ints)
	slope := b.Map(pointwise.Mul, b.Map(pointwise.Mul, along, scale), scale)
	centred := b.Onto(pointwise.Sub, grad, common)
	sum := b.Map(pointwise.Add, centred, b.Onto(pointwise.Mul, b.shortOf(mean, x), slope))
	return []*Value{b.Onto(pointwise.Mul, sum, scale), nil, nil}
}
