package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// MergePlaces writes the parts of a Place straight into the Place that alone reads it, as when joined
// images are padded.
func MergePlaces(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return v.Op == ir.Place && v.Args[0].Op == ir.Place }) {
		return g
	}
	uses := g.Uses()
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if v.Op != ir.Place || len(args) > 1 {
			return b.Like(v, args...)
		}
		inner, outer := args[0], v.Boxes()[0]
		sameNumbers := inner.Type == v.Type || inner.Type == mem.F32
		if inner.Op != ir.Place || uses[v.Args[0].ID] > 1 || !sameNumbers || inner.Origin.Wide != v.Origin.Wide || !inner.Disjoint() {
			return b.Like(v, args...)
		}
		merged := *v
		merged.Ints, merged.Args = nil, inner.Args
		for _, box := range inner.Boxes() {
			merged.Ints = append(merged.Ints, outer.Inner(box)...)
		}
		return b.Add(merged)
	})
}

func (a addresser) place(v *ir.Value, parts []*ir.Value) *ir.Value {
	blank := a.Add(ir.Value{Op: ir.Blank, Type: v.Type, Shape: v.Shape})
	disjoint, covered := v.Disjoint(), 0
	for _, part := range parts {
		covered += part.Count()
	}
	var after []*ir.Value
	put := func(x *ir.Value, layout mem.Layout, accumulate bool) *ir.Value {
		return a.Add(ir.Value{Op: ir.Put, Args: append([]*ir.Value{x, blank}, after...), Shape: x.Shape, Layout: layout, Accumulate: accumulate})
	}
	filled := []*ir.Value{blank}
	if !disjoint || covered < v.Count() {
		var zeros []*ir.Value
		for _, layout := range gaps(v, disjoint, covered) {
			zeros = append(zeros, put(a.Constant(0, layout.Shape...), layout.Simplify(), false))
		}
		after = zeros
	}
	for i, box := range v.Boxes() {
		filled = append(filled, put(parts[i], boxLayout(v.Shape, box, parts[i].Shape).Simplify(), !disjoint))
		if !disjoint {
			after = filled[len(filled)-1:]
		}
	}
	return a.Add(ir.Value{Op: ir.Filled, Args: filled, Type: v.Type, Shape: v.Shape})
}

func boxLayout(whole []int, box ir.Box, shape []int) mem.Layout {
	l := mem.Dense(whole...)
	l.Shape = slices.Clone(shape)
	for axis := range whole {
		l.Offset += box.Start()[axis] * l.Strides[axis]
		l.Strides[axis] *= box.Step()[axis]
	}
	return l
}

// minMargined is the size from which clearing the margins, a kernel each, beats clearing everything.
const minMargined = 1 << 16

// gaps returns what a Place must clear: the margins, if its parts fill a box, and else all of it.
func gaps(v *ir.Value, disjoint bool, covered int) (margins []mem.Layout) {
	low, high := slices.Clone(v.Shape), make([]int, len(v.Shape))
	for i, box := range v.Boxes() {
		for axis, first := range box.Start() {
			last := first + (v.Args[i].Shape[axis]-1)*box.Step()[axis]
			low[axis], high[axis] = min(low[axis], first, last), max(high[axis], first+1, last+1)
		}
	}
	inside, shape := ir.NewBox(len(v.Shape)), slices.Clone(v.Shape)
	for axis, size := range v.Shape {
		for _, side := range [][2]int{{0, low[axis]}, {high[axis], size}} {
			inside.Start()[axis], shape[axis] = side[0], side[1]-side[0]
			if shape[axis] > 0 {
				margins = append(margins, boxLayout(v.Shape, inside, shape))
			}
		}
		inside.Start()[axis], shape[axis] = low[axis], high[axis]-low[axis]
	}
	if !disjoint || covered < mem.Count(shape) || covered < minMargined {
		return []mem.Layout{mem.Dense(v.Count())}
	}
	return margins
}
