package casting_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
)

// Half precision is within 1% of all these prices. Only in the close sample is that more than they vary.
func TestEverySampleIsJudgedByHowItsOutputsVary(t *testing.T) {
	sample := func(step float64) []G.Value {
		return []G.Value{tensor.New(tensor.WithShape(4, 2), tensor.WithBacking([]float64{1, step, 1, 2 * step, 1, 3 * step, 1, 5 * step}))}
	}
	for place := range 3 {
		g := G.NewGraph()
		x := G.NewMatrix(g, G.Float64, G.WithShape(4, 2), G.WithName("x"))
		prices := must(G.Mul(x, wide(g, "w", []float64{450_000, 50}, 2, 1)))
		samples := slices.Insert([][]G.Value{sample(4096), sample(8192)}, place, sample(1))
		model := converted(t, G.Nodes{x}, G.Nodes{prices}, casting.WithSamples(0.01, samples...))
		require.Equal(t, []float64{450_050, 450_100, 450_150, 450_250}, run64(t, model, sample(1)...), "as sample %d", place)
	}
}

func TestSamplesOfOneRowShowTogetherHowAnOutputVaries(t *testing.T) {
	var samples [][]G.Value
	for year := range 8 {
		samples = append(samples, []G.Value{tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float64{2017 + float64(year), 1}))})
	}
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float64, G.WithShape(1, 2), G.WithName("x"))
	y := must(G.Mul(x, wide(g, "w", []float64{1, -1, 0, 0}, 2, 2)))
	model := converted(t, G.Nodes{x}, G.Nodes{y}, casting.WithSamples(0.01, samples...))
	require.Equal(t, []float64{2019, -2019}, run64(t, model, samples[2]...))
}
