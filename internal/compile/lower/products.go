package lower

import (
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

const (
	// A product with at most smallResult elements cannot feed many threads unless its sum is cut
	// into parts, of at least minPart terms.
	smallResult, minPart, maxParts = 1 << 15, 1 << 11, 16
	// manyRows is where a product is cut into so many blocks that they had better share a packed B,
	// if that is small beside the result.
	manyRows = 2048
)

// Products decides how each product of an addressed graph gets its right operand, and cuts long
// sums into parts. Neither depends on the number of threads.
func Products(g *ir.Graph) *ir.Graph {
	readers := make([]int, len(g.Values))
	for _, v := range g.Values {
		for i := 1; v.Op == ir.MatMul && i < len(v.Args); i += 2 {
			readers[v.Args[i].ID]++
		}
	}
	turned := turnedCopies{}
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if v.Op != ir.MatMul || len(v.Shape) != 2 || v.Origin.Wide {
			return b.Like(v, args...)
		}
		for i := 1; i < len(args); i += 2 {
			args[i] = turned.readable(b, args[i], v.Round)
		}
		if sum := inParts(b, v, args); sum != nil {
			return sum
		}
		rows := v.Shape[0]
		for i := 1; i < len(args); i += 2 {
			right := args[i]
			frozen, shared := right.Base().Frozen, readers[v.Args[i].ID] > 1
			switch {
			case rows > kernel.FewRows && (frozen || right.Base().Op == ir.Input && shared || rows >= max(manyRows, 4*right.Shape[0])):
				args[i] = b.Add(ir.Value{Op: ir.Pack, Args: []*ir.Value{right}, Shape: right.Shape, Type: mem.Bytes, Round: v.Round, Frozen: frozen})
			case rows <= kernel.FewRows && frozen && right.Type != v.Round && !right.Type.IsHalf():
				args[i] = streamed(b, right, v.Round)
			}
		}
		return b.Like(v, args...)
	})
}

// streamed returns a frozen copy of a matrix, column after column, which a product reads in one pass.
func streamed(b *ir.Builder, x *ir.Value, t mem.Type) *ir.Value {
	k, n := x.Shape[0], x.Shape[1]
	axes, _ := x.Where().Split(k, n)
	turned := b.View(x.Base(), mem.Join(x.Where().Offset, axes[1], axes[0]), n, k)
	stored := b.Add(ir.Value{Op: ir.Map, Fn: pointwise.Identity, Args: []*ir.Value{turned}, Shape: turned.Shape, Type: t, Frozen: true})
	return b.View(stored, mem.Dense(n, k).Permute([]int{1, 0}), k, n)
}

// inParts returns a long product as the sum of a batch of shorter ones, or nil.
func inParts(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
	if len(args) != 2 || v.Count() > smallResult || v.Shape[0] <= kernel.FewRows {
		return nil
	}
	x, y := args[0], args[1]
	m, k, n := v.Shape[0], x.Shape[1], v.Shape[1]
	for parts := min(maxParts, k/minPart); parts > 1; parts-- {
		if k%parts != 0 {
			continue
		}
		axes, leftSplits := x.Where().Split(m, parts, k/parts)
		if _, rightSplits := y.Where().Split(parts, k/parts, n); !leftSplits || !rightSplits {
			continue
		}
		left := b.View(x.Base(), mem.Join(x.Where().Offset, axes[1], axes[0], axes[2]), parts, m, k/parts)
		right := b.View(y.Base(), y.Where(), parts, k/parts, n)
		batch := b.Add(ir.Value{Op: ir.MatMul, Args: []*ir.Value{left, right}, Shape: []int{parts, m, n}, Round: v.Round})
		sum := b.Add(ir.Value{
			Op: ir.Reduce, Fn: pointwise.Add, Type: v.Type, Shape: []int{1, 1, m * n},
			Args: []*ir.Value{b.View(batch, batch.Where(), 1, parts, m*n)},
		})
		return b.View(sum, sum.Where(), m, n)
	}
	return nil
}
