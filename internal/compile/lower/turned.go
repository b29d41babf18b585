package lower

import (
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// minRun is the fewest neighbouring elements that packing reads at a good speed.
const minRun = 8

// turnedCopies holds transposed copies of stored values, for all products that read them.
type turnedCopies map[turning]*ir.Value

type turning struct {
	base  *ir.Value
	rows  int
	round mem.Type
}

// readable returns the matrix x, or else the same numbers in a copy where they have neighbours. A
// convolution's filter needs that, since it is stored with its taps innermost.
func (copies turnedCopies) readable(b *ir.Builder, x *ir.Value, round mem.Type) *ir.Value {
	base, layout := x.Base(), x.Where()
	axes, _ := layout.Split(x.Shape...)
	rows := 0 // of the base, seen as a matrix
	for _, axis := range axes {
		size, stride := axis.Shape[len(axis.Shape)-1], axis.Strides[len(axis.Shape)-1]
		if stride == 1 && (size >= minRun || len(axis.Shape) == 1) {
			return x
		}
		if size >= minRun && size*stride == base.Count() {
			rows = size
		}
	}
	if rows == 0 || base.Frozen || !base.Type.IsAnyFloat() {
		return x
	}
	cols := base.Count() / rows
	turned := mem.Layout{Offset: layout.Offset * rows}
	for _, axis := range axes {
		for i, stride := range axis.Strides {
			if axis.Shape[i] == rows && stride == cols {
				stride = 1
			} else {
				stride *= rows
			}
			turned.Shape, turned.Strides = append(turned.Shape, axis.Shape[i]), append(turned.Strides, stride)
		}
	}
	key := turning{base, rows, round}
	if copies[key] == nil {
		copies[key] = b.Copy(b.View(base, mem.Dense(rows, cols).Permute([]int{1, 0}), cols, rows), round)
	}
	return b.View(copies[key], turned, x.Shape...)
}

// byRows returns the matrix x, or else a copy in which its columns are neighbours.
func (copies turnedCopies) byRows(b *ir.Builder, x *ir.Value, round mem.Type) *ir.Value {
	hasRows := func(x *ir.Value) bool {
		axes, _ := x.Where().Split(x.Shape...)
		return axes[1].IsDense() && x.Type <= mem.F16
	}
	if hasRows(x) {
		return x
	}
	if x.Base().Frozen {
		return b.Add(ir.Value{Op: ir.Map, Fn: pointwise.Identity, Args: []*ir.Value{x}, Shape: x.Shape, Type: round, Frozen: true})
	}
	if x = copies.readable(b, x, round); hasRows(x) {
		return x
	}
	return b.Copy(x, round)
}
