package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
)

// layout translates the ops that only move elements.
func (im *importer) layout(n *G.Node, op *stock.Op, args []*ir.Value) *ir.Value {
	x := args[0]
	switch op.Kind {
	case stock.Transpose:
		if !slices.Equal(slices.Sorted(slices.Values(op.Axes)), ir.Axes(len(x.Shape))) {
			fail(n, "%v is no order of the axes of shape %v", op.Axes, x.Shape)
		}
		return im.Transpose(x, op.Axes...)
	case stock.Repeat:
		return im.markRepeat(n, x, im.repeat(x, op.Axes[0], int(args[1].Number)))
	case stock.Slice:
		return im.slice(n, op, x)
	case stock.Concat:
		return im.concat(n, axesOf(n, x, op.Axes)[0], args)
	case stock.ByIndices:
		return im.gather(x, axesOf(n, x, op.Axes)[0], args[1])
	case stock.At:
		if !slices.EqualFunc(op.Axes, x.Shape, func(i, size int) bool { return 0 <= i && i < size }) {
			fail(n, "%v is not a place in shape %v", op.Axes, x.Shape)
		}
		box := ir.NewBox(len(x.Shape))
		copy(box.Start(), op.Axes)
		return im.Slice(x, box, slices.Repeat([]int{1}, len(x.Shape))...)
	}
	switch shape := shapeOf(n); {
	case x.Count() != mem.Count(shape):
		return x // which value refuses
	case im.MarksReshapes && im.followsInputs[n] && !im.isConvolution(im.Children(n)[0]): // Conv2d chooses its own shape
		return im.Reshaped(im.Reshape(x, shape...))
	default:
		return im.ReshapeAsItLies(x, shape...)
	}
}

func (im *importer) repeat(x *ir.Value, axis, times int) *ir.Value {
	shape := slices.Clone(x.Shape)
	for len(shape) <= axis {
		shape = append(shape, 1)
	}
	if shape[axis] > 1 {
		axis++
		shape = slices.Insert(shape, axis, 1)
	}
	x = im.Reshape(x, slices.Clone(shape)...)
	shape[axis] = times
	return im.Broadcast(x, shape...)
}

func bounds(s tensor.Slice) [3]int {
	if s == nil {
		return [3]int{-1}
	}
	return [3]int{s.Start(), s.End(), s.Step()}
}

// MovingSlice is a slice along an axis of the given size.
type MovingSlice struct {
	slice *tensor.Slice
	size  int
}

// Range returns the first place that the slice takes now, the step, and the number of places.
func (s MovingSlice) Range() (start, step, count int, err error) {
	start, end, step, err := tensor.SliceDetails(*s.slice, s.size)
	step = max(step, 1)
	// Where the step does not divide the range, the node's shape drops the last element.
	return start, step, max(1, (end-start)/step), err
}

func (im *importer) slice(n *G.Node, op *stock.Op, x *ir.Value) *ir.Value {
	axis := axesOf(n, x, op.Axes)[0]
	slice := MovingSlice{op.Slice, x.Shape[axis]}
	start, step, count, err := slice.Range()
	if err != nil {
		fail(n, "%w", err)
	}
	if im.Moving[n] && TypeOf(n) != mem.Bool {
		return im.gather(x, axis, im.input(&Input{Node: n, Type: mem.Int, Shape: []int{count}, Slice: &slice}))
	}
	im.Slices = append(im.Slices, SeenSlice{n, op.Slice, bounds(*op.Slice)})
	box, shape := ir.NewBox(len(x.Shape)), slices.Clone(x.Shape)
	box.Start()[axis], box.Step()[axis], shape[axis] = start, step, count
	if im.Varying && *op.Slice != nil {
		return im.KeptSlice(x, box, shape...)
	}
	return im.Slice(x, box, shape...)
}

func (im *importer) gather(x *ir.Value, axis int, indices *ir.Value) *ir.Value {
	return im.Gather(im.Reshape(x, mem.Count(x.Shape[:axis]), x.Shape[axis], mem.Count(x.Shape[axis+1:])), indices)
}

func (im *importer) concat(n *G.Node, axis int, parts []*ir.Value) *ir.Value {
	shape, boxes := slices.Clone(parts[0].Shape), make([]ir.Box, len(parts))
	end := 0
	for i, part := range parts {
		shape[axis] = part.Shape[axis]
		if !slices.Equal(shape, part.Shape) {
			fail(n, "shapes %v and %v cannot be joined along axis %d", parts[0].Shape, part.Shape, axis)
		}
		boxes[i] = ir.NewBox(len(shape))
		boxes[i].Start()[axis] = end
		end += part.Shape[axis]
	}
	shape[axis] = end
	if im.Converting {
		if copies := im.tiled(parts, axis, shape); copies != nil {
			return copies
		}
	}
	return im.Place(parts, boxes, shape...)
}
