package autodiff

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

func differentiated(t *testing.T, g *ir.Graph, scaling *Scaling) *ir.Graph {
	g, err := Differentiate(g, scaling)
	require.NoError(t, err)
	return g
}

func TestSharesAddUp(t *testing.T) {
	b := irtest.New()
	x, unused := b.Port(), b.Port()
	cost := b.Map(pw.Mul, b.Map(pw.Sin, x), x)
	irtest.Require(t, differentiated(t, b.Giving(b.Gradient(cost, x), b.Gradient(cost, unused)), nil), `
		%0 = input fp32[] port=0
		%1 = sin fp32[] %0
		%2 = cos fp32[] %0 backward
		%3 = mul fp32[] %0 %2 backward
		%4 = add fp32[] %1 %3 backward
		%5 = constant fp32[] 0
		port 2 <- %4
		port 3 <- %5`)
}

func TestScaling(t *testing.T) {
	b := irtest.New()
	x := b.Port()
	irtest.Require(t, differentiated(t, b.Giving(b.Gradient(b.Map(pw.Exp, x), x)), &Scaling{Seed: 8, Divisor: 9}), `
		%0 = input fp32[] port=0
		%1 = exp fp32[] %0
		%2 = input fp32[] port=8
		%3 = mul fp32[] %2 %1 backward
		%4 = input fp32[] port=9
		%5 = div fp32[] %3 %4 backward
		port 1 <- %5`)
}

func TestAGradientIsStoredLikeItsValue(t *testing.T) {
	b := irtest.New()
	x := b.Typed(mem.BF16)
	narrow := b.Add(ir.Value{Op: ir.Map, Fn: pw.Neg, Args: []*ir.Value{x}, Type: mem.BF16})
	irtest.Require(t, differentiated(t, b.Giving(b.Gradient(b.Map(pw.Sin, narrow), x)), nil), `
		%0 = input bf16[] port=0
		%1 = neg bf16[] %0
		%2 = cos fp32[] %1 backward
		%3 = cast bf16[] %2 backward
		%4 = neg fp32[] %3 backward
		port 1 <- %4`)
}

func TestAForeignValueBringsItsDerivative(t *testing.T) {
	build := func(problem string) *ir.Graph {
		body := irtest.New()
		parameter := func(i int) *ir.Value { return body.Add(ir.Value{Op: ir.Parameter, Port: i}) }
		slope := body.Map(pw.Mul, body.Map(pw.Sub, parameter(0), parameter(2)), parameter(3))
		derivative := &ir.Derivative{Body: body.Graph([]ir.Output{{Value: slope, Port: 1}}), Problems: []string{"not wanted", problem}}
		b := irtest.New()
		data, x := b.Port(), b.Port()
		foreign := b.Add(ir.Value{Op: ir.Foreign, Args: []*ir.Value{data, x}, Derivative: derivative})
		return b.Giving(b.Gradient(b.Map(pw.Neg, foreign), x))
	}
	irtest.Require(t, differentiated(t, build(""), nil), `
		%0 = input fp32[] port=0
		%1 = input fp32[] port=1
		%2 = foreign fp32[] %0 %1 callee=0
		%3 = constant fp32[] -1
		%4 = sub fp32[] %0 %2 backward
		%5 = mul fp32[] %4 %3 backward
		port 2 <- %5`)
	_, err := Differentiate(build("it refused"), nil)
	require.ErrorContains(t, err, "it refused")
}
