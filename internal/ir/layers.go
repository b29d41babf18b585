package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// A layer is a composite that a converted model keeps, since other programs have it as one op. Its first
// argument is its expansion, which is what we run. The second is its input.

// IsLayer reports whether v is one.
func (v *Value) IsLayer() bool { return v.Op == Composite && composites[v.Composite].inputs > 0 }

// IsSize reports whether v is the side of its second argument along the axis Ints[0]. That is the
// constant in its first argument, until the batch changes.
func (v *Value) IsSize() bool { return v.Op == Composite && v.Composite == size }

// Size returns such a value.
func (b *Builder) Size(x *Value, axis int) *Value {
	return b.composite(size, []int{axis}, b.Constant(float64(x.Shape[axis])), x)
}

// Terms is Size for an axis that is summed.
func (b *Builder) Terms(x *Value, axis int) *Value {
	return b.composite(terms, []int{axis}, b.Constant(float64(x.Shape[axis])), x)
}

// CountsPlaces reports whether v comes from Size or from Terms.
func (v *Value) CountsPlaces() bool { return v.IsSize() || v.Op == Composite && v.Composite == terms }

// RepeatedLike marks a value that is repeated along an axis as often as another has places along one.
func (b *Builder) RepeatedLike(x *Value, axis int, other *Value, otherAxis int) *Value {
	return b.composite(RepeatLayer, []int{axis, otherAxis}, x, other)
}

// Reshaped marks the shape of x, which a further reshape would hide.
func (b *Builder) Reshaped(x *Value) *Value { return b.composite(ReshapeLayer, nil, x, x) }

// Windows is Window, as a layer.
func (b *Builder) Windows(x *Value, s Sliding) *Value {
	return b.composite(WindowsLayer, s.ints(), b.Window(x, s), x)
}

// IsSliding reports whether a composite moves a window over images.
func (v *Value) IsSliding() bool {
	return slices.Contains([]CompositeKind{ConvLayer, MaxPoolLayer, AveragePoolLayer, WindowsLayer}, v.Composite)
}

// Sliding returns that of a convolution or a pooling.
func (v *Value) Sliding() Sliding { return slidingOf(v.Ints) }

// ImageAxes returns the axes of a convolution or a pooling that hold the images, rows, columns and channels.
func (v *Value) ImageAxes() []int {
	if v.Composite == ConvLayer || v.Composite == WindowsLayer {
		return Axes(4)
	}
	return v.Ints[slidingInts:]
}

// MixedAxes returns those along which a layer does not treat all places alike and apart.
func (v *Value) MixedAxes() []int {
	switch v.Composite {
	case ConvLayer:
		return []int{1, 2, 3}
	case MaxPoolLayer, AveragePoolLayer:
		return v.ImageAxes()[1:3]
	case WindowsLayer:
		return []int{1, 2, 3, 4, 5}
	}
	return v.Ints
}

// PoolLayer marks the result of pooling x, where both are channel-last. The mark goes below any
// transposition, which later values have to see.
func (b *Builder) PoolLayer(kind CompositeKind, result, x *Value, s Sliding) *Value {
	if !b.MarksLayers {
		return result
	}
	order, both := b.untransposed([]*Value{result, x})
	return b.Transpose(b.composite(kind, slices.Concat(s.ints(), order), both[0], both[1]), order...)
}

// Normalise returns x less a mean, over the root of a variance. Those have a number for each channel, which is axis 1.
func (b *Builder) Normalise(x, mean, variance *Value, epsilon float64) *Value {
	result := b.normalised(x, mean, variance, epsilon)
	if !b.MarksLayers {
		return result
	}
	order, both := b.untransposed([]*Value{result, x})
	layer := b.composite(NormaliseLayer, []int{order[1]}, both[0], both[1], mean, variance)
	layer.Number = epsilon
	return b.Transpose(layer, order...)
}

func (b *Builder) normalised(x, mean, variance *Value, epsilon float64) *Value {
	scale := b.Map(pointwise.InverseSqrt, b.With(pointwise.Add, variance, epsilon))
	return b.Onto(pointwise.Mul, b.Onto(pointwise.Sub, x, mean), scale)
}

// Expanded returns g with the expansion in place of each composite, but for the layers that are to be kept.
func (g *Graph) Expanded(keep func(layer *Value) bool) *Graph {
	return Rewrite(g, func(b *Builder, v *Value, args []*Value) *Value {
		switch {
		case v.IsLayer() && keep(v):
			args = args[:1+composites[v.Composite].inputs]
		case v.Op == Composite:
			return args[0]
		}
		return b.Like(v, args...)
	})
}

// WithFixedSizes returns g with constants for its sizes, and for what follows from those alone.
func (g *Graph) WithFixedSizes() *Graph {
	if !slices.ContainsFunc(g.Values, (*Value).IsSize) {
		return g
	}
	return Rewrite(g, func(b *Builder, v *Value, args []*Value) *Value {
		isFixed := len(args) > 0 && !slices.ContainsFunc(args, func(arg *Value) bool { return arg.Op != Constant })
		switch {
		case v.IsSize():
			return args[0]
		case isFixed && v.Op.IsView():
			return b.Constant(args[0].Number, v.Shape...)
		case isFixed && v.Op == Map && v.Type == mem.F32 && !v.Pinned:
			return b.Map(v.Fn, args...)
		}
		return b.Like(v, args...)
	})
}

// layerFits checks one that comes from a file.
func layerFits(v *Value) bool {
	if len(v.Args) != 1+composites[v.Composite].inputs || !slices.Equal(v.Shape, v.Args[0].Shape) {
		return false
	}
	x := v.Args[1]
	areAxes := func(axes []int) bool {
		distinct := slices.Compact(slices.Sorted(slices.Values(axes)))
		return len(axes) > 0 && len(distinct) == len(axes) && distinct[0] >= 0 && distinct[len(axes)-1] < len(x.Shape)
	}
	switch v.Composite {
	case RepeatLayer:
		return len(v.Ints) == 2 && min(v.Ints[0], v.Ints[1]) >= 0 && v.Ints[0] < len(v.Shape) && areAxes(v.Ints[1:]) && v.Shape[v.Ints[0]] == x.Shape[v.Ints[1]]
	case ReshapeLayer:
		return slices.Equal(x.Shape, v.Shape)
	case WindowsLayer:
		return len(v.Ints) == slidingInts && len(x.Shape) == 4 && slices.Min(v.Ints[:6]) > 0 &&
			slices.Equal(v.Shape, []int{x.Shape[0], v.Ints[8], v.Ints[9], v.Ints[0], v.Ints[1], x.Shape[3]})
	case size, terms:
		return len(v.Ints) == 1 && areAxes(v.Ints) && v.Args[0].Op == Constant && v.Count() == 1
	case ConvLayer:
		return len(v.Ints) == slidingInts && slidingFits(v) && slices.Equal(v.Args[2].Shape, []int{v.Ints[0], v.Ints[1], x.Shape[3], v.Shape[3]})
	case MaxPoolLayer, AveragePoolLayer:
		return len(v.Ints) == slidingInts+4 && areAxes(v.ImageAxes()) && slidingFits(v)
	}
	if !areAxes(v.Ints) || !slices.Equal(x.Shape, v.Shape) {
		return false
	}
	isPerChannel := func(statistic *Value) bool { return statistic.Count() == x.Shape[v.Ints[0]] }
	if v.Composite == NormaliseLayer {
		return len(v.Ints) == 1 && len(x.Shape) > 1 && isPerChannel(v.Args[2]) && isPerChannel(v.Args[3])
	}
	return len(v.Ints) == 1 || v.Composite == StandardiseLayer
}

func slidingFits(v *Value) bool {
	x, s := v.Args[1], v.Sliding()
	if len(x.Shape) != 4 || len(v.Shape) != 4 || slices.Min(slices.Concat(s.Size[:], s.Stride[:])) < 1 {
		return false
	}
	axes := v.ImageAxes()
	return x.Shape[axes[0]] == v.Shape[axes[0]] && s.Out == [2]int{v.Shape[axes[1]], v.Shape[axes[2]]}
}
