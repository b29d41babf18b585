//go:build !oldgorgonia

package casting_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
)

// embedder looks rows up, and has the ops whose mode matters.
func embedder(t *testing.T, rows int) (indices, out *G.Node) {
	g := G.NewGraph()
	indices = G.NodeFromAny(g, tensor.New(tensor.WithBacking([]int{3, 0, 9, 3}[:rows])), G.WithName("indices"))
	h := must(G.Mul(must(G.ByIndices(wave(g, "table", 1, 10, 6), indices, 0)), wave(g, "w", 1, 6, 4)))
	h, _, _, _, err := G.BatchNorm(h, wave(g, "gain", 1, 1, 4), wave(g, "shift", 1, 1, 4), 0.5, 1e-5)
	require.NoError(t, err)
	return indices, must(G.SoftMax(must(G.Dropout(h, 0.5))))
}

func TestModelEvaluatesAndKeepsItsStatistics(t *testing.T) {
	indices, out := embedder(t, 4)
	for _, opts := range [][]G.VMOpt{nil, {G.EvalMode()}} {
		vm, err := ampgorgonia.Wrap(out.Graph(), nil, ampgorgonia.WithPrecision(tensor.Float32), ampgorgonia.WithVMOptions(opts...))
		require.NoError(t, err)
		require.NoError(t, vm.RunAll())
	}
	model, _, err := casting.ConvertModel(G.Nodes{indices}, G.Nodes{out})
	require.NoError(t, err)
	require.Equal(t, 2*(60+24)+4*(4*4), model.WeightBytes())
	got := runModel(t, model, indices.Value())
	require.InDeltaSlice(t, out.Value().Data(), got, 0.005)

	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, model.Save(path))
	indices, out = embedder(t, 2)
	model, err = casting.LoadModel(path, G.Nodes{indices}, G.Nodes{out})
	require.NoError(t, err)
	require.Equal(t, got[:8], runModel(t, model, indices.Value()))
}
