package casting_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/store"
)

// variant is a model with attention, in which each field can differ without another op.
type variant struct {
	rows, heads, firstHalf int
	slope                  float64
}

func (v variant) build() (inputs, outputs G.Nodes) {
	x := wave(G.NewGraph(), "x", 1, v.rows*3, 8)
	h := must(G.LeakyRelu(must(G.Mul(x, fixed(x.Graph(), "w", 8, 8))), v.slope))
	half := func(start int) *G.Node {
		part := reshape(must(G.Slice(h, nil, G.S(start, start+4))), v.rows, 3, v.heads, 4/v.heads)
		return reshape(must(G.Transpose(part, 0, 2, 1, 3)), v.rows*v.heads, 3, 4/v.heads)
	}
	a, b := half(v.firstHalf), half(4-v.firstHalf)
	mixed := must(G.BatchedMatMul(must(G.Tanh(must(G.BatchedMatMul(a, must(G.Transpose(a, 0, 2, 1)))))), b))
	return G.Nodes{x}, G.Nodes{reshape(must(G.Mul(mixed, G.NewConstant(float32(0.5)))), v.rows, 12)}
}

func TestLoadModelTellsAnotherSlopeSliceOrHead(t *testing.T) {
	path, old := filepath.Join(t.TempDir(), "model"), filepath.Join(t.TempDir(), "old")
	inputs, outputs := variant{2, 2, 0, 0.1}.build()
	require.NoError(t, converted(t, inputs, outputs).Save(path))
	// Earlier formats have no details.
	file, state := must(store.Load(path)), map[string]json.RawMessage{}
	require.NoError(t, file.Unseal(store.Model, &state))
	delete(state, "details")
	require.NoError(t, file.Seal(store.Model, state))
	require.NoError(t, file.Save(old))
	for _, path := range []string{path, old} {
		for _, rows := range []int{1, 2, 4, 5} {
			inputs, outputs = variant{rows, 2, 0, 0.1}.build()
			must(casting.LoadModel(path, inputs, outputs))
			for _, other := range []variant{{rows, 1, 0, 0.1}, {rows, 2, 4, 0.1}, {rows, 2, 0, 0.8}} {
				inputs, outputs = other.build()
				_, err := casting.LoadModel(path, inputs, outputs)
				require.ErrorContains(t, err, "from another graph", "%s %+v", path, other)
			}
		}
	}
	inputs, outputs = variant{4, 2, 0, 0.2}.build()
	_, err := casting.LoadModel(path, inputs, outputs)
	require.ErrorContains(t, err, "has the numbers")
}

func TestEachModelDrawsItsOwnUnlessSeeded(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 2, 4)
	model := converted(t, G.Nodes{x}, G.Nodes{must(G.Add(x, G.GaussianRandomNode(x.Graph(), G.Float32, 0, 1, 2, 4)))})
	first, second := reopened(t, model), reopened(t, model)
	require.NotEqual(t, runModel(t, first, x.Value()), runModel(t, second, x.Value()))
	runModel(t, first, x.Value())
	first.Seed(7)
	second.Seed(7)
	sample := runModel(t, first, x.Value())
	require.Equal(t, sample, runModel(t, second, x.Value()))
	require.NotEqual(t, sample, runModel(t, first, x.Value()))
	first.Seed(8)
	require.NotEqual(t, sample, runModel(t, first, x.Value()))
}

func TestLoadModelTellsASliceThatSeemsToGrowWithTheBatch(t *testing.T) {
	build := func(rows, start int) (inputs, outputs G.Nodes) {
		x := wave(G.NewGraph(), "x", 1, rows, 3)
		return G.Nodes{x}, G.Nodes{must(G.Slice(must(G.Mul(x, fixed(x.Graph(), "w", 3, 12))), nil, G.S(start, start+4)))}
	}
	path := filepath.Join(t.TempDir(), "model")
	inputs, outputs := build(4, 4)
	require.NoError(t, converted(t, inputs, outputs).Save(path))
	inputs, outputs = build(8, 8)
	_, err := casting.LoadModel(path, inputs, outputs)
	require.ErrorContains(t, err, "outputs are off")
}

func TestLoadModelTellsASliceThatHardlyChangesTheOutput(t *testing.T) {
	build := func(start int) (inputs, outputs G.Nodes) {
		x := wave(G.NewGraph(), "x", 1, 2, 4)
		return G.Nodes{x}, G.Nodes{must(G.Add(must(G.Slice(x, nil, G.S(start, start+2))), G.NewConstant(float32(1000))))}
	}
	path := filepath.Join(t.TempDir(), "model")
	inputs, outputs := build(0)
	require.NoError(t, converted(t, inputs, outputs).Save(path))
	inputs, outputs = build(2)
	_, err := casting.LoadModel(path, inputs, outputs)
	require.ErrorContains(t, err, "has the numbers")
}
