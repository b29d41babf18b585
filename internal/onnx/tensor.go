package onnx

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// tensor is a value in ONNX. Reshapes, transpositions and broadcasts wait until an op needs them. Most then
// cancel, such as those between our channel-last images and ONNX's.
type tensor struct {
	// name is empty for a number that is the same everywhere.
	name   string
	number float64
	typ    mem.Type
	// stored is the shape that the name has.
	stored []int
	// shape has a side of 1 where the value repeats. order is its axes as they lie in memory, the slowest first.
	shape, order []int
}

func plain(name string, t mem.Type, shape []int) tensor {
	return tensor{name: name, typ: t, stored: shape, shape: shape, order: ir.Axes(len(shape))}
}

// lying returns a tensor whose name has the axes of a shape in an order.
func lying(name string, t mem.Type, shape, order []int) tensor {
	return tensor{name: name, typ: t, stored: mem.Permute(shape, order), shape: shape, order: order}
}

func ones(rank int) []int { return slices.Repeat([]int{1}, rank) }

// number returns a constant that can be broadcast to a rank.
func number(x float64, rank int) tensor {
	t := plain("", mem.F64, ones(rank))
	t.number = x
	return t
}

// long returns those of some axes whose sides are not 1.
func long(shape, axes []int) []int {
	return slices.DeleteFunc(slices.Clone(axes), func(axis int) bool { return shape[axis] == 1 })
}

// cast gives a constant its name too.
func (e *exporter) cast(t tensor, to mem.Type) tensor {
	if t.name == "" && to == mem.F64 {
		t.name, t.stored = e.constant(mem.Of(mem.F64, []float64{t.number}), t.shape...), t.shape
	} else if t.name == "" {
		t.name, t.stored, t.typ = e.constant(mem.Of(mem.F32, []float32{float32(t.number)}), t.shape...), t.shape, mem.F32
	}
	if t.typ.IsFP8() && to != mem.F32 && to != t.typ {
		t = e.cast(t, mem.F32)
	}
	if t.typ != to {
		t.name, t.typ = e.op("Cast", []string{t.name}, attribute{"to", elementTypes[to]}), to
	}
	return t
}

// movable returns t in a type that runtimes can move about.
func (e *exporter) movable(t tensor) tensor {
	if t.name == "" {
		return e.cast(t, mem.F64)
	} else if t.typ.IsFP8() {
		return e.cast(t, mem.F32)
	}
	return t
}

// arranged returns the name of t in a type, with its axes in an order.
func (e *exporter) arranged(t tensor, to mem.Type, order []int) string {
	t = e.cast(t, to)
	if slices.Equal(long(t.shape, t.order), long(t.shape, order)) {
		return e.reshaped(t, mem.Permute(t.shape, order))
	}
	moves := mem.Permute(ir.Inverse(t.order), order)
	return e.op("Transpose", []string{e.reshaped(t, mem.Permute(t.shape, t.order))}, attribute{"perm", moves})
}

func (e *exporter) inOrder(t tensor, to mem.Type) string {
	return e.arranged(t, to, ir.Axes(len(t.shape)))
}

func (e *exporter) reshaped(t tensor, shape []int) string {
	if slices.Equal(t.stored, shape) {
		return t.name
	}
	sides := slices.Clone(shape)
	if axis := slices.IndexFunc(sides, e.varies); axis >= 0 && !slices.ContainsFunc(sides[axis+1:], e.varies) {
		sides[axis] = -1
	} else if axis >= 0 { // the side of an empty cache is 0
		return e.op("Reshape", []string{t.name, e.sizes(sides...)}, attribute{"allowzero", 1})
	}
	return e.op("Reshape", []string{t.name, e.ints(sides...)})
}

// expand repeats t until it has a shape.
func (e *exporter) expand(t tensor, shape []int) tensor {
	if slices.Equal(t.shape, shape) {
		return t
	}
	if t = e.movable(t); t.typ == mem.BF16 {
		t = e.cast(t, mem.F32)
	}
	sides := mem.Permute(shape, t.order)
	return lying(e.op("Expand", []string{e.arranged(t, t.typ, t.order), e.sizes(sides...)}), t.typ, shape, t.order)
}

// whole returns a value with all its elements, in a type.
func (e *exporter) whole(v *ir.Value, to mem.Type) tensor {
	return e.cast(e.expand(e.cast(e.value(v), to), v.Shape), to)
}

func (t tensor) transposed(axes []int) tensor {
	t.shape, t.order = mem.Permute(t.shape, axes), mem.Permute(ir.Inverse(axes), t.order)
	return t
}

// reshape takes the shape that t stands for, and the one that it is to have.
func (e *exporter) reshape(t tensor, from, to []int) tensor {
	if t.name == "" {
		return number(t.number, len(to))
	}
	if mem.SameShape(from, to) {
		return t.withOnes(from, to)
	}
	if t = e.expand(t, from); !slices.IsSorted(long(t.shape, t.order)) {
		t = e.movable(t)
		t = plain(e.inOrder(t, t.typ), t.typ, t.shape)
	}
	t.shape, t.order = to, ir.Axes(len(to))
	return t
}

// withOnes is a reshape that only adds or drops axes of size 1.
func (t tensor) withOnes(from, to []int) tensor {
	before, after := long(from, ir.Axes(len(from))), long(to, ir.Axes(len(to)))
	shape, order := ones(len(to)), ir.Axes(len(to))
	for i, axis := range long(from, t.order) {
		moved := after[slices.Index(before, axis)]
		shape[moved], order[after[i]] = t.shape[axis], moved
	}
	t.shape, t.order = shape, order
	return t
}

// elementwise applies an op in the order in which its largest argument lies.
func (e *exporter) elementwise(op string, t mem.Type, args ...tensor) tensor {
	largest := slices.MaxFunc(args, func(a, b tensor) int { return mem.Count(a.shape) - mem.Count(b.shape) })
	shape := slices.Clone(largest.shape)
	var names []string
	for i, arg := range args {
		for axis, side := range arg.shape {
			shape[axis] = max(shape[axis], side)
		}
		if op == "Where" && i == 0 {
			names = append(names, e.arranged(arg, mem.Bool, largest.order))
		} else {
			names = append(names, e.arranged(arg, t, largest.order))
		}
	}
	if slices.Contains([]string{"Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"}, op) {
		t = mem.Bool
	}
	return lying(e.op(op, names), t, shape, largest.order)
}
