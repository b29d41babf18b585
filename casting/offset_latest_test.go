//go:build !oldgorgonia

package casting_test

import (
	"fmt"
	"math"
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
)

// sharing is a tied table, in whose first feature all words are near 100. A large input reads that.
func sharing(wordsAreRows bool) (ids, table *G.Node, outputs G.Nodes) {
	const words, features = 80, 6
	g := G.NewGraph()
	element := func(word, feature int) float64 {
		return math.Sin(float64(word*word+7*feature)) + []float64{100, 0, 0, 0, 0, 0}[feature]
	}
	ids = counting(g, "ids", 3, 5)
	if wordsAreRows {
		table = tabulated(g, "table", words, features, element)
		rows := must(G.ByIndices(table, ids, 0))
		return ids, table, G.Nodes{rows, must(G.Mul(rows, must(G.Transpose(table))))}
	}
	table = tabulated(g, "table", features, words, func(i, j int) float64 { return element(j, i) })
	columns := must(G.ByIndices(table, ids, 1))
	return ids, table, G.Nodes{columns, must(G.Mul(must(G.Transpose(table)), columns))}
}

func TestFP8KeepsTheDifferencesOfWeightsThatShareMuch(t *testing.T) {
	for _, wordsAreRows := range []bool{true, false} {
		ids, table, outputs := sharing(wordsAreRows)
		want := must(converted(t, G.Nodes{ids}, outputs, inFP32).Run(ids.Value()))
		model, report, err := casting.ConvertModel(G.Nodes{ids}, outputs, casting.WithPrecision(dtypes.Float16), casting.WithWeights(dtypes.Float8E4M3))
		require.NoError(t, err)
		require.Empty(t, report.Kept)
		path := filepath.Join(t.TempDir(), "model")
		require.NoError(t, model.Save(path))
		require.Contains(t, layoutOf(t, path), "amp/offset/table")
		for _, m := range []*casting.Model{model, must(casting.Open(path)), must(casting.LoadModel(path, G.Nodes{ids}, outputs))} {
			got := must(m.Run(ids.Value()))
			require.InDeltaSlice(t, want[0].Data(), got[0].Data(), 0.1) // without the offset, 100 would be rounded in steps of 7
			require.InDeltaSlice(t, want[1].Data(), got[1].Data(), 20)
		}
		before := slices.Clone(table.Value().Data().([]float32))
		table.Value().(interface{ Zero() }).Zero()
		require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{table}))
		require.InDeltaSlice(t, before, table.Value().Data(), 0.04)
	}
}

func TestOffsetsAreExported(t *testing.T) {
	for _, wordsAreRows := range []bool{true, false} {
		ids, _, outputs := sharing(wordsAreRows)
		exchange.RequireBatch(t, fmt.Sprint("offset-", wordsAreRows), G.Nodes{ids}, outputs)
	}
}

func TestABatchOfMatricesHasAnOffsetInEach(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 2, width, 5)
	rows := tabulated(G.NewGraph(), "w", 2*80, width, func(i, j int) float64 { return math.Sin(float64(i*i+7*j)) + float64(30*j*(1-i/80*2)) })
	w := G.NodeFromAny(x.Graph(), tensor.New(tensor.WithShape(2, 80, width), tensor.WithBacking(rows.Value().Data())), G.WithName("w"))
	inputs, outputs := G.Nodes{x}, G.Nodes{must(G.BatchedMatMul(w, x))}
	model, report, err := casting.ConvertModel(inputs, outputs, casting.WithPrecision(dtypes.Float16), casting.WithWeights(dtypes.Float8E4M3))
	require.NoError(t, err)
	require.Empty(t, append(report.Kept, report.KeptWeights...))
	require.InDeltaSlice(t, runModel(t, converted(t, inputs, outputs, inFP32), x.Value()), runModel(t, reopened(t, model), x.Value()), 0.3)
}
