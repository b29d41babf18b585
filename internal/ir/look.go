package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Look returns the layout of the view v, given that of its argument.
func (v *Value) Look(of mem.Layout) (mem.Layout, bool) {
	if v.Op == Reshape {
		return of, true
	}
	axes, ok := of.Split(v.Args[0].Shape...)
	if !ok {
		return of, false
	}
	evenly := func(count, stride int) mem.Layout { return mem.Layout{Shape: []int{count}, Strides: []int{stride}} }
	offset := of.Offset
	switch v.Op {
	case Transpose:
		from := slices.Clone(axes)
		for i, axis := range v.Ints {
			axes[i] = from[axis]
		}
	case Broadcast:
		for i, size := range v.Args[0].Shape {
			if size == 1 {
				axes[i] = evenly(v.Shape[i], 0)
			}
		}
	case Slice:
		box := Box(v.Ints)
		for i, axis := range axes {
			if v.Shape[i] != axis.Count() || box.Start()[i] != 0 {
				ok = ok && (len(axis.Shape) == 1 || v.Shape[i] == 1)
				offset += axis.At(box.Start()[i])
				axes[i] = evenly(v.Shape[i], axis.Strides[0]*box.Step()[i])
			}
		}
	case Window:
		ok = len(axes[1].Shape) == 1 && len(axes[2].Shape) == 1
		axes = []mem.Layout{axes[0], 5: axes[3],
			1: evenly(v.Shape[1], axes[1].Strides[0]*v.Ints[0]), 2: evenly(v.Shape[2], axes[2].Strides[0]*v.Ints[1]),
			3: evenly(v.Shape[3], axes[1].Strides[0]*v.Ints[2]), 4: evenly(v.Shape[4], axes[2].Strides[0]*v.Ints[3]),
		}
	}
	return mem.Join(offset, axes...), ok
}
