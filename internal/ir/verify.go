package ir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Has reports whether v is one of the values of g.
func (g *Graph) Has(v *Value) bool { return v.ID < len(g.Values) && g.Values[v.ID] == v }

// Verify checks that values come after their arguments and that their shapes fit.
func (g *Graph) Verify() error {
	for i, v := range g.Values {
		if v.ID != i || slices.ContainsFunc(v.Args, func(arg *Value) bool { return !g.Has(arg) || arg.ID >= i }) {
			return fmt.Errorf("%v is out of order", v)
		}
		if slices.ContainsFunc(v.Shape, func(size int) bool { return size < 1 }) || !v.fits() {
			return fmt.Errorf("%v does not fit its arguments %v", v, v.Args)
		}
	}
	if slices.ContainsFunc(g.Outputs, func(out Output) bool { return !g.Has(out.Value) }) {
		return errors.New("an output is not in the graph")
	}
	return g.verifyOverwrites()
}

// Overwritten returns, for each output, the input that it overwrites, or nil.
func (g *Graph) Overwritten() []*Value {
	inputs := map[int]*Value{}
	for _, v := range g.Values {
		if v.Op == Input {
			inputs[v.Port] = v
		}
	}
	overwritten := make([]*Value, len(g.Outputs))
	for i, out := range g.Outputs {
		overwritten[i] = inputs[out.Port]
	}
	return overwritten
}

func (g *Graph) verifyOverwrites() error {
	mapped, uses := make([]int, len(g.Values)), g.Uses()
	for _, v := range g.Values {
		for _, arg := range v.Args {
			if v.Op == Map {
				mapped[arg.ID]++
			}
		}
	}
	for _, input := range g.Overwritten() {
		if input != nil && mapped[input.ID] != uses[input.ID] {
			return fmt.Errorf("%v is overwritten, but not only maps read it", input)
		}
	}
	return nil
}

func (v *Value) fits() bool {
	row := ops[v.Op]
	return len(v.Args) >= row.arity && (row.fits == nil || row.fits(v))
}

func keepsCount(v *Value) bool { return v.Count() == v.Args[0].Count() }

func transposeFits(v *Value) bool {
	x := v.Args[0]
	return slices.Equal(slices.Sorted(slices.Values(v.Ints)), Axes(len(x.Shape))) && slices.Equal(v.Shape, mem.Permute(x.Shape, v.Ints))
}

func broadcastFits(v *Value) bool {
	return slices.EqualFunc(v.Args[0].Shape, v.Shape, func(from, to int) bool { return from == 1 || from == to })
}

func sliceFits(v *Value) bool { return Box(v.Ints).holds(v.Shape, v.Args[0].Shape) }

func windowFits(v *Value) bool {
	images := v.Args[0].Shape
	if len(images) != 4 || len(v.Shape) != 6 || len(v.Ints) != 4 || slices.Min(v.Ints) < 1 {
		return false
	}
	inside := func(axis int) bool {
		return (v.Shape[1+axis]-1)*v.Ints[axis]+(v.Shape[3+axis]-1)*v.Ints[2+axis] < images[1+axis]
	}
	return v.Shape[0] == images[0] && v.Shape[5] == images[3] && inside(0) && inside(1)
}

func mapFits(v *Value) bool {
	differs := func(arg *Value) bool { return !slices.Equal(v.Shape, arg.Shape) }
	return len(v.Args) == v.Fn.Arity() && !slices.ContainsFunc(v.Args, differs)
}

func reduceFits(v *Value) bool {
	x := v.Args[0].Shape
	return len(x) == 3 && slices.Equal(v.Shape, []int{x[0], 1, x[2]})
}

func matMulFits(v *Value) bool {
	last := len(v.Shape) - 1
	for pair := range slices.Chunk(v.Args, 2) {
		x, y := pair[0].Shape, pair[1].Shape
		if last < 1 || last > 2 || len(x) != len(v.Shape) || !slices.Equal(x[:last], v.Shape[:last]) {
			return false
		}
		if !slices.Equal(y, slices.Concat(v.Shape[:last-1], []int{x[last], v.Shape[last]})) {
			return false
		}
	}
	return true
}

func placeFits(v *Value) bool {
	if len(v.Ints) != 2*len(v.Shape)*len(v.Args) {
		return false
	}
	for i, box := range v.Boxes() {
		if !box.holds(v.Args[i].Shape, v.Shape) {
			return false
		}
	}
	return true
}

func gatherFits(v *Value) bool { return picks(v.Args[0], v.Args[1], v) }

func scatterFits(v *Value) bool {
	for pair := range slices.Chunk(v.Args, 2) {
		if !picks(v, pair[1], pair[0]) {
			return false
		}
	}
	return true
}

func picks(table, indices, picked *Value) bool {
	return len(table.Shape) == 3 && slices.Equal(picked.Shape, []int{table.Shape[0], indices.Count(), table.Shape[2]})
}

func viewFits(v *Value) bool {
	return v.Layout.Count() == v.Count() && v.Layout.Within(v.Args[0].Count())
}

func putFits(v *Value) bool {
	return v.Layout.Count() == v.Args[0].Count() && v.Layout.Within(v.Args[1].Count())
}

func (box Box) holds(part, whole []int) bool {
	if len(part) != len(whole) || len(box) != 2*len(whole) {
		return false
	}
	for axis, size := range whole {
		first := box.Start()[axis]
		if box.Step()[axis] == 0 {
			return false
		}
		if last := first + (part[axis]-1)*box.Step()[axis]; min(first, last) < 0 || max(first, last) >= size {
			return false
		}
	}
	return true
}
