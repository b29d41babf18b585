package lower

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

func TestUnwrap(t *testing.T) {
	b := irtest.New()
	irtest.Require(t, Unwrap(b.Giving(b.Tap(b.Map(pw.Neg, b.Port(2))))), `
		%0 = input fp32[2] port=0
		%1 = neg fp32[2] %0
		port 1 <- %1`)
}

func TestSumProducts(t *testing.T) {
	b := irtest.New()
	x, y := b.Port(2, 2), b.Port(2, 2)
	sum := b.Add(ir.Value{Op: ir.Map, Fn: pw.Add, Args: []*ir.Value{b.MatMul(x, y, mem.BF16), b.MatMul(y, x, mem.BF16)}, Shape: x.Shape, Type: mem.BF16})
	irtest.Require(t, SumProducts(b.Giving(sum)), `
		%0 = input fp32[2 2] port=0
		%1 = input fp32[2 2] port=1
		%2 = matmul bf16[2 2] %0 %1 %1 %0 round=bf16
		port 2 <- %2`)
}

func TestProductsThatMustStayApart(t *testing.T) {
	for name, build := range map[string]func(b *irtest.Builder, x, y *ir.Value) *ir.Graph{
		"they round in different ways": func(b *irtest.Builder, x, y *ir.Value) *ir.Graph {
			return b.Giving(b.Map(pw.Add, b.MatMul(x, y, mem.BF16), b.MatMul(y, x, mem.F32)))
		},
		"one has another reader": func(b *irtest.Builder, x, y *ir.Value) *ir.Graph {
			return b.Giving(b.Map(pw.Add, b.MatMul(x, y, mem.F32), b.MatMul(y, x, mem.F32)), b.MatMul(y, x, mem.F32))
		},
		"they are subtracted": func(b *irtest.Builder, x, y *ir.Value) *ir.Graph {
			return b.Giving(b.Map(pw.Sub, b.MatMul(x, y, mem.F32), b.MatMul(y, x, mem.F32)))
		},
	} {
		b := irtest.New()
		g := build(b, b.Port(2, 2), b.Port(2, 2))
		require.Equal(t, g.String(), SumProducts(g).String(), name)
	}
}

// kept is a forward value of a function and a type, which the backward pass reads.
func kept(fn pw.Fn, t mem.Type) *ir.Graph {
	b := irtest.New()
	x := b.Port(8)
	forward := b.Add(ir.Value{Op: ir.Map, Fn: fn, Args: []*ir.Value{x}, Shape: x.Shape, Type: t})
	b.Backward = true
	return b.Giving(forward, b.Map(pw.Mul, forward, x))
}

func TestRecompute(t *testing.T) {
	irtest.Require(t, Recompute(kept(pw.Square, mem.F32)), `
		%0 = input fp32[8] port=0
		%1 = square fp32[8] %0
		%2 = square fp32[8] %0 backward
		%3 = mul fp32[8] %2 %0 backward
		port 1 <- %1
		port 2 <- %3`)
	for name, g := range map[string]*ir.Graph{"it would lose its rounding": kept(pw.Square, mem.BF16), "it is dear": kept(pw.Exp, mem.F32)} {
		require.Equal(t, g.String(), Recompute(g).String(), name)
	}
}

func TestReshapeCutsALongRow(t *testing.T) {
	b := irtest.New()
	irtest.Require(t, Reshape(b.Giving(b.Reduce(pw.Max, b.Port(1, 4099, 1), 1))), `
		%0 = input fp32[1 4099 1] port=0
		%1 = slice fp32[1 4096 1] %0 [0 0 0 1 1 1]
		%2 = reshape fp32[64 64 1] %1
		%3 = max fp32[64 1 1] %2
		%4 = reshape fp32[1 64 1] %3
		%5 = max fp32[1 1 1] %4
		%6 = slice fp32[1 3 1] %0 [0 4096 0 1 1 1]
		%7 = max fp32[1 1 1] %6
		%8 = max fp32[1 1 1] %5 %7
		port 1 <- %8`)
}

func TestReshapeRoundsALongRowOnlyAtItsEnd(t *testing.T) {
	b := irtest.New()
	sum := b.Add(ir.Value{Op: ir.Reduce, Fn: pw.Add, Args: []*ir.Value{b.Port(1, 5120, 1)}, Shape: []int{1, 1, 1}, Type: mem.BF16})
	irtest.Require(t, Reshape(b.Giving(sum)), `
		%0 = input fp32[1 5120 1] port=0
		%1 = reshape fp32[5 1024 1] %0
		%2 = sum fp32[5 1 1] %1
		%3 = reshape fp32[1 5 1] %2
		%4 = sum fp32[1 1 1] %3
		%5 = cast bf16[1 1 1] %4
		port 1 <- %5`)
}

func TestReshapeTurnsAColumn(t *testing.T) {
	b := irtest.New()
	irtest.Require(t, Reshape(b.Giving(b.MatMul(b.Port(3, 2), b.Port(2, 1), mem.F32))), `
		%0 = input fp32[3 2] port=0
		%1 = input fp32[2 1] port=1
		%2 = reshape fp32[1 2] %1
		%3 = transpose fp32[2 3] %0 [1 0]
		%4 = matmul fp32[1 3] %2 %3
		%5 = reshape fp32[3 1] %4
		port 2 <- %5`)
}

func TestAddressTurnsViewsIntoStrides(t *testing.T) {
	b := irtest.New()
	corner := b.Slice(b.Port(4, 6), ir.Box{1, 2, 1, 2}, 3, 2)
	irtest.Require(t, Address(b.Giving(b.SwapLast(corner)), nil), `
		%0 = input fp32[4 6] port=0
		%1 = blank fp32[2 3] port=1
		%2 = view fp32[2 3] %0 at=8+[2 3]×[2 6]
		%3 = put fp32[2 3] %2 %1`)
}

func TestAddressStoresRandomNumbersThatAreReadOutOfOrder(t *testing.T) {
	b := irtest.New()
	irtest.Require(t, Address(b.Giving(b.SwapLast(b.Uniform(0, 1, b.Port(2, 3)))), nil), `
		%0 = uniform fp32[2 3] port=0 [1]
		%1 = blank fp32[3 2] port=1
		%2 = cast fp32[2 3] %0
		%3 = view fp32[3 2] %2 at=0+[3 2]×[1 3]
		%4 = put fp32[3 2] %3 %1`)
}

func TestAddressClearsAndAddsWherePartsOverlap(t *testing.T) {
	b := irtest.New()
	x := b.Port(2)
	irtest.Require(t, Address(b.Giving(b.Place([]*ir.Value{x, x}, []ir.Box{{0, 1}, {1, 1}}, 4)), nil), `
		%0 = input fp32[2] port=0
		%1 = blank fp32[4]
		%2 = constant fp32[4] 0
		%3 = put fp32[4] %2 %1
		%4 = put fp32[2] %0 %1 %3 accumulate
		%5 = put fp32[2] %0 %1 %4 at=1+[2]×[1] accumulate
		%6 = filled fp32[4] %1 %4 %5
		%7 = blank fp32[4] port=1
		%8 = put fp32[4] %6 %7`)
}

func TestAddressOverwritesAnInputAfterItsReaders(t *testing.T) {
	b := irtest.New()
	x, zero := b.Port(2), b.Constant(0, 2)
	irtest.Require(t, Address(b.Graph([]ir.Output{{Value: zero, Port: 0}, {Value: b.Map(pw.Neg, x), Port: 1}}), nil), `
		%0 = input fp32[2] port=0
		%1 = constant fp32[2] 0
		%2 = neg fp32[2] %0
		%3 = blank fp32[2] port=0
		%4 = put fp32[2] %1 %3 %2 in-place
		%5 = blank fp32[2] port=1
		%6 = put fp32[2] %2 %5`)
}

func TestProductsSumsThePartsOfALongOneInFP32(t *testing.T) {
	b := irtest.New()
	product := b.Add(ir.Value{Op: ir.MatMul, Args: []*ir.Value{b.Port(8, 4096), b.Port(4096, 2)}, Shape: []int{8, 2}, Round: mem.BF16, Type: mem.BF16})
	irtest.Require(t, Products(b.Giving(product), nil), `
		%0 = input fp32[8 4096] port=0
		%1 = input fp32[4096 2] port=1
		%2 = view fp32[2 8 2048] %0 at=0+[2 8 2048]×[2048 4096 1]
		%3 = view fp32[2 2048 2] %1
		%4 = matmul fp32[2 8 2] %2 %3 round=bf16
		%5 = view fp32[1 2 16] %4
		%6 = sum bf16[1 1 16] %5
		%7 = view bf16[8 2] %6
		port 2 <- %7`)
}

func TestProductsCopiesAFrozenWeightOnce(t *testing.T) {
	b := irtest.New()
	w := b.Add(ir.Value{Op: ir.Input, Port: 9, Shape: []int{2, 3}, Frozen: true})
	irtest.Require(t, Products(b.Giving(b.MatMul(b.Port(8, 2), w, mem.F16), b.MatMul(b.Port(1, 2), w, mem.F16)), nil), `
		%0 = input fp32[2 3] port=9 frozen
		%1 = input fp32[8 2] port=0
		%2 = pack bytes[2 3] %0 round=fp16 frozen
		%3 = matmul fp32[8 3] %1 %2 round=fp16
		%4 = input fp32[1 2] port=1
		%5 = view fp32[3 2] %0 at=0+[3 2]×[1 3]
		%6 = cast fp16[3 2] %5 frozen
		%7 = view fp16[2 3] %6 at=0+[2 3]×[1 2]
		%8 = matmul fp32[1 3] %4 %7 round=fp16
		port 2 <- %3
		port 3 <- %8`)
}

func TestProductsPacksASharedWeightInEachRun(t *testing.T) {
	b := irtest.New()
	w := b.Port(2, 3)
	irtest.Require(t, Products(b.Giving(b.MatMul(b.Port(8, 2), w, mem.F16), b.MatMul(b.Port(9, 2), w, mem.F16)), nil), `
		%0 = input fp32[2 3] port=0
		%1 = input fp32[8 2] port=1
		%2 = pack bytes[2 3] %0 round=fp16
		%3 = matmul fp32[8 3] %1 %2 round=fp16
		%4 = input fp32[9 2] port=2
		%5 = matmul fp32[9 3] %4 %2 round=fp16
		port 3 <- %3
		port 4 <- %5`)
}

func TestProductsCopiesAFrozenHalfWeightForOnlyOneOfTwoPasses(t *testing.T) {
	b := irtest.New()
	w := b.Add(ir.Value{Op: ir.Input, Port: 9, Type: mem.BF16, Shape: []int{2, 3}, Frozen: true})
	g := Products(Address(b.Giving(b.MatMul(b.Port(8, 2), w, mem.BF16), b.MatMul(b.Port(8, 3), b.SwapLast(w), mem.BF16)), nil), nil)
	require.Equal(t, 1, strings.Count(g.String(), "pack"))
}

func TestMergePlacesPadsJoinedValuesInOneGo(t *testing.T) {
	b := irtest.New()
	joined := b.Place([]*ir.Value{b.Port(2), b.Port(3)}, []ir.Box{{0, 1}, {2, 1}}, 5)
	irtest.Require(t, MergePlaces(b.Giving(b.Place([]*ir.Value{joined}, []ir.Box{{1, 2}}, 11))), `
		%0 = input fp32[2] port=0
		%1 = input fp32[3] port=1
		%2 = place fp32[11] %0 %1 [1 2 5 2]
		port 2 <- %2`)
}

func TestShareRoundedKeepsEachReadersPartOfAnInput(t *testing.T) {
	b := irtest.New()
	x, w := b.Typed(mem.BF16, 2, 8), b.Port(16, 8)
	times := func(offset int, strides ...int) *ir.Value {
		return b.MatMul(x, b.View(w, mem.Layout{Shape: []int{8, 8}, Strides: strides, Offset: offset}, 8, 8), mem.BF16)
	}
	irtest.Require(t, ShareRounded(b.Giving(times(0, 8, 1), times(64, 8, 1), times(0, 1, 8), times(64, 1, 8))), `
		%0 = input bf16[2 8] port=0
		%1 = input fp32[16 8] port=1
		%2 = cast bf16[16 8] %1
		%3 = view bf16[8 8] %2
		%4 = matmul fp32[2 8] %0 %3 round=bf16
		%5 = view bf16[8 8] %2 at=64+[64]×[1]
		%6 = matmul fp32[2 8] %0 %5 round=bf16
		%7 = view bf16[8 8] %2 at=0+[8 8]×[1 8]
		%8 = matmul fp32[2 8] %0 %7 round=bf16
		%9 = view bf16[8 8] %2 at=64+[8 8]×[1 8]
		%10 = matmul fp32[2 8] %0 %9 round=bf16
		port 2 <- %4
		port 3 <- %6
		port 4 <- %8
		port 5 <- %10`)
}
