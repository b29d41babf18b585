//go:build cuda

package casting_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
)

func regression() (params G.Nodes, cost *G.Node) {
	g := G.NewGraph()
	x := wave(g, "x", 1, 6, 8)
	params = G.Nodes{wave(g, "w1", 0.5, 8, 9), wave(g, "w2", 0.5, 9, 3)}
	// A weight, a half node and an fp32 one each have two readers.
	hidden := must(G.Mul(x, params[0]))
	hidden = must(G.HadamardProd(must(G.Tanh(hidden)), must(G.Sigmoid(hidden))))
	guess := must(G.Mul(must(G.Add(hidden, must(G.Tanh(must(G.Mul(must(G.Sin(x)), params[0])))))), params[1]))
	guess = must(G.Add(guess, must(G.Tanh(guess))))
	return params, must(G.Sum(must(G.Square(must(G.Sub(guess, wave(g, "y", 1, 6, 3)))))))
}

func TestTrainsOnTheStockCUDAMachine(t *testing.T) {
	const steps = 20
	wantParams, wantCost := regression()
	_, err := G.Grad(wantCost, wantParams...)
	require.NoError(t, err)
	reference, err := ampgorgonia.Wrap(wantCost.Graph(), G.NewVanillaSolver(G.WithLearnRate(0.002)), ampgorgonia.WithPrecision(tensor.Float32))
	require.NoError(t, err)
	for range steps {
		require.NoError(t, reference.RunAll())
		require.NoError(t, reference.Step(G.NodesToValueGrads(wantParams)))
		reference.Reset()
	}

	params, cost := regression()
	g, nodes, err := casting.Rewrite(cost.Graph(), casting.WithPrecision(dtypes.Float16))
	require.NoError(t, err)
	scale, err := scaler.Dynamic()
	require.NoError(t, err)
	scaled, err := casting.ScaledGrad(nodes[cost], mapped(nodes, params), scale)
	require.NoError(t, err)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	vm, solver := G.NewTapeMachine(g), G.NewVanillaSolver(G.WithLearnRate(0.002))
	require.NotEmpty(t, vm.Engines())
	skipped := 0
	for taken := 0; taken < steps; {
		require.NoError(t, vm.RunAll())
		stepped, err := scaled.Step(solver)
		require.NoError(t, err)
		if vm.Reset(); stepped {
			taken++
		} else {
			skipped++
			require.Less(t, skipped, 10)
		}
	}
	require.Positive(t, skipped)
	for i, p := range params {
		require.InDeltaSlice(t, wantParams[i].Value().Data(), p.Value().Data(), 3e-3)
	}
}
