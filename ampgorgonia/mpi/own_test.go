package mpi_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// product has the cost w·x², with gradients for both.
func (r rank) product() (x, w *G.Node) {
	building.Lock()
	defer building.Unlock()
	g := G.NewGraph()
	x = G.NewVector(g, tensor.Float32, G.WithShape(2), G.WithName("x"))
	w = G.NodeFromAny(g, filled(1), G.WithName("w"))
	_, err := G.Grad(must(G.Sum(must(G.HadamardProd(w, must(G.Square(x)))))), w, x)
	require.NoError(r, err)
	return x, w
}

func filled(value float32) tensor.Tensor {
	return tensor.New(tensor.WithBacking([]float32{value, value}))
}

func (r rank) tape(g *G.ExprGraph, opts ...G.VMOpt) *ampgorgonia.Machine {
	vm := ampgorgonia.NewTapeMachine(g, append(opts, ampgorgonia.VMOpt(fp32, ampgorgonia.WithCluster(r.Cluster)))...)
	r.Cleanup(func() { require.NoError(r, vm.Close()) })
	return vm
}

func TestDataWithAGradientStaysTheRanksOwn(t *testing.T) {
	on(t, 2, func(r rank) {
		x, w := r.product()
		own := float32(1 + 2*r.Rank())
		vm := r.tape(w.Graph())
		require.NoError(r, G.Let(x, filled(own)))
		require.NoError(r, vm.RunAll())
		require.Equal(r, []float32{own, own}, x.Value().Data())
		slope, err := x.Grad()
		require.NoError(r, err)
		require.Equal(r, []float32{2 * own, 2 * own}, slope.Data())
		require.NoError(r, ampgorgonia.Step(G.NewVanillaSolver(G.WithLearnRate(1)), G.NodesToValueGrads(G.Nodes{w})))
		require.Equal(r, []float32{-4, -4}, w.Value().Data()) // 1 - (1 + 9) / 2
		require.Equal(r, []float32{own, own}, x.Value().Data())
	})
}

func TestOneRanksValidationBatchLeavesNoTrace(t *testing.T) {
	on(t, 2, func(r rank) {
		x, w := r.product()
		vm, solver := r.tape(w.Graph()), G.NewVanillaSolver(G.WithLearnRate(1))
		runOn := func(value float32) {
			require.NoError(r, G.Let(x, filled(value)))
			vm.Reset()
			require.NoError(r, vm.RunAll())
		}
		for step := range 3 {
			if r.Rank() == 0 && step > 0 {
				runOn(100)
			}
			runOn(float32(1 + 2*r.Rank()))
			require.NoError(r, ampgorgonia.Step(solver, G.NodesToValueGrads(G.Nodes{w})))
		}
		require.Equal(r, []float32{-14, -14}, w.Value().Data())
	})
}

func TestTheSolversOwnStepAfterOursIsAnError(t *testing.T) {
	on(t, 2, func(r rank) {
		n, solver := r.net(spec{}), G.NewAdamSolver()
		n.vm = r.tape(n.g, G.BindDualValues(n.params...))
		n.run(1)
		require.NoError(r, ampgorgonia.Step(solver, G.NodesToValueGrads(n.params)))
		n.run(1)
		require.NoError(r, solver.Step(G.NodesToValueGrads(n.params)))
		require.ErrorContains(r, n.tryRun(), "own Step was called without the moments")
	})
}

func TestSteppingAWeightThatWasLeftOutOfTheDualsIsAnError(t *testing.T) {
	on(t, 2, func(r rank) {
		n := r.net(spec{})
		n.vm = r.tape(n.g, G.BindDualValues(n.params[0]))
		n.run(1)
		require.NoError(r, adam().Step(G.NodesToValueGrads(n.params)))
		require.ErrorContains(r, n.tryRun(), "but a solver has stepped it")
	})
}

func TestLoadingLeavesEachRanksData(t *testing.T) {
	folder := commonFolder(t)
	onRanks(t, "", 2, folder, func(r rank) {
		x, w := r.product()
		own, path := float32(1+2*r.Rank()), filepath.Join(folder, "checkpoint")
		vm := r.tape(w.Graph())
		require.NoError(r, G.Let(x, filled(own)))
		require.NoError(r, vm.RunAll())
		require.NoError(r, ampgorgonia.Step(adam(), G.NodesToValueGrads(G.Nodes{w})))
		require.NoError(r, vm.SaveCheckpoint(path))
		require.NoError(r, vm.LoadCheckpoint(path))
		require.Equal(r, []float32{own, own}, x.Value().Data())
	})
}
