package ir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Verify checks that values come after their arguments and that their shapes fit.
func (g *Graph) Verify() error {
	has := func(v *Value) bool { return v.ID < len(g.Values) && g.Values[v.ID] == v }
	for i, v := range g.Values {
		if v.ID != i || slices.ContainsFunc(v.Args, func(arg *Value) bool { return !has(arg) || arg.ID >= i }) {
			return fmt.Errorf("%v is out of order", v)
		}
		if slices.ContainsFunc(v.Shape, func(size int) bool { return size < 1 }) || !v.fits() {
			return fmt.Errorf("%v does not fit its arguments %v", v, v.Args)
		}
	}
	if slices.ContainsFunc(g.Outputs, func(out Output) bool { return !has(out.Value) }) {
		return errors.New("an output is not in the graph")
	}
	return nil
}

func (v *Value) fits() bool {
	if len(v.Args) == 0 {
		return v.Op.IsLeaf() || v.Op == Blank || v.Op == Foreign
	}
	x := v.Args[0]
	switch v.Op {
	case Reshape:
		return v.Count() == x.Count()
	case Transpose:
		return len(v.Ints) == len(x.Shape) && slices.Equal(v.Shape, mem.Permute(x.Shape, v.Ints))
	case Broadcast:
		return slices.EqualFunc(x.Shape, v.Shape, func(from, to int) bool { return from == 1 || from == to })
	case Slice:
		return Box(v.Ints).holds(v.Shape, x.Shape)
	case Map:
		return len(v.Args) == v.Fn.Arity() && slices.Equal(v.Shape, x.Shape) && slices.Equal(v.Shape, v.Args[len(v.Args)-1].Shape)
	case Reduce:
		return len(x.Shape) == 3 && slices.Equal(v.Shape, []int{x.Shape[0], 1, x.Shape[2]})
	case MatMul:
		last := len(v.Shape) - 1
		for pair := range slices.Chunk(v.Args, 2) {
			x, y := pair[0].Shape, pair[1].Shape
			if !slices.Equal(x[:len(x)-1], v.Shape[:last]) || y[len(y)-2] != x[last] || y[len(y)-1] != v.Shape[last] {
				return false
			}
		}
	case Place:
		for i, box := range v.Boxes() {
			if !box.holds(v.Args[i].Shape, v.Shape) {
				return false
			}
		}
	case View:
		return v.Layout.Count() == v.Count() && v.Layout.Within(x.Count())
	case Put:
		return v.Layout.Count() == x.Count() && v.Layout.Within(v.Args[1].Count())
	}
	return true
}

func (box Box) holds(part, whole []int) bool {
	if len(part) != len(whole) || len(box) != 2*len(whole) {
		return false
	}
	for axis, size := range whole {
		first := box.Start()[axis]
		if last := first + (part[axis]-1)*box.Step()[axis]; min(first, last) < 0 || max(first, last) >= size {
			return false
		}
	}
	return true
}
