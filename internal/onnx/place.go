package onnx

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// place joins parts that follow one another, and else sums them, each padded to the whole.
func (e *exporter) place(v *ir.Value) tensor {
	t, axis := arithmetic(v), joinedAxis(v)
	for _, kept := range []mem.Type{mem.Int, mem.F16} {
		hasOther := slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return e.value(arg).typ != kept })
		if !hasOther && (axis >= 0 || kept == mem.Int) {
			t = kept
		}
	}
	order := e.whole(v.Args[0], t).order
	if axis >= 0 {
		var names []string
		for _, arg := range v.Args {
			names = append(names, e.arranged(e.whole(arg, t), t, order))
		}
		return lying(e.op("Concat", names, attribute{"axis", slices.Index(order, axis)}), t, v.Shape, order)
	}
	var sum tensor
	for i, box := range v.Boxes() {
		if part := e.spread(e.whole(v.Args[i], t), box, v.Shape); i == 0 {
			sum = part
		} else {
			sum = e.elementwise("Add", t, sum, part)
		}
	}
	return sum
}

// joinedAxis returns the axis along which the parts fill v in their order, or -1.
func joinedAxis(v *ir.Value) int {
	return slices.IndexFunc(ir.Axes(len(v.Shape)), func(axis int) bool {
		shape, next := slices.Clone(v.Shape), ir.NewBox(len(v.Shape))
		for i, box := range v.Boxes() {
			if shape[axis] = v.Args[i].Shape[axis]; !slices.Equal(box, next) || !slices.Equal(shape, v.Args[i].Shape) {
				return false
			}
			next.Start()[axis] += shape[axis]
		}
		return next.Start()[axis] == v.Shape[axis]
	})
}

// spread puts a part in its box. Along an axis with another step than 1, it adds one zero and looks each place up.
func (e *exporter) spread(part tensor, box ir.Box, shape []int) tensor {
	rank := len(shape)
	pads := make([]int, 2*rank)
	for place, axis := range part.order {
		if pads[rank+place] = 1; box.Step()[axis] == 1 {
			pads[place], pads[rank+place] = box.Start()[axis], shape[axis]-box.Start()[axis]-part.shape[axis]
		}
	}
	name := e.arranged(part, part.typ, part.order)
	if rank > 0 && slices.Max(pads) > 0 {
		name = e.op("Pad", []string{name, e.sizes(pads...)})
	}
	for place, axis := range part.order {
		if box.Step()[axis] == 1 {
			continue
		}
		sources := slices.Repeat([]int{part.shape[axis]}, shape[axis])
		for i := range part.shape[axis] {
			sources[box.Start()[axis]+i*box.Step()[axis]] = i
		}
		name = e.op("Gather", []string{name, e.ints(sources...)}, attribute{"axis", place})
	}
	return lying(name, part.typ, shape, part.order)
}
