package casting_test

import (
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	_ "github.com/ampgorgonia/amp/internal/seeded"
)

// roundedByChannel is the reference: each of the channels, which lie a stride apart, scaled to the format's range.
func roundedByChannel(values []float32, channels, stride int, dt tensor.Dtype) []float32 {
	limits, _ := dtypes.LimitsOf(dt)
	largest, rounded := make([]float32, channels), make([]float32, len(values))
	for i, x := range values {
		largest[i/stride%channels] = max(largest[i/stride%channels], x, -x)
	}
	for i, x := range values {
		scale := max(largest[i/stride%channels]/float32(limits.Max), 0x1p-126)
		if rounded[i] = dtypes.NewE4M3(float64(x/scale)).Float32() * scale; dt == dtypes.Float8E5M2 {
			rounded[i] = dtypes.NewE5M2(float64(x/scale)).Float32() * scale
		}
	}
	return rounded
}

func TestFP8WeightsHaveAScaleForEachOutputChannel(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		size := func(name string, most int) int { return rapid.IntRange(2, most).Draw(r, name) }
		rows, in, out := size("rows", 12)-1, size("in", 150), size("out", 150)
		dt := rapid.SampledFrom([]tensor.Dtype{dtypes.Float8E4M3, dtypes.Float8E5M2}).Draw(r, "dtype")
		g := G.NewGraph()
		x, w, stride := wave(g, "x", 1, rows, in), wave(g, "w", 1, out, in), in
		var y *G.Node
		outStride := 1
		switch rapid.IntRange(0, 3).Draw(r, "layer") {
		case 0:
			w, stride = wave(g, "w2", 1, in, out), 1
			y = must(G.Mul(x, w))
		case 1:
			y = must(G.Mul(x, must(G.Transpose(w))))
		case 2:
			y, outStride = must(G.Mul(w, must(G.Transpose(x)))), rows
		default:
			x, w, stride = wave(g, "x2", 1, rows, in/8+1, 4, 4), wave(g, "w2", 1, out, in/8+1, 3, 3), (in/8+1)*9
			outStride = 16
			y = must(G.Conv2d(x, w, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		}
		weights := w.Value().Data().([]float32)
		// No one scale could serve all these channels.
		growth := func(channel int) float64 { return math.Pow(100, float64(channel%out%5)) }
		for i := range weights {
			weights[i] *= float32(growth(i / stride))
		}
		precision := rapid.SampledFrom([]tensor.Dtype{G.Float32, dtypes.BFloat16, dtypes.Float16}).Draw(r, "precision")
		model := converted(r, G.Nodes{x}, G.Nodes{y}, casting.WithWeights(dt), casting.WithPrecision(precision))
		require.Equal(r, len(weights)+4*out, model.WeightBytes())

		copy(weights, roundedByChannel(weights, out, stride, dt))
		input, _ := dtypes.Convert(x.Value().(tensor.Tensor), precision)
		input, _ = dtypes.Convert(input, G.Float32)
		want, got := runModel(t, converted(r, G.Nodes{x}, G.Nodes{y}, casting.WithPrecision(G.Float32)), input), runModel(t, model, input)
		for i := range want {
			require.InDelta(r, want[i], got[i], 1e-4*growth(i/outStride))
		}
	})
}

func TestSamplesKeepOutOfFP8WhatNeedsIt(t *testing.T) {
	g := G.NewGraph()
	x, exact, fine := wave(g, "x", 1, 5, 8), G.NewMatrix(g, G.Float32, G.WithShape(8, 8), G.WithName("exact"), G.WithInit(G.Ones())), wave(g, "fine", 1, 8, 8)
	out := must(G.Add(must(G.Mul(x, exact)), must(G.Mul(x, fine))))
	model, report, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, casting.WithPrecision(dtypes.Float16),
		casting.WithWeights(dtypes.Float8E4M3), casting.WithSamples(0.002, []G.Value{x.Value()}))
	require.NoError(t, err)
	require.Empty(t, report.Kept)
	require.Contains(t, report.String(), "weights kept out of FP8: 1\n  fine: the error would be")
	require.Equal(t, 64+4*8+2*64, model.WeightBytes())

	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, model.Save(path))
	loaded, err := casting.LoadModel(path, G.Nodes{x}, G.Nodes{out})
	require.NoError(t, err)
	require.Equal(t, runModel(t, model, x.Value()), runModel(t, loaded, x.Value()))
	require.Equal(t, model.WeightBytes(), loaded.WeightBytes())
	require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{exact, fine}))
	require.InDeltaSlice(t, tensor.Ones(G.Float32, 64).Data(), exact.Value().Data(), 1e-6, "the file holds 448, and a scale")

	fine.Value().Data().([]float32)[3] = float32(math.Inf(1))
	unbound := G.NewMatrix(g, G.Float32, G.WithShape(x.Shape()...), G.WithName("unbound"))
	_, _, err = casting.ConvertModel(G.Nodes{unbound}, G.Nodes{must(G.Mul(unbound, fine))}, casting.WithWeights(dtypes.Float8E4M3))
	require.ErrorContains(t, err, `weight "fine": it holds Inf or NaN`)
	_, _, err = casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, casting.WithWeights(dtypes.BFloat16))
	require.ErrorContains(t, err, "WithWeights takes")
}

func TestAGraphCanWidenFP8(t *testing.T) {
	narrow, err := dtypes.Convert(tensor.New(tensor.WithBacking([]float32{1.5, -448})), dtypes.Float8E4M3)
	require.NoError(t, err)
	x := G.NodeFromAny(G.NewGraph(), narrow, G.WithName("x"))
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		wide := must(casting.Cast(x, dt))
		vm, err := ampgorgonia.Wrap(x.Graph(), nil, ampgorgonia.WithPrecision(dt))
		require.NoError(t, err)
		for _, vm := range []G.VM{vm, G.NewTapeMachine(x.Graph())} {
			require.NoError(t, vm.RunAll())
			require.Equal(t, "[1.5 -448]", fmt.Sprint(wide.Value().Data()))
		}
	}
}

func TestFewRowsThroughALargeMatrix(t *testing.T) {
	const depth, width = 1300, 4200
	g := G.NewGraph()
	x, w := wave(g, "x", 1, 3, depth), wave(g, "w", 1, depth, width)
	y, input, weights := must(G.Mul(x, w)), x.Value().Data().([]float32), w.Value().Data().([]float32)
	// These numbers are exact in every format, and so are their sums.
	for _, values := range [][]float32{input, weights} {
		for i, v := range values {
			values[i] = float32(math.Round(float64(7 * v)))
		}
	}
	want := make([]float32, 3*width)
	for i := range want {
		for k := range depth {
			want[i] += input[i/width*depth+k] * weights[k*width+i%width]
		}
	}
	for _, opt := range []casting.Option{casting.WithPrecision(G.Float32), casting.WithPrecision(dtypes.BFloat16), casting.WithWeights(dtypes.Float8E4M3)} {
		require.Equal(t, want, runModel(t, converted(t, G.Nodes{x}, G.Nodes{y}, opt), x.Value()))
	}
}

func TestAFloat64GraphIsServedWithFP8Weights(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float64, G.WithShape(3, 2), G.WithName("x"))
	w := G.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{7, 14, 1, -4})), G.WithName("w"))
	model := reopened(t, converted(t, G.Nodes{x}, G.Nodes{must(G.Mul(x, w))}, casting.WithWeights(dtypes.Float8E5M2)))
	outputs, err := model.Run(tensor.Ones(G.Float64, 2, 2))
	require.NoError(t, err)
	require.Equal(t, []float64{8, 10, 8, 10}, outputs[0].Data())
}
