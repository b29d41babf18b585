package ampgorgonia_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

// ascending is a weight that holds first, first+1 and so on.
func ascending(g *G.ExprGraph, name string, first int, shape ...int) *G.Node {
	data := tensor.Range(G.Float32, first, first+tensor.Shape(shape).TotalSize())
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), G.WithName(name))
}

func savedWeights(t *testing.T, weights ...*G.Node) string {
	path := filepath.Join(t.TempDir(), "weights")
	require.NoError(t, ampgorgonia.SaveWeights(path, weights, G.Float32))
	return path
}

func TestOptionsForAFileThatDoesNotFit(t *testing.T) {
	g := G.NewGraph()
	path := savedWeights(t, ascending(g, "net.w", 1, 2, 3), ascending(g, "net.copy", 1, 2, 3), ascending(g, "w", 2, 2, 3), ascending(g, "net.b", 7, 2))
	g = G.NewGraph()
	w, b, head := ascending(g, "w", 50, 3, 2), ascending(g, "b", 50, 1, 2), ascending(g, "head", 50, 2)
	opts := []ampgorgonia.LoadOption{
		ampgorgonia.Rename(func(node string) string { return "net." + node }), ampgorgonia.Transpose(w), ampgorgonia.AllowMissing(), ampgorgonia.IgnoreSurplus(),
	}
	for i, want := range []string{"", `"w" is misshapen`, `"head" is missing`, `"w" is surplus`} {
		if i > 0 {
			_, err := ampgorgonia.LoadWeightsWith(path, G.Nodes{b, w, head}, slices.Delete(slices.Clone(opts), i, i+1)...)
			require.ErrorContains(t, err, want)
			require.Equal(t, []float32{50, 51}, b.Value().Data())
		}
	}
	report, err := ampgorgonia.LoadWeightsWith(path, G.Nodes{b, w, head}, opts...)
	require.NoError(t, err)
	require.Equal(t, &ampgorgonia.LoadReport{
		Loaded: map[string]string{"w": "net.w", "b": "net.b"}, Missing: []string{"head"}, Surplus: []string{"w"}, Tied: []string{"net.copy"},
	}, report)
	require.Equal(t, []float32{1, 4, 2, 5, 3, 6}, w.Value().Data())
	require.Equal(t, []float32{50, 51}, head.Value().Data())

	_, err = ampgorgonia.LoadWeightsWith(path, G.Nodes{head}, opts[2:]...)
	require.ErrorContains(t, err, "none of the weights")
	_, err = ampgorgonia.LoadWeightsWith(path, G.Nodes{head}, ampgorgonia.Transpose(head))
	require.ErrorContains(t, err, "no matrix")
}

func TestNodesThatShareATensorNeedItOnce(t *testing.T) {
	g := G.NewGraph()
	embedding := ascending(g, "embedding", 50, 2, 2)
	head := G.NodeFromAny(g, embedding.Value(), G.WithName("head"))
	require.NoError(t, ampgorgonia.LoadWeights(savedWeights(t, ascending(G.NewGraph(), "embedding", 1, 2, 2)), G.Nodes{head, embedding}))
	require.Equal(t, []float32{1, 2, 3, 4}, head.Value().Data())
}

func TestPiecesLandInTheirPlaces(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		rows, cols := rapid.SampledFrom([]int{1, 2, 3, 700}).Draw(r, "rows"), rapid.SampledFrom([]int{1, 2, 401}).Draw(r, "cols")
		path := savedWeights(t, ascending(G.NewGraph(), "w", 0, rows, cols))
		w := G.NewMatrix(G.NewGraph(), G.Float64, G.WithShape(cols, rows), G.WithName("w"))
		_, err := ampgorgonia.LoadWeightsWith(path, G.Nodes{w}, ampgorgonia.Transpose(w))
		require.NoError(r, err)
		for i, x := range w.Value().(*tensor.Dense).Float64s() {
			if x != float64(i%rows*cols+i/rows) {
				r.Fatalf("element %d is %v", i, x)
			}
		}
	})
}

func TestLoadingStreamsAndALateFaultChangesNothing(t *testing.T) {
	const size = 1 << 23
	g := G.NewGraph()
	first, last := ascending(g, "first", 0, size), ascending(g, "last", 70000, 2)
	path := savedWeights(t, first, last)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{first, last}))
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size*4/10))

	clear(first.Value().Data().([]float32))
	for _, dt := range []tensor.Dtype{dtypes.Float16, dtypes.Float8E4M3} {
		narrow := G.NewVector(G.NewGraph(), dt, G.WithShape(2), G.WithName("last"))
		require.ErrorContains(t, ampgorgonia.LoadWeights(path, G.Nodes{first, narrow}), "would become Inf")
		require.Zero(t, slices.Max(first.Value().Data().([]float32)))
		require.Nil(t, narrow.Value())
	}
}

func TestWeightsThatABatchNormMadeLoadIntoAnotherGraph(t *testing.T) {
	build := func(extraInputs int) (weights G.Nodes) {
		g := G.NewGraph()
		for i := range extraInputs {
			ascending(g, fmt.Sprint("label", i), 0, 2)
		}
		h := ascending(g, "x", 0, 2, 2, 2, 2)
		for range 4 {
			normed, scale, bias, _, err := G.BatchNorm(G.Must(G.Tanh(h)), nil, nil, 0.1, 1e-5)
			require.NoError(t, err)
			h, weights = normed, append(weights, scale, bias)
		}
		return weights
	}
	want := build(0)
	path := savedWeights(t, want...)
	// Some of these give one norm the name that another has in the file.
	for extra := range 20 {
		got := build(extra)
		report, err := ampgorgonia.LoadWeightsWith(path, got)
		require.NoError(t, err)
		require.Empty(t, report.MissingStatistics)
		for i := range want {
			require.Equal(t, want[i].Value().Data(), got[i].Value().Data())
		}
	}
}

func ExampleLoadWeightsWith() {
	folder, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(folder) }()
	path := filepath.Join(folder, "model.safetensors")
	theirs := G.NewMatrix(G.NewGraph(), G.Float32, G.WithShape(10, 784), G.WithName("module.fc.weight"), G.WithInit(G.Ones()))
	_ = ampgorgonia.SaveWeights(path, G.Nodes{theirs}, dtypes.BFloat16)

	g := G.NewGraph()
	w := G.NewMatrix(g, G.Float32, G.WithShape(784, 10), G.WithName("fc.weight"))
	b := G.NewMatrix(g, G.Float32, G.WithShape(1, 10), G.WithName("fc.bias"), G.WithInit(G.Zeroes()))
	report, _ := ampgorgonia.LoadWeightsWith(path, G.Nodes{w, b},
		ampgorgonia.Rename(func(node string) string { return "module." + node }), ampgorgonia.Transpose(w), ampgorgonia.AllowMissing())
	fmt.Print(report)
	// Output:
	// loaded: 1 weights
	// missing: ["fc.bias"]
}
