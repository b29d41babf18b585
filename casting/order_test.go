package casting_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// eighths returns a node of numbers that every format holds.
func eighths(g *G.ExprGraph, name string, shape ...int) *G.Node {
	rng, data := seeded.Rand(uint64(len(name))), make([]float32, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(rng.IntN(5)-2) / 8
	}
	return G.NewTensor(g, G.Float32, len(shape), G.WithShape(shape...), G.WithName(name), G.WithValue(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))))
}

// readers has an output for each way in which a weight is read. Their sums are exact.
func readers(rows int) (inputs, outputs, weights G.Nodes) {
	g := G.NewGraph()
	x, images := eighths(g, "x", rows, 96), eighths(g, "images", rows, 32, 12, 12)
	weight := func(name string, shape ...int) *G.Node {
		weights = append(weights, eighths(g, name, shape...))
		return weights[len(weights)-1]
	}
	conv := func(filter *G.Node, stride int) *G.Node {
		return must(G.Conv2d(images, filter, tensor.Shape{3, 3}, []int{1, 1}, []int{stride, stride}, []int{1, 1}))
	}
	tied, cut := weight("tied", 96, 96), weight("sliced", 96, 128)
	return G.Nodes{x, images}, G.Nodes{
		must(G.Mul(x, weight("plain", 96, 112))), must(G.Mul(x, must(G.Transpose(weight("transposed", 80, 96))))), must(G.Mul(x, weight("odd", 96, 77))),
		must(G.Add(must(G.Mul(x, tied)), must(G.Mul(x, must(G.Transpose(tied)))))), must(G.Mul(x, must(G.Slice(cut, nil, G.S(64, 128))))),
		conv(weight("filter", 48, 32, 3, 3), 1), conv(weight("filter of a stride", 32, 32, 3, 3), 2),
	}, weights
}

func TestWeightsAreHeldInTheOrderOfTheirProducts(t *testing.T) {
	for _, set := range []string{"amx", "avx512bf16", "avx512", "avx2"} {
		t.Setenv("AMP_KERNELS", set)
		if _, err := cpu.Backend(); err != nil {
			continue
		}
		for _, dt := range []tensor.Dtype{G.Float32, dtypes.BFloat16, dtypes.Float16} {
			inputs, outputs, _ := readers(2)
			model := converted(t, inputs, outputs, casting.WithPrecision(dt))
			require.ElementsMatch(t, []string{"plain", "transposed", "filter", "filter of a stride"}, casting.Reordered(model))
			for _, m := range []*casting.Model{model, reopened(t, model)} {
				for _, rows := range []int{1, 2, 5, 37} {
					inputs, outputs, _ := readers(rows)
					require.NoError(t, G.NewTapeMachine(inputs[0].Graph()).RunAll())
					for i, got := range must(m.Run(inputs[0].Value(), inputs[1].Value())) {
						want := outputs[i].Value().(*tensor.Dense).Materialize().Data().([]float32)
						isNear := func(x, y float32) bool { return max(x-y, y-x) < 1e-4 }
						require.True(t, slices.EqualFunc(want, got.Data().([]float32), isNear), "%s, %v, %d rows, output %d", set, dt, rows, i)
					}
				}
			}
		}
	}
}

func TestFilesDoNotShowTheOrderOfTheWeights(t *testing.T) {
	written := func() (files [][]byte) {
		inputs, outputs, weights := readers(2)
		before := weights[2].Value().(*tensor.Dense).Clone()
		model, path := converted(t, inputs, outputs, casting.WithPrecision(G.Float32)), filepath.Join(t.TempDir(), "model")
		require.Equal(t, before.(*tensor.Dense).Data(), weights[2].Value().Data())
		require.NoError(t, reopened(t, model).ExportONNX(path))
		files = append(files, must(os.ReadFile(path)))
		require.NoError(t, model.Save(path))
		require.NoError(t, must(casting.LoadModel(path, inputs, outputs)).Save(path))
		weights[2].Value().(*tensor.Dense).Zero()
		require.NoError(t, ampgorgonia.LoadWeights(path, weights))
		require.Equal(t, before.(*tensor.Dense).Data(), weights[2].Value().Data())
		return append(files, must(os.ReadFile(path)))
	}
	files := written()
	t.Setenv("AMP_KERNELS", "portable")
	require.True(t, slices.EqualFunc(files, written(), slices.Equal))
}
