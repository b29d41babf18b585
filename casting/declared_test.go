package casting_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

func wide(g *G.ExprGraph, name string, data []float64, shape ...int) *G.Node {
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), G.WithName(name))
}

func run64(t *testing.T, m *casting.Model, inputs ...G.Value) []float64 {
	outputs, err := m.Run(inputs...)
	require.NoError(t, err)
	return outputs[0].Data().([]float64)
}

func TestWorkOutsideTheProductsStaysInFloat64(t *testing.T) {
	x := G.NewVector(G.NewGraph(), G.Float64, G.WithShape(2), G.WithName("x"))
	powers := must(G.Exp(x))
	model := reopened(t, converted(t, G.Nodes{x}, G.Nodes{must(G.Div(powers, must(G.Sum(powers))))}))
	require.InDeltaSlice(t, []float64{1 / (1 + math.Exp(-1)), 1 / (1 + math.E)}, run64(t, model, tensor.New(tensor.WithBacking([]float64{100, 99}))), 1e-15)

	g := G.NewGraph()
	late := wide(g, "late", []float64{1700000010, 1700000020}, 2)
	difference := must(G.Sub(late, wide(g, "early", []float64{1700000000, 1700000001}, 2)))
	model, report, err := casting.ConvertModel(G.Nodes{late}, G.Nodes{difference}, casting.WithSamples(0.001, []G.Value{late.Value()}))
	require.NoError(t, err)
	require.Zero(t, report.Error)
	require.Equal(t, []float64{10, 19}, run64(t, reopened(t, model), late.Value()))
}

// timed has a first layer whose weights cancel the offset of its features, and a second that is harmless.
func timed(rows int, offset float64) (x, first, out *G.Node) {
	g, rng := G.NewGraph(), rand.New(rand.NewPCG(1, 2))
	random := func(n int, mean float64) []float64 {
		all := make([]float64, n)
		for i := range all {
			all[i] = mean + rng.NormFloat64()
		}
		return all
	}
	weights, second := random(16*8, 0), random(8*8, 0)
	for i := range 64 {
		weights[64+i] = -weights[i]
	}
	x = wide(g, "x", random(rows*16, offset), rows, 16)
	first = must(G.Mul(x, wide(g, "w1", weights, 16, 8)))
	return x, first, must(G.Mul(must(G.Rectify(first)), wide(g, "w2", second, 8, 8)))
}

func TestAConversionIsCheckedOnWhatTheInputsHold(t *testing.T) {
	for _, offset := range []float64{0, 2000, 1.7e9} {
		x, first, out := timed(32, offset)
		var want G.Value
		G.Read(out, &want)
		require.NoError(t, G.NewTapeMachine(x.Graph()).RunAll())
		// A share of the largest magnitude is a bound on the samples, but excuses nothing else.
		for _, opts := range [][]casting.Option{nil, {casting.WithSamples(0.1, []G.Value{x.Value()})}, {casting.WithWeights(dtypes.Float8E4M3)}} {
			model, report, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{out}, opts...)
			require.NoError(t, err)
			got := run64(t, model, x.Value())
			require.InDeltaSlice(t, want.Data(), got, 3)
			require.Equal(t, offset == 2000, len(report.Kept) == 1 && report.Kept[0].Node == first, report)
			require.Equal(t, offset == 1.7e9, len(report.Float64) == 1 && report.Float64[0] == first, report)

			path := filepath.Join(t.TempDir(), "model")
			require.NoError(t, model.Save(path))
			opened, err := casting.Open(path)
			require.NoError(t, err)
			require.Equal(t, got, run64(t, opened, x.Value()))
			few, _, fewOut := timed(5, offset)
			loaded, err := casting.LoadModel(path, G.Nodes{few}, G.Nodes{fewOut})
			require.NoError(t, err)
			require.InDeltaSlice(t, got[:40], run64(t, loaded, few.Value()), 1e-4)
			require.InDeltaSlice(t, got[:40], run64(t, opened, few.Value()), 1e-4)
		}
	}
}

func TestSamplesAreJudgedByHowTheOutputsVaryToo(t *testing.T) {
	g := G.NewGraph()
	x := wide(g, "x", []float64{1, 1, 1, 2, 1, 3, 1, 5}, 4, 2)
	prices := must(G.Mul(x, wide(g, "w", []float64{450_000, 50}, 2, 1)))
	model := converted(t, G.Nodes{x}, G.Nodes{prices}, casting.WithSamples(0.01, []G.Value{x.Value()}))
	require.Equal(t, []float64{450_050, 450_100, 450_150, 450_250}, run64(t, model, x.Value()))
}
