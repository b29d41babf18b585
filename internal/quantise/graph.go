// Package quantise stores the weights of products in one byte. Each has a scale for each output
// channel, which multiplies the product's result, so the kernels only widen.
package quantise

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Weight is an input in FP8, and the port and the shape of its scale.
type Weight struct {
	Type       mem.Type
	ScalePort  int
	ScaleShape []int
	// OffsetShape is nil unless an offset is added to the scaled elements.
	OffsetPort  int
	OffsetShape []int
}

// reading is an argument of a product, or the table of a lookup.
type reading struct {
	reader *ir.Value
	arg    int
}

// summedAxis is the one along which the scale must not change, or -1.
func (r reading) summedAxis() int {
	if r.reader.Op == ir.Gather {
		return -1
	}
	return len(r.reader.Shape) - 1 - r.arg
}

// ScaleShapes returns, by port, the shape of the scale for each input that a product reads, and besides
// only products and lookups do. The graph must be settled.
func ScaleShapes(g *ir.Graph) map[int][]int {
	readings, spoilt := map[*ir.Value][]reading{}, map[*ir.Value]bool{}
	for _, out := range g.Outputs {
		spoilt[out.Value.Base()] = true
	}
	for _, v := range g.Values {
		for i, arg := range v.Args {
			switch base := arg.Base(); {
			case v.IsSize():
			case v.Op == ir.MatMul || v.Op == ir.Gather && i == 0:
				readings[base] = append(readings[base], reading{v, i})
			case !v.Op.IsView() || v.Op == ir.Window:
				spoilt[base] = true
			}
		}
	}
	shapes := map[int][]int{}
	for v, all := range readings {
		if v.Op == ir.Input && !spoilt[v] && slices.ContainsFunc(all, func(r reading) bool { return r.reader.Op == ir.MatMul }) {
			shapes[v.Port] = scaleShape(v.Shape, all)
		}
	}
	return shapes
}

// scaleShape keeps as much of a weight's shape as no product sums over. That is nothing at worst.
func scaleShape(shape []int, readings []reading) []int {
	const mostAxes = 8
	best := slices.Repeat([]int{1}, len(shape))
	for kept := range 1 << min(len(shape), mostAxes) {
		scale := slices.Clone(shape)
		for axis := range scale {
			if kept>>axis&1 == 0 {
				scale[axis] = 1
			}
		}
		varies := func(r reading) bool {
			layout, ok := layoutIn(r.reader.Args[r.arg], scale)
			axis := r.summedAxis()
			return !ok || axis >= 0 && layout.Shape[axis] > 1 && layout.Strides[axis] != 0
		}
		if mem.Count(scale) > mem.Count(best) && !slices.ContainsFunc(readings, varies) {
			best = scale
		}
	}
	return best
}

// layoutIn returns where the scale of each element of a weight's view lies, if strides can say that.
func layoutIn(view *ir.Value, scale []int) (mem.Layout, bool) {
	if view.Op == ir.Input {
		return mem.Dense(scale...).Broadcast(view.Shape), true
	}
	layout, ok := layoutIn(view.Args[0], scale)
	if !ok {
		return layout, false
	}
	if layout, ok = view.Look(layout); !ok {
		return layout, false
	}
	return layout.Reshape(view.Shape)
}

// Apply gives the weights, which are by port, their types and their scales.
func Apply(g *ir.Graph, weights map[int]Weight) *ir.Graph {
	if len(weights) == 0 {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		changed := *v
		if w, ok := weights[v.Port]; ok && v.Op == ir.Input {
			changed.Type = w.Type
		}
		var scaled []reading
		for i, arg := range v.Args {
			if _, ok := weights[arg.Base().Port]; ok && arg.Base().Op == ir.Input && !v.Op.IsView() && !v.IsSize() {
				scaled = append(scaled, reading{v, i})
			}
		}
		if scaled == nil {
			return b.Like(&changed, args...)
		}
		changed.Type, changed.Pinned, changed.Args = mem.F32, false, args
		for _, r := range scaled {
			w := weights[v.Args[r.arg].Base().Port]
			scale := w.scaleOf(b, r, args)
			changed = ir.Value{Op: ir.Map, Fn: pointwise.Mul, Args: []*ir.Value{b.Add(changed), b.Broadcast(scale, v.Shape...)}, Shape: v.Shape}
			if w.OffsetShape != nil {
				changed = w.addOffset(b, r, args, b.Add(changed))
			}
		}
		changed.Type, changed.Pinned = v.Type, v.Pinned
		return b.Add(changed)
	})
}

// scaleOf returns what the reader's result is to be multiplied by, once it is broadcast.
func (w Weight) scaleOf(b *ir.Builder, r reading, args []*ir.Value) *ir.Value {
	operand := r.reader.Args[r.arg]
	scale := viewedLike(b, operand, w.ScalePort, w.ScaleShape)
	layout, _ := layoutIn(operand, w.ScaleShape)
	shape := slices.Clone(operand.Shape)
	for axis, stride := range layout.Strides {
		if stride == 0 && (r.reader.Op != ir.Gather || axis != 1) {
			shape[axis] = 1
		}
	}
	if scale = b.Slice(scale, ir.NewBox(len(shape)), shape...); r.reader.Op == ir.Gather {
		return b.Gather(scale, args[1])
	}
	return scale
}

// viewedLike returns the numbers of a port, one for each element of a weight's view.
func viewedLike(b *ir.Builder, view *ir.Value, port int, shape []int) *ir.Value {
	if view.Op == ir.Input {
		return b.Broadcast(b.Input(port, mem.F32, shape...), view.Shape...)
	}
	return b.Like(view, viewedLike(b, view.Args[0], port, shape))
}
