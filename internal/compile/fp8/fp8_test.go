package fp8

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile/lower"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// side makes a product large.
const side = 128

// operands returns what the products of g read, after the pass.
func operands(t *testing.T, g *ir.Graph) (all []*ir.Value) {
	g = Apply(lower.Unwrap(g))
	require.NoError(t, g.Verify())
	for _, v := range g.Values {
		if v.Op == ir.MatMul {
			all = append(all, v.Args[0].Base(), v.Args[1].Base())
		}
	}
	return all
}

func typesOf(values []*ir.Value) (types []mem.Type) {
	for _, v := range values {
		types = append(types, v.Type)
	}
	return types
}

func TestAnActivationThatWasCastIsNoGradient(t *testing.T) {
	b := irtest.New()
	h := b.Map(pw.Tanh, b.Port(side, side))
	y := b.MatMul(h, b.Port(side, side), mem.BF16)
	b.Backward = true
	dw := b.MatMul(b.SwapLast(h), b.Map(pw.Square, y), mem.BF16)
	require.Equal(t, []mem.Type{mem.E4M3, mem.E4M3, mem.E4M3, mem.E5M2}, typesOf(operands(t, b.Giving(dw))))
}

func TestTheBackwardPassKeepsTheCopyOfAnActivationAndNarrowsAWeightAgain(t *testing.T) {
	b := irtest.New()
	h, w := b.Cast(b.Map(pw.Tanh, b.Port(side, side)), mem.BF16), b.Port(side, side)
	y := b.MatMul(h, w, mem.BF16)
	b.Backward = true
	dy := b.Map(pw.Square, y)
	dw, dh := b.MatMul(b.SwapLast(h), dy, mem.BF16), b.MatMul(dy, b.SwapLast(w), mem.BF16)
	read := operands(t, b.Giving(dw, dh))
	require.Len(t, read, 6)
	require.Same(t, read[0], read[2])
	require.NotSame(t, read[1], read[5])
}

// A scale of the scores would need all of them at once.
func TestTheProductsOfTiledAttentionStayInBF16(t *testing.T) {
	for length, isNarrowed := range map[int]bool{256: true, 1024: false} {
		b := irtest.New()
		q, k, v := b.Port(1, length, 64), b.Port(1, length, 64), b.Port(1, length, 64)
		result := b.MatMul(b.Softmax(b.MatMul(q, b.SwapLast(k), mem.BF16), 2), v, mem.BF16)
		types := typesOf(operands(t, b.Giving(result)))
		require.Len(t, types, 4)
		for _, typ := range types {
			require.Equal(t, isNarrowed, typ.IsFP8(), "length %d", length)
		}
	}
}
