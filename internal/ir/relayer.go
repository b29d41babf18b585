package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// LayerLike returns a settled layer for inputs of other sizes, in its old types. v has the new shape. The
// result is only the expansion, unless b marks layers.
func (b *Builder) LayerLike(v *Value, inputs ...*Value) *Value {
	changed := *v
	if v.IsSliding() {
		s, axes := v.Sliding(), v.ImageAxes()
		s.Out = [2]int{v.Shape[axes[1]], v.Shape[axes[2]]}
		changed.Ints = slices.Concat(s.ints(), v.Ints[slidingInts:])
	}
	result := b.expansion(&changed, inputs)
	if v.Type.IsHalf() {
		result = b.Cast(result, v.Type)
	}
	if !b.MarksLayers {
		return result
	}
	return b.Like(&changed, append([]*Value{result}, inputs...)...)
}

func (b *Builder) expansion(v *Value, inputs []*Value) *Value {
	x := inputs[0]
	switch v.Composite {
	case SoftmaxLayer:
		return b.Softmax(x, v.Ints[0]).Args[0]
	case LogSoftmaxLayer:
		return b.LogSoftmax(x, v.Ints[0]).Args[0]
	case StandardiseLayer:
		result, _, _ := b.Standardise(x, v.Number, v.Ints...)
		return result
	case NormaliseLayer:
		shape := slices.Repeat([]int{1}, len(x.Shape))
		shape[v.Ints[0]] = x.Shape[v.Ints[0]]
		return b.normalised(x, b.Reshape(inputs[1], shape...), b.Reshape(inputs[2], shape...), v.Number)
	case ConvLayer:
		product := v.Base()
		if product.Op != MatMul {
			product = &Value{Round: mem.F32, Type: mem.F32}
		}
		return b.conv(b.Window(x, v.Sliding()), inputs[1], product.Round, product.Type)
	case WindowsLayer:
		return b.Window(x, v.Sliding())
	}
	pool, axes := b.maxPool, v.ImageAxes()
	if v.Composite == AveragePoolLayer {
		pool = b.averagePool
	}
	return b.Transpose(pool(b.Transpose(x, axes...), v.Sliding()), Inverse(axes)...)
}
