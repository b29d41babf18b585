package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

func (im *importer) product(n *G.Node, op *stock.Op, x, y *ir.Value) *ir.Value {
	switch op.Kind {
	case stock.MatMul:
		x, y = im.matrices(n, x, op.TransA), im.matrices(n, y, op.TransB)
	case stock.MatVec:
		// Gorgonia also takes a vector that fits the matrix's other side.
		if x = im.matrices(n, x, op.TransA); x.Shape[1] != y.Count() {
			x = im.SwapLast(x)
		}
		y = im.Reshape(y, y.Count(), 1)
	case stock.Dot:
		x, y = im.Reshape(x, 1, x.Count()), im.Reshape(y, y.Count(), 1)
	case stock.Outer:
		x, y = im.Reshape(x, x.Count(), 1), im.Reshape(y, 1, y.Count())
	default:
		x, y = im.contracted(x, op.Axes, true), im.contracted(y, op.OtherAxes, false)
	}
	if last := len(x.Shape) - 1; len(y.Shape) != len(x.Shape) || x.Shape[last] != y.Shape[last-1] || !slices.Equal(x.Shape[:last-1], y.Shape[:last-1]) {
		fail(n, "shapes %v and %v cannot be multiplied", x.Shape, y.Shape)
	}
	return im.MatMul(x, y, mem.F32)
}

// matrices returns x as a matrix, or as one batch of them.
func (im *importer) matrices(n *G.Node, x *ir.Value, transposed bool) *ir.Value {
	batchAxes := len(x.Shape) - 2
	if batchAxes < 0 {
		fail(n, "an argument of shape %v is no matrix", x.Shape)
	}
	if transposed {
		x = im.SwapLast(x)
	}
	if batchAxes > 1 {
		return im.Reshape(x, mem.Count(x.Shape[:batchAxes]), x.Shape[batchAxes], x.Shape[batchAxes+1])
	}
	return x
}

// contracted returns x as a matrix, with the given axes as its columns or as its rows.
func (im *importer) contracted(x *ir.Value, axes []int, asColumns bool) *ir.Value {
	kept := slices.DeleteFunc(ir.Axes(len(x.Shape)), func(axis int) bool { return slices.Contains(axes, axis) })
	rows, cols := axes, kept
	if asColumns {
		rows, cols = kept, axes
	}
	count := mem.Count(mem.Permute(x.Shape, rows))
	return im.Reshape(im.Transpose(x, slices.Concat(rows, cols)...), count, x.Count()/count)
}

func (im *importer) conv(n, patches, flatFilter *G.Node) *ir.Value {
	args := im.arguments(n, im.Children(patches)[0], flatFilter)
	x, filter := args[0], args[1]
	im.begin(n, "conv")
	s := im.Op(patches).Sliding
	s.Out = [2]int(shapeOf(patches)[1:3])
	filter = im.Reshape(filter, filter.Shape[0], x.Shape[1], s.Size[0], s.Size[1])
	return im.Conv(im.Transpose(x, 0, 2, 3, 1), im.Transpose(filter, 2, 3, 1, 0), s)
}

func (im *importer) image(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	if len(x.Shape) != 4 {
		fail(n, "it takes images with 4 axes, not shape %v", x.Shape)
	}
	s, shape := op.Sliding, shapeOf(n)
	s.Out = [2]int(shape[2:])
	if op.Uneven && im.Varying {
		fail(n, "it pads the two ends of an axis differently, so sizes cannot vary")
	}
	switch channelLast := im.Transpose(x, 0, 2, 3, 1); op.Kind {
	case stock.Im2Col:
		s.Out = [2]int(shape[1:3])
		if im.Varying {
			return im.Transpose(im.Windows(channelLast, s), 0, 1, 2, 5, 3, 4)
		}
		return im.Transpose(im.Window(channelLast, s), 0, 1, 2, 5, 3, 4)
	case stock.Upsample:
		return im.Stretch(im.Stretch(x, 3, op.Axes[0]), 2, op.Axes[0])
	case stock.MaxPool:
		return im.Transpose(im.MaxPool(channelLast, s), 0, 3, 1, 2)
	case stock.AveragePool:
		return im.Transpose(im.AveragePool(channelLast, s), 0, 3, 1, 2)
	}
	if im.Varying {
		return im.Onto(pointwise.Div, im.Reduce(pointwise.Add, x, 2, 3), im.Map(pointwise.Mul, im.Terms(x, 2), im.Terms(x, 3)))
	}
	mean := im.Mean(x, 2, 3)
	if !im.Converting {
		return mean
	}
	one := [2]int{1, 1}
	whole := ir.Sliding{Size: [2]int(x.Shape[2:]), Stride: one, Dilation: one, Out: one}
	return im.Transpose(im.PoolLayer(ir.AveragePoolLayer, im.Transpose(mean, 0, 2, 3, 1), im.Transpose(x, 0, 2, 3, 1), whole), 0, 3, 1, 2)
}
