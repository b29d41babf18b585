package ir_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

func TestAGraphIsPlainData(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		require.NotContains(t, []reflect.Kind{reflect.Func, reflect.Interface, reflect.UnsafePointer, reflect.Chan}, typ.Kind(), typ)
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			visit(typ.Elem())
		case reflect.Struct:
			for i := range typ.NumField() {
				visit(typ.Field(i).Type)
			}
		}
	}
	visit(reflect.TypeFor[ir.Graph]())
}

func TestTheBuilderSimplifies(t *testing.T) {
	b := irtest.New()
	x := b.Port(2, 3)
	six := b.Map(pw.Mul, b.Constant(2, 3, 2), b.Constant(3, 3, 2))
	turned := b.Map(pw.Add, b.With(pw.Pow, b.With(pw.Mul, b.SwapLast(x), 1), 2), six)
	irtest.Require(t, b.Giving(turned, b.Map(pw.Square, x)), `
		%0 = input fp32[2 3] port=0
		%1 = square fp32[2 3] %0
		%2 = constant fp32[2 3] 6
		%3 = add fp32[2 3] %1 %2
		%4 = transpose fp32[3 2] %3 [1 0]
		port 1 <- %4
		port 2 <- %1`)
}

func TestValuesThatDifferStayApart(t *testing.T) {
	b := irtest.New()
	x := b.Port(2, 2)
	plain := b.Copy(x, mem.BF16)
	require.Same(t, plain, b.Copy(x, mem.BF16))
	require.NotSame(t, plain, b.Pin(x, mem.BF16))
	require.NotSame(t, b.MatMul(x, x, mem.F32), b.MatMul(x, x, mem.BF16))
	require.NotSame(t, b.Uniform(0, 1, x), b.Uniform(0, 2, x))
	b.Backward = true
	require.NotSame(t, plain, b.Copy(x, mem.BF16))
}

func TestPartsThatOverlapAreAddedBeforeTheyAreRounded(t *testing.T) {
	b := irtest.New()
	x := b.Port(2)
	apart := b.Place([]*ir.Value{x, x}, []ir.Box{{0, 1}, {2, 1}}, 4)
	overlapping := b.Place([]*ir.Value{x, x}, []ir.Box{{0, 1}, {1, 1}}, 4)
	irtest.Require(t, b.Giving(b.Cast(apart, mem.BF16), b.Cast(overlapping, mem.BF16)), `
		%0 = input fp32[2] port=0
		%1 = place fp32[4] %0 %0 [0 1 1 1]
		%2 = place bf16[4] %0 %0 [0 1 2 1]
		%3 = cast bf16[4] %1
		port 1 <- %2
		port 2 <- %3`)
}

func TestVerify(t *testing.T) {
	b := irtest.New()
	require.ErrorContains(t, b.Giving(b.Map(pw.Add, b.Port(2), b.Port(3))).Verify(), "does not fit")
	b = irtest.New()
	turned := b.SwapLast(b.Port(2, 2))
	require.ErrorContains(t, b.Graph([]ir.Output{{Value: turned, Port: 0}}).Verify(), "overwritten")
}

func TestBackwardPasses(t *testing.T) {
	b := irtest.New()
	x, data := b.Port(1), b.Port(1)
	cost := b.Map(pw.Mul, b.Map(pw.Sin, x), b.Map(pw.Cos, data))
	g := b.Giving(b.Gradient(b.Map(pw.Square, b.Gradient(cost, x)), x), b.Map(pw.Exp, x))
	// x, data, sin, cos, the cost, its gradient, the second cost, its gradient, exp
	require.Equal(t, []int{0, 0, 2, 0, 2, 1, 1, 0, 0}, g.BackwardPasses())
}
