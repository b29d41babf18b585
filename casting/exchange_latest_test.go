//go:build !oldgorgonia

package casting_test

import (
	"fmt"
	"maps"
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
	"github.com/ampgorgonia/amp/internal/exchange"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/store"
)

func (m *twin) fineTune(t *testing.T, input G.Value) {
	require.NoError(t, G.Let(m.x, input))
	_, err := G.Grad(must(G.Mean(must(G.Square(m.out)))), m.weights...)
	require.NoError(t, err)
	vm, solver := ampgorgonia.NewTapeMachine(m.g, G.BindDualValues(m.weights...)), G.NewAdamSolver(G.WithLearnRate(0.01))
	for range 5 {
		require.NoError(t, vm.RunAll())
		require.NoError(t, ampgorgonia.Step(solver, G.NodesToValueGrads(m.weights)))
		vm.Reset()
	}
	require.NoError(t, vm.Close())
}

func (m *twin) inFP32(t *testing.T) *casting.Model {
	return converted(t, G.Nodes{m.x}, G.Nodes{m.out}, casting.WithPrecision(G.Float32))
}

func layoutOf(t *testing.T, path string) map[string]string {
	source, err := formats.Open(path)
	require.NoError(t, err)
	defer source.Close()
	layout := map[string]string{}
	for _, x := range source.Tensors {
		layout[x.Name] = fmt.Sprint(x.Dtype, x.Shape)
	}
	return layout
}

func TestFineTunedModelsAreExportedToPyTorch(t *testing.T) {
	for _, name := range []string{"resnet", "llama"} {
		input, before := recorded(t, name)
		want := layoutOf(t, filepath.Join("testdata", name, "model.pt"))
		for _, file := range []string{"model.pt", "shards", "model.safetensors"} {
			m, path := twins[name](3).load(t, name, file), exchange.Path(t, name+".safetensors")
			m.fineTune(t, input)
			require.NoError(t, ampgorgonia.SaveWeightsWith(path, m.weights, G.Float32, ampgorgonia.Transpose(m.turned...)))
			require.Equal(t, want, layoutOf(t, path))
			outputs := must(m.inFP32(t).Run(input))
			require.NotEqual(t, before, outputs[0].Data())
			exchange.SaveValues(t, exchange.Path(t, name+".values"), map[string][]G.Value{"input": {input}, "output": outputs})

			// This graph has never met PyTorch's file.
			other, plain := twins[name](3), filepath.Join(t.TempDir(), "plain")
			require.NoError(t, ampgorgonia.SaveWeights(plain, m.weights, G.Float32))
			require.NoError(t, ampgorgonia.LoadWeights(plain, other.weights))
			opts := []ampgorgonia.LoadOption{ampgorgonia.Transpose(other.turned...)}
			if name == "llama" {
				opts = append(opts, ampgorgonia.Tie(other.weights[0], "lm_head.weight"))
			}
			require.NoError(t, ampgorgonia.SaveWeightsWith(plain, other.weights, G.Float32, opts...))
			require.Equal(t, must(os.ReadFile(path)), must(os.ReadFile(plain)))
		}
	}
}

func TestModelsOfPyTorchAreExportedToONNX(t *testing.T) {
	for _, name := range []string{"resnet", "llama"} {
		input, _ := recorded(t, name)
		for rows := 1; rows <= 2; rows++ {
			m, shape := twins[name](rows).load(t, name, "model.pt"), input.Shape().Clone()
			shape[0] = rows
			part := must(input.Slice(G.S(0, rows))).Materialize().Clone().(*tensor.Dense)
			require.NoError(t, part.Reshape(shape...))
			require.NoError(t, G.Let(m.x, part))
			exchange.RequireBatch(t, fmt.Sprint(name, "-at-", rows), G.Nodes{m.x}, G.Nodes{m.out})
		}
		// Format version 2 has no layers.
		old := must(casting.Open(filepath.Join("testdata", name+"-v2.safetensors")))
		outputs := must(old.Run(input))
		require.NoError(t, old.ExportONNX(exchange.Path(t, "old-"+name+".bf16.onnx")))
		exchange.SaveValues(t, exchange.Path(t, "old-"+name+".bf16.values"), map[string][]G.Value{"input": {input}, "output": outputs, "fp32": outputs})
	}
}

func TestEveryLayerIsExportedWhole(t *testing.T) {
	for _, rows := range []int{1, 4} {
		x := wave(G.NewGraph(), "x", 1, rows, 3, 9, 8)
		perChannel := func(name string) *G.Node { return fixed(x.Graph(), name, 1, 6, 1, 1) }
		h := must(G.Conv2d(x, fixed(x.Graph(), "filter", 6, 3, 3, 2), tensor.Shape{3, 2}, []int{2, 1}, []int{1, 1}, []int{2, 1}))
		h, _, _, _, err := G.BatchNorm(h, perChannel("scale"), perChannel("bias"), 0.5, 0.01)
		require.NoError(t, err)
		require.NoError(t, ampgorgonia.NewTapeMachine(x.Graph()).RunAll())
		h = must(G.MaxPool2D(must(G.Rectify(h)), tensor.Shape{3, 3}, []int{1, 1}, []int{2, 2}))
		h = must(G.AveragePool2D(must(G.GroupNorm(h, perChannel("gain"), perChannel("shift"), 2, 6, 0.01)), tensor.Shape{2, 2}, []int{1, 1}, []int{1, 1}))
		out := must(G.LogSoftMax(reshape(must(G.GlobalAveragePool2D(h)), rows, 6)))
		exchange.RequireBatch(t, fmt.Sprint("layers-at-", rows), G.Nodes{x}, G.Nodes{out, h})
	}
}

func TestRowsAreExportedWhereverTheyLie(t *testing.T) {
	for i, layer := range slices.Sorted(maps.Keys(rowWise)) {
		for _, rows := range []int{1, 4} {
			x, out := stacked([]string{"dense on tokens", layer, "dense"}, rows)
			exchange.RequireBatch(t, fmt.Sprint("rows", i, "-at-", rows), G.Nodes{x}, G.Nodes{out})
		}
	}
}

func TestAConvertedModelGivesItsStatisticsToAGraph(t *testing.T) {
	input, want := recorded(t, "resnet")
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, resnetTwin(2).load(t, "resnet", "model.pt").inFP32(t).Save(path))
	upgraded := path + "-upgraded"
	require.NoError(t, must(casting.Open("testdata/resnet-v2.safetensors")).Save(upgraded))
	require.Contains(t, layoutOf(t, upgraded), "amp/running/mean/layers.1.downsample.1.weight")
	var fromFP8 [][]float32
	for _, from := range []string{path, upgraded, "testdata/resnet-v2.safetensors"} {
		m := resnetTwin(3)
		report, err := ampgorgonia.LoadWeightsWith(from, m.weights)
		require.NoError(t, err)
		require.Empty(t, report.MissingStatistics)
		if got := runModel(t, m.inFP32(t), input); from == path {
			require.InDeltaSlice(t, want, got, 2e-5)
		} else {
			fromFP8 = append(fromFP8, got)
		}
		_, err = casting.LoadModel(from, G.Nodes{m.x}, G.Nodes{m.out})
		require.NoError(t, err)
	}
	require.Equal(t, fromFP8[0], fromFP8[1])
	require.InDeltaSlice(t, runModel(t, must(casting.Open(upgraded)), input), fromFP8[0], 4*0x1p-8*float64(slices.Max(want)))
}

// rewritten returns a copy of a file, as another program would save it again.
func rewritten(t *testing.T, path string, keep func(name string) bool) string {
	file, copied := must(store.Load(path)), filepath.Join(t.TempDir(), "copy")
	file.Metadata, file.Tensors = nil, slices.DeleteFunc(file.Tensors, func(x store.Tensor) bool { return !keep(x.Name) })
	require.NoError(t, file.Save(copied))
	return copied
}

func TestWeightsWithoutTheirStatisticsAreNotEvaluated(t *testing.T) {
	input, _ := recorded(t, "resnet")
	bare := rewritten(t, "testdata/resnet/model.safetensors", func(name string) bool { return filepath.Ext(name) == ".weight" || filepath.Ext(name) == ".bias" })
	m := resnetTwin(3)
	_, err := ampgorgonia.LoadWeightsWith(bare, m.weights, ampgorgonia.Transpose(m.turned...))
	require.NoError(t, err)
	require.NoError(t, G.Let(m.x, input))
	saved, other := filepath.Join(t.TempDir(), "saved"), resnetTwin(3)
	require.NoError(t, ampgorgonia.SaveWeights(saved, m.weights, dtypes.BFloat16))
	require.NoError(t, ampgorgonia.LoadWeights(saved, other.weights))
	for _, m := range []*twin{m, other} {
		_, _, err = casting.ConvertModel(G.Nodes{m.x}, G.Nodes{m.out})
		require.ErrorContains(t, err, "without its statistics")
	}
	require.ErrorContains(t, ampgorgonia.NewTapeMachine(m.g, G.EvalMode()).RunAll(), "without its statistics")
	require.NoError(t, ampgorgonia.SaveWeightsWith(saved, m.weights, G.Float32, ampgorgonia.Transpose(m.turned...)))
	require.Equal(t, layoutOf(t, bare), layoutOf(t, saved))

	m.fineTune(t, input)
	m.inFP32(t)
	_, err = ampgorgonia.LoadWeightsWith(bare, m.weights, ampgorgonia.Transpose(m.turned...))
	require.ErrorContains(t, err, "belong to other weights")
	_, err = ampgorgonia.LoadWeightsWith(bare, m.weights, ampgorgonia.Transpose(m.turned...), ampgorgonia.AllowMissing())
	require.NoError(t, err)
	half := rewritten(t, "testdata/resnet/model.safetensors", func(name string) bool { return name != "bn1.running_var" })
	_, err = ampgorgonia.LoadWeightsWith(half, m.weights, ampgorgonia.Transpose(m.turned...), ampgorgonia.AllowMissing(), ampgorgonia.IgnoreSurplus())
	require.ErrorContains(t, err, "only one of")
}

func TestScalesOutlastTheMetadata(t *testing.T) {
	weights := func(path string) (all []any) {
		m := llamaTwin(2, true)
		_, err := ampgorgonia.LoadWeightsWith(path, m.weights, ampgorgonia.IgnoreSurplus())
		require.NoError(t, err)
		for _, w := range m.weights {
			all = append(all, w.Value().Data())
		}
		return all
	}
	const path = "testdata/llama-v2.safetensors"
	require.Less(t, slices.Max(weights(path)[0].([]float32)), float32(10))
	require.Equal(t, weights(path), weights(rewritten(t, path, func(string) bool { return true })))
}

func TestAGroupNormFarFromZeroIsExported(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 2, 4, 4, 4)
	for i := range x.Shape().TotalSize() {
		x.Value().Data().([]float32)[i] = float32(8192 + i*i%7) // whose sums are exact
	}
	out := must(G.GroupNorm(x, fixed(x.Graph(), "gain", 1, 4, 1, 1), fixed(x.Graph(), "shift", 1, 4, 1, 1), 2, 4, 1e-5))
	exchange.RequireBatch(t, "far", G.Nodes{x}, G.Nodes{out})
}

func TestWhatPyTorchWouldMisreadIsNotSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saved")
	for _, file := range []string{"model.pt", "model.safetensors"} {
		m := llamaTwin(2, false).load(t, "llama", file)
		save := func(opts ...ampgorgonia.LoadOption) error {
			return ampgorgonia.SaveWeightsWith(path, m.weights, G.Float32, append(opts, ampgorgonia.Transpose(m.turned...))...)
		}
		require.NoError(t, save())
		m.weights[0].Value().Data().([]float32)[0]++
		require.ErrorContains(t, save(), "but they differ")
		require.NoError(t, save(ampgorgonia.Tie(m.weights[0]), ampgorgonia.Tie(m.turned[len(m.turned)-1])))
	}
	trained, other := resnetTwin(2).load(t, "resnet", "model.pt"), resnetTwin(2)
	for i, w := range other.weights {
		require.NoError(t, G.Let(w, trained.weights[i].Value()))
	}
	require.ErrorContains(t, ampgorgonia.SaveWeightsWith(path, other.weights, G.Float32, ampgorgonia.Transpose(other.turned...)), "no statistics yet")
}
