package lower

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// A batch of at least manyProducts takes longer to start than to compute, if each has at most so many
// multiplications: tinyProduct with a vector, and tinyMatrices without.
const manyProducts, tinyProduct, tinyMatrices = 64, 4096, 256

// MapTinyProducts computes a large batch of tiny matrices, or of small ones and vectors, as maps and sums.
func MapTinyProducts(g *ir.Graph) *ir.Graph {
	if !slices.ContainsFunc(g.Values, isTiny) {
		return g
	}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if !isTiny(v) {
			return b.Like(v, args...)
		}
		x, y := roundedTo(b, args[0], v.Round), roundedTo(b, args[1], v.Round)
		if max(v.Shape[1], v.Shape[2], x.Shape[2]) <= maxUnrolled {
			return b.Cast(alongBatch(b, x, y), v.Type)
		}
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
	isSmall := slices.Max(sides) <= maxUnrolled && mem.Count(sides) <= tinyMatrices
	return v.Shape[0] >= manyProducts && mem.Count(sides) <= tinyProduct && (slices.Min(sides) == 1 || isSmall)
}

// alongBatch returns x·y, computed with the batch innermost, since no other axis would fill a vector.
func alongBatch(b *ir.Builder, x, y *ir.Value) *ir.Value {
	batch, rows, depth, cols := x.Shape[0], x.Shape[1], x.Shape[2], y.Shape[2]
	x, y = b.Copy(b.Transpose(x, 1, 2, 0), mem.F32), b.Copy(b.Transpose(y, 1, 2, 0), mem.F32)
	terms := make([]*ir.Value, depth)
	for k := range terms {
		left := b.Broadcast(b.Slice(x, ir.Box{0, k, 0, 1, 1, 1}, rows, 1, batch), rows, cols, batch)
		terms[k] = b.Onto(pointwise.Mul, left, b.Slice(y, ir.Box{k, 0, 0, 1, 1, 1}, 1, cols, batch))
	}
	return b.Transpose(sumOf(b, terms), 2, 0, 1)
}

func sumOf(b *ir.Builder, terms []*ir.Value) *ir.Value {
	sum := terms[0]
	for _, term := range terms[1:] {
		sum = b.Map(pointwise.Add, sum, term)
	}
	return sum
}

// mapped returns x·y, where x has one row or one column.
func mapped(b *ir.Builder, x, y *ir.Value) *ir.Value {
	batch, rows, depth, cols := x.Shape[0], x.Shape[1], x.Shape[2], y.Shape[2]
	if depth > maxUnrolled || depth > 1 && y.Op == ir.Transpose {
		return b.Reduce(pointwise.Add, b.Onto(pointwise.Mul, y, b.Reshape(x, batch, depth, 1)), 1)
	}
	terms := make([]*ir.Value, depth)
	for k := range terms {
		left := b.Broadcast(b.Slice(x, ir.Box{0, 0, k, 1, 1, 1}, batch, rows, 1), batch, rows, cols)
		terms[k] = b.Onto(pointwise.Mul, left, b.Slice(y, ir.Box{0, k, 0, 1, 1, 1}, batch, 1, cols))
	}
	return sumOf(b, terms)
}
