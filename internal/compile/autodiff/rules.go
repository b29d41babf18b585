package autodiff

import (
	"errors"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// differentiate returns the gradient of each argument of v. Those that nobody wants are dropped
// with the rest of the dead code.
func differentiate(b *ir.Builder, v, grad *ir.Value, wanted []bool) ([]*ir.Value, error) {
	x := v.Args[0]
	var ofX, ofY *ir.Value
	switch v.Op {
	case ir.Reshape:
		ofX = b.Reshape(grad, x.Shape...)
	case ir.Transpose:
		ofX = b.Transpose(grad, ir.Inverse(v.Ints)...)
	case ir.Broadcast:
		var axes []int
		for axis, size := range x.Shape {
			if size == 1 {
				axes = append(axes, axis)
			}
		}
		ofX = b.Reduce(pointwise.Add, grad, axes...)
	case ir.Slice:
		ofX = b.Place([]*ir.Value{grad}, []ir.Box{v.Ints}, x.Shape...)
	case ir.Window:
		ofX = overlapAdd(b, v, grad)
	case ir.Place:
		var grads []*ir.Value
		for i, box := range v.Boxes() {
			grads = append(grads, b.Slice(grad, box, v.Args[i].Shape...))
		}
		return grads, nil
	case ir.Map:
		ofX, ofY = mapRules[v.Fn](algebra{b, v.Shape}, grad, v, x, v.Args[len(v.Args)-1])
	case ir.Reduce:
		if ofX = b.Broadcast(grad, x.Shape...); v.Fn == pointwise.Max {
			ofX = b.Map(pointwise.Mul, ofX, b.Onto(pointwise.Eq, x, v))
		}
	case ir.MatMul:
		ofY, ofX = b.MatMul(b.SwapLast(x), grad, v.Round), b.MatMul(grad, b.SwapLast(v.Args[1]), v.Round)
	case ir.Gather:
		ofX = b.Scatter(grad, v.Args[1], x.Shape[1])
	case ir.Scatter:
		ofX = b.Gather(grad, v.Args[1])
	default:
		if v.Rule == nil {
			return nil, errors.New("its op has no gradient")
		}
		return v.Rule(b, v, grad, wanted)
	}
	return []*ir.Value{ofX, ofY}, nil
}

// overlapAdd returns each pixel's share of the windows that hold it.
func overlapAdd(b *ir.Builder, windows, grad *ir.Value) *ir.Value {
	shape, stride, dilation := windows.Shape, windows.Ints[:2], windows.Ints[2:]
	var parts []*ir.Value
	var boxes []ir.Box
	for i := range shape[3] * shape[4] {
		row, col, from := i/shape[4], i%shape[4], ir.NewBox(6)
		from.Start()[3], from.Start()[4] = row, col
		part := b.Slice(grad, from, shape[0], shape[1], shape[2], 1, 1, shape[5])
		parts = append(parts, b.Reshape(part, shape[0], shape[1], shape[2], shape[5]))
		boxes = append(boxes, ir.Box{0, row * dilation[0], col * dilation[1], 0, 1, stride[0], stride[1], 1})
	}
	return b.Place(parts, boxes, windows.Args[0].Shape...)
}
