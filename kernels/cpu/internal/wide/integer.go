package wide

import (
	"cmp"
	"errors"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func runOnIntegers(step kernel.Step, slots kernel.Slots) error {
	if g, ok := step.(*kernel.Gather); ok {
		return gatherIntegers(g, slots)
	}
	f := step.(*kernel.Fused)
	values := make([]int, len(f.Code))
	for index := range f.Rows * f.Cols {
		for i := range f.Code {
			switch in := &f.Code[i]; {
			case in.Op == kernel.Load:
				values[i] = *(*int)(element(slots, in.At, index))
			case in.Op == kernel.Store && in.At.Type == mem.Bool:
				*(*bool)(element(slots, in.At, index)) = values[in.X] != 0
			case in.Op == kernel.Store:
				*(*int)(element(slots, in.At, index)) = values[in.X]
			case in.Fn == pointwise.Div && values[in.Y] == 0:
				return errors.New("an integer is divided by zero")
			default:
				values[i] = onIntegers(in.Fn, values[in.X], values[in.Y])
			}
		}
	}
	return nil
}

func onIntegers(fn pointwise.Fn, x, y int) int {
	switch fn {
	case pointwise.Add:
		return x + y
	case pointwise.Sub:
		return x - y
	case pointwise.Mul:
		return x * y
	case pointwise.Div:
		return x / y
	}
	return int(fn.Eval(float64(cmp.Compare(x, y)), 0)) // a comparison
}

func gatherIntegers(g *kernel.Gather, slots kernel.Slots) error {
	table, indices, picked := mem.As[int](slots.Buffer(g.Table)), mem.As[int](slots.Buffer(g.Indices)), mem.As[int](slots.Buffer(g.Picked))
	if err := kernel.CheckIndices(indices, g.Size); err != nil {
		return err
	}
	for row := range g.Outer * len(indices) {
		from := row/len(indices)*g.Size + indices[row%len(indices)]
		copy(picked[row*g.Inner:][:g.Inner], table[from*g.Inner:])
	}
	return nil
}
