// Package lower turns a differentiated graph into values that map onto kernels.
package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Unwrap replaces each composite with the value that it equals.
func Unwrap(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, func(v *ir.Value) bool { return v.Op == ir.Composite }) {
		return g
	}
	return g.WithFixedSizes().Expanded(func(*ir.Value) bool { return false })
}

// SumProducts makes one product of a sum of products, so that they share an accumulator. That
// serves gates with two inputs, and a weight that many time steps use.
func SumProducts(g *ir.Graph) *ir.Graph {
	uses := g.Uses()
	// terms holds the operands of each value that is a product or a sum of them. Only the finished
	// sum is built with all its terms, which keeps a long chain linear.
	terms := make([][]*ir.Value, len(g.Values))
	products := make([]*ir.Value, len(g.Values))
	absorbed := make([]bool, len(g.Values))
	for _, v := range g.Values {
		if v.Op == ir.MatMul {
			products[v.ID] = v
		} else if v.Op == ir.Map && v.Fn == pointwise.Add {
			x, y := v.Args[0].ID, v.Args[1].ID
			if products[x] != nil && products[y] != nil && uses[x] == 1 && uses[y] == 1 && products[x].Round == products[y].Round && sameWidth(v) {
				products[v.ID], absorbed[x], absorbed[y] = products[x], true, true
			}
		}
	}
	if !slices.Contains(absorbed, true) {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if products[v.ID] == nil {
			return b.Like(v, args...)
		}
		if terms[v.ID] = args; v.Op != ir.MatMul {
			terms[v.ID] = append(terms[v.Args[0].ID], terms[v.Args[1].ID]...)
		}
		if absorbed[v.ID] {
			return nil
		}
		sum := *products[v.ID]
		sum.Type = v.Type
		return b.Like(&sum, terms[v.ID]...)
	})
}

func sameWidth(sum *ir.Value) bool {
	return sum.Origin.Wide == sum.Args[0].Origin.Wide && sum.Origin.Wide == sum.Args[1].Origin.Wide
}

// MaxRow is the longest row that a fused step reduces. It must fit in the cache a few times over.
const MaxRow = 4096

// maxUnrolled is the most rows that are better folded by a map than by a reduction, whose every
// segment is a task.
const maxUnrolled = 8

// Reshape gives kernels the shapes that they are good at: rows of bounded length to reduce, segments
// that are not tiny, and products that are wide rather than one column.
func Reshape(g *ir.Graph) *ir.Graph {
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		last := len(v.Shape) - 1
		switch {
		case v.Op == ir.Reduce && v.Shape[2] == 1 && args[0].Shape[1] > MaxRow:
			return b.Cast(reduceLongRows(b, v.Fn, args[0]), v.Type)
		case v.Op == ir.Reduce && v.Shape[0] > 1 && args[0].Shape[1] <= maxUnrolled && v.Shape[2] > 1:
			return b.Cast(unrolled(b, v.Fn, args[0]), v.Type)
		case v.Op == ir.MatMul && v.Shape[last] == 1 && v.Shape[last-1] > 1:
			swapped := *v
			swapped.Shape = slices.Concat(v.Shape[:last-1], []int{1, v.Shape[last-1]})
			for pair := range slices.Chunk(args, 2) {
				pair[0], pair[1] = b.SwapLast(pair[1]), b.SwapLast(pair[0])
			}
			return b.Reshape(b.Like(&swapped, args...), v.Shape...)
		}
		return b.Like(v, args...)
	})
}

func unrolled(b *ir.Builder, fn pointwise.Fn, x *ir.Value) *ir.Value {
	row := func(i int) *ir.Value { return b.Slice(x, ir.Box{0, i, 0, 1, 1, 1}, x.Shape[0], 1, x.Shape[2]) }
	result := row(0)
	for i := 1; i < x.Shape[1]; i++ {
		result = b.Map(fn, result, row(i))
	}
	return result
}

// lastAxes returns the fewest elements along the last axes that fill a vector, or 0 if they are too many for a row.
func lastAxes(shape []int) int {
	const widestVector = 16
	width := 1
	for _, size := range slices.Backward(shape) {
		if width < widestVector {
			width *= size
		}
	}
	if width > MaxRow {
		return 0
	}
	return width
}

func reduceLongRows(b *ir.Builder, fn pointwise.Fn, x *ir.Value) *ir.Value {
	rows, size := x.Shape[0], x.Shape[1]
	if size <= MaxRow {
		return b.Reduce(fn, x, 1)
	}
	// The step that makes x can take the reduction along, if that keeps the rows of x as they are.
	if width := lastAxes(x.Base().Shape); width > 0 && size%width == 0 && x.Base().Count() == x.Count() {
		return b.Reduce(fn, b.Reduce(fn, b.Reshape(x, rows, size/width, width), 1), 2)
	}
	// Or else a width that divides the row keeps it there.
	width := MaxRow / 4
	for size%width != 0 && width > 64 {
		width--
	}
	whole := size - size%width
	pieces := b.Reduce(fn, b.Reshape(b.Slice(x, ir.NewBox(3), rows, whole, 1), rows*whole/width, width, 1), 1)
	result := reduceLongRows(b, fn, b.Reshape(pieces, rows, whole/width, 1))
	if whole < size {
		rest := b.Slice(x, ir.Box{0, whole, 0, 1, 1, 1}, rows, size-whole, 1)
		result = b.Map(fn, result, b.Reduce(fn, rest, 1))
	}
	return result
}
