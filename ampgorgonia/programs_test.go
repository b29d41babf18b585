//go:build !oldgorgonia

package ampgorgonia_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// These are what the random programs of internal/differential have found, reduced.

// twoFactors has the cost Sum((x ⊙ a ⊙ b)²), and a gradient for its data too.
type twoFactors struct {
	x, a, b, cost *G.Node
	vm            *ampgorgonia.Machine
}

func newTwoFactors(t *testing.T, opts ...G.VMOpt) *twoFactors {
	g := G.NewGraph()
	p := &twoFactors{
		x: named(g, "x", dense(tensor.Float32, []float64{1, 2}, 2)),
		a: named(g, "a", dense(tensor.Float32, []float64{3, -1}, 2)),
		b: named(g, "b", dense(tensor.Float32, []float64{0.5, 2}, 2)),
	}
	product := must(G.HadamardProd(must(G.HadamardProd(p.x, p.a)), p.b))
	p.cost = must(G.Sum(must(G.Square(product))))
	differentiate(t, p.cost, p.x, p.a, p.b)
	p.vm = ampgorgonia.NewTapeMachine(g, append(opts, ampgorgonia.VMOpt(fp32))...)
	return p
}

// train gives a to the first solver, and b to the second.
func (p *twoFactors) train(t *testing.T, first, second G.Solver) {
	run(t, p.vm)
	require.NoError(t, ampgorgonia.Step(first, []G.ValueGrad{p.a}))
	require.NoError(t, ampgorgonia.Step(second, []G.ValueGrad{p.b}))
}

func (p *twoFactors) resumed(t *testing.T) *twoFactors {
	path := temporary(t)
	require.NoError(t, p.vm.SaveCheckpoint(path))
	fresh := newTwoFactors(t)
	require.NoError(t, fresh.vm.LoadCheckpoint(path))
	return fresh
}

func TestNewDataAfterALoadIsNoStep(t *testing.T) {
	p := newTwoFactors(t)
	first, second := adam(), adam()
	p.train(t, first, second)
	fresh := p.resumed(t)
	run(t, fresh.vm)
	for _, each := range []*twoFactors{p, fresh} {
		require.NoError(t, G.Let(each.x, dense(tensor.Float32, []float64{2, 1}, 2)))
	}
	p.train(t, first, second)
	fresh.train(t, adam(), adam())
	require.Equal(t, values(p.a, p.b), values(fresh.a, fresh.b))
}

func TestTheGradientOfTheCostAddsUpToo(t *testing.T) {
	p := newTwoFactors(t, G.BindDualValues())
	run(t, p.vm)
	run(t, p.vm)
	require.Equal(t, []float64{2}, gradient(t, p.cost))
}

func TestAnEvaluationKeepsNoSolverFromTheCheckpoint(t *testing.T) {
	p := newTwoFactors(t)
	run(t, ampgorgonia.NewTapeMachine(p.x.Graph(), G.EvalMode(), ampgorgonia.VMOpt(fp32)))
	first, second := adam(), adam()
	p.train(t, first, second)
	fresh := p.resumed(t)
	p.train(t, first, second)
	fresh.train(t, adam(), adam())
	require.Equal(t, values(p.a, p.b), values(fresh.a, fresh.b))
}

func TestASolverReplacesOneOfTwoAfterALoad(t *testing.T) {
	p := newTwoFactors(t)
	p.train(t, adam(), adam())
	p = p.resumed(t)
	first := adam()
	p.train(t, first, adam())
	replacement := adam()
	p.train(t, first, replacement)
	fresh := p.resumed(t)
	p.train(t, first, replacement)
	fresh.train(t, adam(), adam())
	require.Equal(t, values(p.a, p.b), values(fresh.a, fresh.b))
}

func TestASolversOwnStepStillForgetsAScalarsPast(t *testing.T) {
	trained := func(solver G.Solver, firstStep func(G.Solver, []G.ValueGrad) error) []float64 {
		w := G.NewScalar(G.NewGraph(), tensor.Float32, G.WithName("w"), G.WithValue(float32(3)))
		differentiate(t, must(G.Square(w)), w)
		vm := ampgorgonia.NewTapeMachine(w.Graph(), G.BindDualValues(w), ampgorgonia.VMOpt(fp32))
		run(t, vm)
		require.NoError(t, firstStep(solver, []G.ValueGrad{w}))
		run(t, vm)
		require.NoError(t, solver.Step([]G.ValueGrad{w}))
		return values(w)
	}
	require.InDeltaSlice(t, trained(G.NewMomentum(), G.Solver.Step), trained(G.NewMomentum(), ampgorgonia.Step), 1e-6)
	require.InDeltaSlice(t, trained(G.NewAdaGradSolver(), G.Solver.Step), trained(G.NewAdaGradSolver(), ampgorgonia.Step), 1e-6)
}
