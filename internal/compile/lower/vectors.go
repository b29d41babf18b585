package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// A batch of at least manyProducts, each of at most tinyProduct multiplications, takes longer to start than to compute.
const manyProducts, tinyProduct = 64, 4096

// MapTinyProducts computes a large batch of tiny products with vectors as maps and sums, in one kernel.
func MapTinyProducts(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, isTiny) {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if !isTiny(v) {
			return b.Like(v, args...)
		}
		x, y := roundedTo(b, args[0], v.Round), roundedTo(b, args[1], v.Round)
		if v.Shape[2] == 1 {
			x, y = b.SwapLast(y), b.SwapLast(x)
		}
		return b.Cast(b.Reshape(mapped(b, x, y), v.Shape...), v.Type)
	})
}

func isTiny(v *ir.Value) bool {
	if v.Op != ir.MatMul || len(v.Shape) != 3 || len(v.Args) != 2 || v.Pinned {
		return false
	}
	sides := []int{v.Shape[1], v.Args[0].Shape[2], v.Shape[2]}
	return v.Shape[0] >= manyProducts && mem.Count(sides) <= tinyProduct && slices.Min(sides) == 1
}

// mapped returns x·y, where x has one row or one column.
func mapped(b *ir.Builder, x, y *ir.Value) (sum *ir.Value) {
	batch, rows, depth, cols := x.Shape[0], x.Shape[1], x.Shape[2], y.Shape[2]
	if depth > maxUnrolled || depth > 1 && y.Op == ir.Transpose {
		return b.Reduce(pointwise.Add, b.Onto(pointwise.Mul, y, b.Reshape(x, batch, depth, 1)), 1)
	}
	for k := range depth {
		left := b.Broadcast(b.Slice(x, ir.Box{0, 0, k, 1, 1, 1}, batch, rows, 1), batch, rows, cols)
		term := b.Onto(pointwise.Mul, left, b.Slice(y, ir.Box{0, k, 0, 1, 1, 1}, batch, 1, cols))
		if sum != nil {
			term = b.Map(pointwise.Add, sum, term)
		}
		sum = term
	}
	return sum
}
