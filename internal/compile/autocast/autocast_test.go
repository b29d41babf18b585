package autocast

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// layers is two products with a function of the given class between them.
func layers(fn pw.Fn, class ir.Class) *ir.Graph {
	b := irtest.New()
	x, w := b.Port(2, 2), b.Port(2, 2)
	hidden := b.In(ir.Half).MatMul(x, w, mem.F32)
	hidden = b.In(class).Map(fn, hidden)
	hidden = b.In(ir.Follow).Map(pw.Neg, hidden)
	out := b.In(ir.Half).MatMul(hidden, w, mem.F32)
	return b.Giving(b.In(ir.Follow).Map(pw.Tanh, out))
}

func TestWhatLiesBetweenProductsIsHalf(t *testing.T) {
	g := layers(pw.Relu, ir.Follow)
	require.Equal(t, []Reason{Declared, Declared, Between, Between, Between, NotBefore, NotBefore}, Decide(g))
	irtest.Require(t, Apply(g, mem.BF16), `
		%0 = input fp32[2 2] port=0
		%1 = input fp32[2 2] port=1
		%2 = matmul bf16[2 2] %0 %1 round=bf16
		%3 = relu bf16[2 2] %2
		%4 = neg bf16[2 2] %3
		%5 = matmul fp32[2 2] %4 %1 round=bf16
		%6 = tanh fp32[2 2] %5
		port 2 <- %6`)
	require.Same(t, g, Apply(g, mem.F32))
}

func TestASensitiveOpKeepsWhatFollowsInFP32(t *testing.T) {
	g := layers(pw.Exp, ir.Full)
	require.Equal(t, []Reason{Declared, Declared, NotBefore, Sensitive, Tainted, NotBefore, NotBefore}, Decide(g))
	irtest.Require(t, Apply(g, mem.F16), `
		%0 = input fp32[2 2] port=0
		%1 = input fp32[2 2] port=1
		%2 = matmul fp32[2 2] %0 %1 round=fp16
		%3 = exp fp32[2 2] %2
		%4 = neg fp32[2 2] %3
		%5 = cast fp16[2 2] %4
		%6 = matmul fp32[2 2] %5 %1 round=fp16
		%7 = tanh fp32[2 2] %6
		port 2 <- %7`)
}

func TestOneSensitiveArgumentIsEnough(t *testing.T) {
	b := irtest.New()
	x := b.Port(2, 2)
	early := b.Map(pw.Neg, x)
	product := b.In(ir.Half).MatMul(early, x, mem.F32)
	power := b.In(ir.Full).Map(pw.Exp, x)
	tainted := b.In(ir.Follow).Map(pw.Neg, power)
	sum := b.Map(pw.Add, product, tainted)
	g := b.Giving(b.In(ir.Half).MatMul(sum, x, mem.F32))
	require.Equal(t, []Reason{Declared, NotAfter, NotBefore, Sensitive, Tainted, Tainted, NotBefore}, Decide(g))
}

func TestACastByHandKeepsItsType(t *testing.T) {
	b := irtest.New()
	x := b.Port(2, 2)
	pinned := b.Pin(b.In(ir.Half).MatMul(x, x, mem.F32), mem.F32)
	g := b.Giving(b.MatMul(pinned, x, mem.F32))
	require.Equal(t, []Reason{Declared, NotBefore, Declared, NotBefore}, Decide(g))
}

func TestAResidualStreamIsCarried(t *testing.T) {
	b := irtest.New()
	w := b.Port(2, 2)
	x := b.In(ir.Half).MatMul(w, w, mem.F32)
	for range 2 {
		branch := b.In(ir.Half).MatMul(x, w, mem.F32)
		x = b.In(ir.Follow).Map(pw.Add, x, branch)
	}
	g := b.Giving(b.In(ir.Half).MatMul(x, w, mem.F32))
	require.Equal(t, []Reason{Declared, Carried, Carried, Carried, Carried, Between, NotBefore}, Decide(g))
}

func TestASaturatingFunctionKeepsItsSlope(t *testing.T) {
	require.Equal(t, []Reason{Declared, Declared, Between, Sloped, Between, NotBefore, NotBefore}, Decide(layers(pw.Sigmoid, ir.Follow)))

	b := irtest.New()
	w := b.Port(2, 2)
	hidden := b.In(ir.Half).MatMul(w, w, mem.F32)
	hidden = b.In(ir.Follow).Map(pw.Sigmoid, hidden)
	irtest.Require(t, Apply(b.Giving(b.In(ir.Half).MatMul(hidden, w, mem.F32)), mem.BF16), `
		%0 = input fp32[2 2] port=0
		%1 = matmul bf16[2 2] %0 %0 round=bf16
		%2 = sigmoid fp32[2 2] %1
		%3 = constant fp32[2 2] 1
		%4 = sigmoid' fp32[2 2] %3 %2
		%5 = cast bf16[2 2] %2
		%6 = cast bf16[2 2] %4
		%7 = keptslope bf16[2 2] %5 %1 %6
		%8 = matmul fp32[2 2] %7 %0 round=bf16
		port 1 <- %8`)
}
