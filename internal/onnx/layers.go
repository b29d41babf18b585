package onnx

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// layer returns ONNX's own op, or the expansion where that op cannot do the same.
func (e *exporter) layer(v *ir.Value) tensor {
	if v.IsSize() {
		return e.counted(v.Args[0])
	}
	switch v.Composite {
	case ir.SoftmaxLayer, ir.LogSoftmaxLayer:
		x := e.whole(v.Args[1], arithmetic(v))
		op := map[ir.CompositeKind]string{ir.SoftmaxLayer: "Softmax", ir.LogSoftmaxLayer: "LogSoftmax"}[v.Composite]
		return lying(e.op(op, []string{e.arranged(x, x.typ, x.order)}, attribute{"axis", slices.Index(x.order, v.Ints[0])}), x.typ, v.Shape, x.order)
	case ir.StandardiseLayer:
		return e.standardise(v)
	case ir.WindowsLayer:
		x, before := e.whole(v.Args[1], arithmetic(v)), v.Sliding().Before
		pads := []int{0, before[0], before[1], 0}
		return e.windows(e.op("Pad", []string{e.inOrder(x, x.typ), e.ints(slices.Repeat(pads, 2)...)}), x.typ, v.Sliding(), v.Shape)
	case ir.NormaliseLayer:
		return e.normalise(v, number(1, len(v.Shape)), number(0, len(v.Shape)))
	}
	// Runtimes have no float64 kernels for these.
	pads, fits := padsOf(v)
	if !fits || v.Origin.Wide || v.Composite == ir.ConvLayer && v.Base().Op != ir.MatMul {
		if e.hasLength(v.Args[1].Shape) && e.failure == nil {
			e.failure = fmt.Errorf("ONNX cannot express node %s at varying sizes, since it is in float64 or has more padding than window", v.Origin.Name)
		}
		return e.value(v.Args[0])
	}
	if v.Composite == ir.ConvLayer {
		return e.conv(v, pads)
	}
	return e.pool(v, pads)
}

// counted returns a constant that is a size.
func (e *exporter) counted(v *ir.Value) tensor {
	return plain(e.size(int(v.Number)), mem.Int, []int{1}).withOnes([]int{1}, ones(len(v.Shape)))
}

// padsOf returns the padding before and after the rows and the columns, if ONNX then takes the same windows.
func padsOf(v *ir.Value) (pads []int, fits bool) {
	s := v.Sliding()
	pads = []int{s.Before[0], s.Before[1], 0, 0}
	for axis := range 2 {
		span := s.Size[axis]
		if v.Composite == ir.ConvLayer {
			span = (s.Size[axis]-1)*s.Dilation[axis] + 1
		}
		before := s.Before[axis]
		least := (s.Out[axis]-1)*s.Stride[axis] + span - before - v.Args[1].Shape[v.ImageAxes()[1+axis]]
		after := max(least, 0)
		if least <= before && before < least+s.Stride[axis] {
			after = before
		}
		if pads[2+axis] = after; before < 0 || after >= least+s.Stride[axis] || v.Composite != ir.ConvLayer && max(before, after) >= span {
			return nil, false
		}
	}
	return pads, true
}

// channelsFirst is the order in which ONNX has the axes of images.
func channelsFirst(v *ir.Value) []int { return mem.Permute(v.ImageAxes(), []int{0, 3, 1, 2}) }

func slidingAttributes(s ir.Sliding, pads []int) []attribute {
	return []attribute{{"kernel_shape", s.Size[:]}, {"strides", s.Stride[:]}, {"pads", pads}}
}

func (e *exporter) conv(v *ir.Value, pads []int) tensor {
	x, filter := e.operands(v.Args[1], v.Args[2], v.Base())
	s := v.Sliding()
	inputs := []string{e.arranged(x, x.typ, channelsFirst(v)), e.arranged(filter, x.typ, []int{3, 2, 0, 1})}
	return lying(e.op("Conv", inputs, append(slidingAttributes(s, pads), attribute{"dilations", s.Dilation[:]})...), x.typ, v.Shape, channelsFirst(v))
}

func (e *exporter) pool(v *ir.Value, pads []int) tensor {
	t, s, order := mem.F32, v.Sliding(), channelsFirst(v)
	op, attributes := "MaxPool", slidingAttributes(s, pads)
	switch sides := mem.Permute(v.Args[1].Shape, order[2:]); {
	case v.Composite == ir.MaxPoolLayer && e.value(v.Args[1]).typ == mem.F16:
		t = mem.F16 // which is exact
	case v.Composite == ir.MaxPoolLayer:
	case slices.Equal(sides, s.Size[:]) && slices.Max(pads) == 0:
		op, attributes = "GlobalAveragePool", nil
	default:
		op, attributes = "AveragePool", append(attributes, attribute{"count_include_pad", 1})
	}
	return lying(e.op(op, []string{e.arranged(e.whole(v.Args[1], t), t, order)}, attributes...), t, v.Shape, order)
}

// standardise puts its axes last.
func (e *exporter) standardise(v *ir.Value) tensor {
	x := e.whole(v.Args[1], arithmetic(v))
	apart := slices.DeleteFunc(slices.Clone(x.order), func(axis int) bool { return slices.Contains(v.Ints, axis) })
	order := slices.Concat(apart, v.Ints)
	scale := e.expand(e.cast(number(1, len(v.Ints)), x.typ), mem.Permute(v.Shape, v.Ints))
	// ONNX Runtime takes the variance in one pass, which a large mean would cancel.
	name := e.arranged(x, x.typ, order)
	mean := e.op("ReduceMean", []string{name, e.ints(ir.Axes(len(order))[len(apart):]...)})
	inputs := []string{e.op("Sub", []string{name, mean}), scale.name}
	return lying(e.op("LayerNormalization", inputs, attribute{"axis", len(apart)}, attribute{"epsilon", v.Number}), x.typ, v.Shape, order)
}

// normalise takes a scale and a bias that have a number for each channel, or one for all.
func (e *exporter) normalise(v *ir.Value, scale, bias tensor) tensor {
	x, channels := e.whole(v.Args[1], arithmetic(v)), v.Shape[v.Ints[0]]
	order := slices.Insert(slices.DeleteFunc(slices.Clone(x.order), func(axis int) bool { return axis == v.Ints[0] }), 1, v.Ints[0])
	inputs := []string{e.arranged(x, x.typ, order)}
	for _, t := range []tensor{scale, bias, e.value(v.Args[2]), e.value(v.Args[3])} {
		t = e.cast(t, x.typ)
		vector := e.expand(t.withOnes(t.shape, []int{mem.Count(t.shape)}), []int{channels})
		inputs = append(inputs, e.inOrder(vector, x.typ))
	}
	return lying(e.op("BatchNormalization", inputs, attribute{"epsilon", v.Number}), x.typ, v.Shape, order)
}

// affineNorm makes one op of a batch norm, its scale and its bias.
func (e *exporter) affineNorm(sum *ir.Value) (t tensor, ok bool) {
	if sum.Fn != pw.Add {
		return t, false
	}
	product, bias := split(sum, func(x *ir.Value) bool { return x.Op == ir.Map && x.Fn == pw.Mul && !x.Pinned })
	if product == nil {
		return t, false
	}
	norm, scale := split(product, func(x *ir.Value) bool {
		return withoutOnes(x).Op == ir.Composite && withoutOnes(x).Composite == ir.NormaliseLayer
	})
	if norm == nil {
		return t, false
	}
	norm = withoutOnes(norm)
	affine := []tensor{e.value(scale), e.value(bias)}
	for i := range affine {
		affine[i] = e.reshape(affine[i], sum.Shape, norm.Shape)
		if mem.Count(affine[i].shape) != affine[i].shape[norm.Ints[0]] || arithmetic(norm) != arithmetic(sum) || arithmetic(product) != arithmetic(sum) {
			return t, false
		}
	}
	return e.reshape(e.normalise(norm, affine[0], affine[1]), norm.Shape, sum.Shape), true
}

// withoutOnes looks through a reshape that only adds or drops axes of size 1.
func withoutOnes(v *ir.Value) *ir.Value {
	if v.Op == ir.Reshape && mem.SameShape(v.Shape, v.Args[0].Shape) {
		return v.Args[0]
	}
	return v
}

// split returns the one of v's two arguments that is wanted, and the other, or else nil.
func split(v *ir.Value, isWanted func(*ir.Value) bool) (wanted, other *ir.Value) {
	if i := slices.IndexFunc(v.Args, isWanted); i >= 0 {
		return v.Args[i], v.Args[1-i]
	}
	return nil, nil
}
