package mpi_test

import (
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
