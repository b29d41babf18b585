package onnx

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// arithmetic is the type in which v is computed. As in our kernels, that is never half.
func arithmetic(v *ir.Value) mem.Type {
	switch {
	case v.IsInteger():
		return mem.Int
	case v.Origin.Wide:
		return mem.F64
	}
	return mem.F32
}

// value may have more digits than v's type, unless that is pinned.
func (e *exporter) value(v *ir.Value) tensor {
	if t, known := e.values[v]; known {
		return t
	}
	reader := e.origin
	e.origin = v.Origin.Name
	t := e.compute(v)
	if v.Pinned {
		t = e.cast(t, v.Type)
	}
	e.origin, e.values[v] = reader, t
	return t
}

func (e *exporter) compute(v *ir.Value) tensor {
	switch v.Op {
	case ir.Input:
		port := e.port(v.Port)
		return e.reshape(port, port.shape, v.Shape)
	case ir.Constant:
		if n := int(v.Number); float64(n) == v.Number && e.lengthOf(n) != nil {
			return e.counted(v)
		}
		return number(v.Number, len(v.Shape))
	case ir.Uniform:
		return e.uniform(v)
	case ir.Reshape:
		return e.reshape(e.value(v.Args[0]), v.Args[0].Shape, v.Shape)
	case ir.Transpose:
		return e.value(v.Args[0]).transposed(v.Ints)
	case ir.Broadcast:
		return e.value(v.Args[0])
	case ir.Slice:
		return e.slice(v)
	case ir.Window:
		x := e.moved(v.Args[0])
		return e.windows(e.inOrder(x, x.typ), x.typ, v.WindowSliding(), v.Shape)
	case ir.Map:
		return e.mapped(v)
	case ir.Reduce:
		op := map[pointwise.Fn]string{pointwise.Add: "ReduceSum", pointwise.Max: "ReduceMax"}[v.Fn]
		x := e.whole(v.Args[0], arithmetic(v))
		return lying(e.op(op, []string{e.arranged(x, x.typ, x.order), e.ints(slices.Index(x.order, 1))}), x.typ, v.Shape, x.order)
	case ir.MatMul:
		x, y := e.operands(v.Args[0], v.Args[1], v)
		return plain(e.op("MatMul", []string{e.inOrder(x, x.typ), e.inOrder(y, y.typ)}), x.typ, v.Shape)
	case ir.Place:
		return e.place(v)
	case ir.Gather:
		return e.gather(v)
	case ir.Scatter:
		return e.scatter(v)
	}
	return e.layer(v)
}

// uniform takes its part of one draw for the whole graph. ONNX Runtime gives separate nodes such near seeds that they are correlated.
func (e *exporter) uniform(v *ir.Value) tensor {
	start, end, total := "", "", e.ints(0)
	for _, other := range e.graph.Values {
		if other.Op != ir.Uniform {
			continue
		}
		before := total
		if total = e.op("Add", []string{total, e.count(other.Shape)}); other == v {
			start, end = before, total
		}
	}
	all := e.op("RandomUniformLike", []string{e.op("ConstantOfShape", []string{total})})
	return e.reshape(plain(e.op("Slice", []string{all, start, end}), mem.F32, []int{v.Count()}), []int{v.Count()}, v.Shape)
}

// moved returns all the elements of a value, in any type that holds them.
func (e *exporter) moved(v *ir.Value) tensor { return e.expand(e.movable(e.value(v)), v.Shape) }

func (e *exporter) slice(v *ir.Value) tensor {
	x, box, from := e.value(v.Args[0]), ir.Box(v.Ints), v.Args[0].Shape
	if x.name == "" {
		return x
	}
	x = e.movable(x)
	shape := slices.Clone(x.shape)
	var starts, axes, steps []int
	var ends []string
	for place, axis := range x.order {
		start, step := box.Start()[axis], box.Step()[axis]
		if x.shape[axis] == 1 || v.Shape[axis] == from[axis] && step == 1 {
			continue
		}
		var end string
		switch last := start + v.Shape[axis]*step; {
		case e.varies(start) || e.varies(v.Shape[axis]): // which has steps of 1
			end = e.op("Add", []string{e.size(start), e.size(v.Shape[axis])})
		case last < 0:
			end = e.ints(-from[axis] - 1) // ONNX counts from the back
		default:
			end = e.ints(last)
		}
		starts, ends, axes, steps = append(starts, start), append(ends, end), append(axes, place), append(steps, step)
		shape[axis] = v.Shape[axis]
	}
	if axes == nil {
		return x
	}
	inputs := []string{e.arranged(x, x.typ, x.order), e.sizes(starts...), e.join(ends), e.ints(axes...), e.ints(steps...)}
	return lying(e.op("Slice", inputs), x.typ, shape, x.order)
}

// windows looks up the rows of each window in padded images, and then its columns.
func (e *exporter) windows(name string, t mem.Type, s ir.Sliding, shape []int) tensor {
	for axis := range 2 {
		apart := func(count string, step int) string { return e.op("Mul", []string{e.upTo(count), e.ints(step)}) }
		firsts, taps := apart(e.size(s.Out[axis]), s.Stride[axis]), apart(e.ints(s.Size[axis]), s.Dilation[axis])
		name = e.op("Gather", []string{name, e.op("Add", []string{e.column(firsts), taps})}, attribute{"axis", 1 + 2*axis})
	}
	return lying(name, t, shape, []int{0, 1, 3, 2, 4, 5})
}

func (e *exporter) indices(v *ir.Value) tensor {
	return e.reshape(e.whole(v, mem.Int), v.Shape, []int{v.Count()})
}

func (e *exporter) gather(v *ir.Value) tensor {
	table := e.moved(v.Args[0])
	// Without its axes of size 1, a table mostly has the shape of its weight.
	order := slices.DeleteFunc(slices.Clone(table.order), func(axis int) bool { return axis != 1 && table.shape[axis] == 1 })
	inputs := []string{e.reshaped(table, mem.Permute(table.shape, order)), e.inOrder(e.indices(v.Args[1]), mem.Int)}
	result := lying(e.op("Gather", inputs, attribute{"axis", slices.Index(order, 1)}), table.typ, v.Shape, table.order)
	result.stored = mem.Permute(v.Shape, order)
	return result
}

func (e *exporter) scatter(v *ir.Value) tensor {
	t, x := arithmetic(v), v.Args[0]
	zeros := e.expand(e.cast(number(0, 3), t), v.Shape)
	indices := e.expand(e.reshape(e.indices(v.Args[1]), x.Shape[1:2], []int{1, x.Shape[1], 1}), x.Shape)
	inputs := []string{e.inOrder(zeros, t), e.inOrder(indices, mem.Int), e.inOrder(e.whole(x, t), t)}
	return plain(e.op("ScatterElements", inputs, attribute{"axis", 1}, attribute{"reduction", "add"}), t, v.Shape)
}
