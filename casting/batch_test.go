package casting_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/casting"
	_ "github.com/ampgorgonia/amp/internal/seeded"
)

func reshape(x *G.Node, shape ...int) *G.Node { return must(G.Reshape(x, shape)) }

func converted(t require.TestingT, inputs, outputs G.Nodes, opts ...casting.Option) *casting.Model {
	model, _, err := casting.ConvertModel(inputs, outputs, opts...)
	require.NoError(t, err)
	return model
}

func reopened(t *testing.T, m *casting.Model) *casting.Model {
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, m.Save(path))
	m, err := casting.Open(path)
	require.NoError(t, err)
	return m
}

// fixed is a weight whose values do not depend on what else is in the graph.
func fixed(g *G.ExprGraph, name string, shape ...int) *G.Node {
	return G.NodeFromAny(g, wave(G.NewGraph(), name, 0.5, shape...).Value(), G.WithName(name))
}

// rowWise holds layers from rows of 4×4 to rows of 4×4.
var rowWise = map[string]func(x *G.Node, n int, name string) *G.Node{
	"dense": func(x *G.Node, n int, name string) *G.Node {
		return must(G.Tanh(must(G.Mul(reshape(x, n, 16), fixed(x.Graph(), name, 16, 16)))))
	},
	"dense on tokens": func(x *G.Node, n int, name string) *G.Node {
		return must(G.Mul(reshape(x, n*4, 4), fixed(x.Graph(), name, 4, 4)))
	},
	"dense on columns": func(x *G.Node, n int, name string) *G.Node {
		return must(G.Transpose(must(G.Mul(fixed(x.Graph(), name, 4, 4), must(G.Transpose(reshape(x, n*4, 4)))))))
	},
	"time first": func(x *G.Node, n int, name string) *G.Node {
		steps := reshape(must(G.Transpose(x, 1, 0, 2)), 4*n, 4)
		shifted := must(G.Concat(0, must(G.Slice(steps, G.S(2*n, 4*n))), must(G.Slice(steps, G.S(0, 2*n)))))
		return must(G.Transpose(reshape(must(G.Mul(shifted, fixed(x.Graph(), name, 4, 4))), 4, n, 4), 1, 0, 2))
	},
	"attention": func(x *G.Node, n int, _ string) *G.Node {
		scores := must(G.BatchedMatMul(x, must(G.Transpose(x, 0, 2, 1))))
		return must(G.BatchedMatMul(reshape(must(G.SoftMax(reshape(scores, n*4, 4))), n, 4, 4), x))
	},
	"bias": func(x *G.Node, n int, name string) *G.Node {
		return must(G.BroadcastAdd(reshape(x, n, 16), must(G.Exp(fixed(x.Graph(), name, 1, 16))), nil, []byte{0}))
	},
	"a state of ones": func(x *G.Node, n int, name string) *G.Node {
		state := G.NewMatrix(x.Graph(), G.Float32, G.WithShape(n, 4), G.WithName(name+".state"), G.WithInit(G.Ones()))
		return must(G.Add(reshape(x, n, 16), must(G.Mul(state, fixed(x.Graph(), name, 4, 16)))))
	},
	"over the number of rows": func(x *G.Node, n int, _ string) *G.Node {
		return must(G.Mul(x, must(G.Sqrt(must(G.Div(must(G.SizeOf(1, x)), must(G.SizeOf(0, x))))))))
	},
	"a class token": func(x *G.Node, n int, name string) *G.Node {
		token := fixed(x.Graph(), name, 1, 1, 4)
		tokens := token
		for range n - 1 {
			tokens = must(G.Concat(0, tokens, token))
		}
		return must(G.Slice(must(G.Concat(1, tokens, x)), nil, G.S(0, 4)))
	},
	"centred": func(x *G.Node, n int, _ string) *G.Node {
		tokens := reshape(x, n*4, 4)
		return must(G.BroadcastSub(tokens, reshape(must(G.Mean(tokens, 1)), n*4, 1), nil, []byte{1}))
	},
	"convolution": func(x *G.Node, n int, name string) *G.Node {
		images := must(G.Conv2d(reshape(x, n, 1, 4, 4), fixed(x.Graph(), name, 4, 1, 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		return must(G.MaxPool2D(images, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	},
}

func stacked(layers []string, rows int) (x, out *G.Node) {
	x = wave(G.NewGraph(), "x", 1, rows, 4, 4)
	out = x
	for i, layer := range layers {
		out = reshape(rowWise[layer](out, rows, fmt.Sprint("w", i)), rows, 4, 4)
	}
	return x, out
}

func TestAnyNumberOfRowsGivesWhatItsOwnGraphDoes(t *testing.T) {
	fp32 := casting.WithPrecision(G.Float32)
	rapid.Check(t, func(r *rapid.T) {
		layers := rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(rowWise))), 1, 5).Draw(r, "layers")
		x, out := stacked(layers, rapid.SampledFrom([]int{1, 2, 3, 4, 16}).Draw(r, "converted"))
		model := converted(r, G.Nodes{x}, G.Nodes{out}, fp32)
		x, out = stacked(layers, rapid.IntRange(1, 40).Draw(r, "rows"))
		want, err := converted(r, G.Nodes{x}, G.Nodes{out}, fp32).Run(x.Value())
		require.NoError(r, err)
		got, err := model.Run(x.Value())
		require.NoError(r, err)
		require.Equal(r, want[0].Shape(), got[0].Shape())
		require.InDeltaSlice(r, want[0].Data(), got[0].Data(), 1e-4)
	})
}

func TestRowsThatDependOnEachOtherKeepTheirNumber(t *testing.T) {
	named := func(n *G.Node, err error) *G.Node {
		G.WithName("culprit")(must(n, err))
		return n
	}
	for name, build := range map[string]func(h *G.Node, n int) *G.Node{
		"a mean taken off": func(h *G.Node, _ int) *G.Node {
			return must(G.BroadcastSub(h, reshape(named(G.Sum(h, 0)), 1, 4), nil, []byte{0}))
		},
		"a sum":     func(h *G.Node, _ int) *G.Node { return named(G.Sum(h, 0)) },
		"a cost":    func(h *G.Node, _ int) *G.Node { return must(G.Neg(named(G.Sum(h)))) },
		"attention": func(h *G.Node, _ int) *G.Node { return must(G.Mul(named(G.Mul(h, must(G.Transpose(h)))), h)) },
		"a bias for each row": func(h *G.Node, n int) *G.Node {
			if n == 1 {
				return nil
			}
			return named(G.Add(h, fixed(h.Graph(), "bias", n, 4)))
		},
	} {
		for _, n := range []int{1, 4, 6} {
			x := wave(G.NewGraph(), "x", 1, n, 4)
			out := build(must(G.Mul(x, fixed(x.Graph(), "w", 4, 4))), n)
			if out == nil {
				continue
			}
			model := reopened(t, converted(t, G.Nodes{x}, G.Nodes{out}))
			_, err := model.Run(x.Value())
			require.NoError(t, err)
			_, err = model.Run(tensor.Ones(G.Float32, 12, 4))
			assert.ErrorContains(t, err, `node "culprit"`, "%s at %d rows", name, n)
			assert.Equal(t, -1, model.Inputs()[0].BatchAxis)
		}
	}
}

func TestABatchOfColumns(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 4, 4)
	model := converted(t, G.Nodes{x}, G.Nodes{must(G.Mul(G.NewMatrix(x.Graph(), G.Float32, G.WithShape(3, 4), G.WithName("w"), G.WithInit(G.RangedFrom(0))), x))})
	require.Equal(t, []float32{6, 6, 22, 22, 38, 38}, runModel(t, model, tensor.Ones(G.Float32, 4, 2)))
	for rows := 1; rows <= 2; rows++ {
		_, err := model.Run(tensor.Ones(G.Float32, rows, 4))
		require.ErrorContains(t, err, `only axis 1 may change, in steps of 1, since node matmul with`)
	}
}

func TestOnlySomePortsFollowTheBatch(t *testing.T) {
	g := G.NewGraph()
	queries, keys, offsets := wave(g, "queries", 1, 4, 4), wave(g, "keys", 1, 4, 4), wave(g, "offsets", 1, 4, 4)
	scores := must(G.Add(must(G.Mul(queries, must(G.Transpose(keys)))), offsets))
	G.WithName("scores")(scores)
	model := reopened(t, converted(t, G.Nodes{queries, keys, offsets}, G.Nodes{scores, must(G.Transpose(scores)), must(G.Sum(keys))}))
	square := tensor.Shape{4, 4}
	require.Equal(t, []casting.Port{{"queries", G.Float32, square, 0, 1, nil, nil}, {"keys", G.Float32, square, -1, 0, nil, nil}, {"offsets", G.Float32, square, 0, 1, nil, nil}}, model.Inputs())
	require.Equal(t, []casting.Port{{"scores", G.Float32, square, 0, 1, nil, nil}, {"output1", G.Float32, square, 1, 1, nil, nil}, {"output2", G.Float32, nil, -1, 0, nil, nil}}, model.Outputs())
	two, four := tensor.Ones(G.Float32, 2, 4), tensor.Ones(G.Float32, 4, 4)
	outputs, err := model.Run(two, four, two)
	require.NoError(t, err)
	require.Equal(t, tensor.Shape{4, 2}, outputs[1].Shape())
	require.Equal(t, slices.Repeat([]float32{5}, 8), outputs[1].Data())
	_, err = model.Run(two, four, four)
	require.ErrorContains(t, err, `input "offsets": its shape is (2, 4) for the 2 rows of "queries"`)
	_, err = model.Run(four, two, four)
	require.ErrorContains(t, err, `needs all of it for each row`)
}

func TestManySizesInGoroutinesShareTheWeights(t *testing.T) {
	model := rowSums(t)
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for i := range 200 {
				rows := 1 + (i*7+caller)%100
				if outputs, err := model.Run(tensor.Ones(G.Float32, rows, 4)); assert.NoError(t, err) {
					assert.Equal(t, slices.Repeat([]float32{4}, rows*256), outputs[0].Data())
				}
			}
		}()
	}
	callers.Wait()
	require.Equal(t, 2*4*256, model.WeightBytes())
	require.Equal(t, 64, casting.CompiledSizes(model))
}

func ExampleOpen() {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(100, 2), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(2, 3), G.WithName("w"), G.WithInit(G.Ones()))
	folder, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(folder) }()
	path := filepath.Join(folder, "model.safetensors")
	model, _, _ := casting.ConvertModel(G.Nodes{x}, G.Nodes{G.Must(G.Mul(x, w))})
	_ = model.Save(path)

	served, _ := casting.Open(path)
	outputs, _ := served.Run(tensor.Ones(G.Float32, 1, 2))
	fmt.Println(served.Inputs(), outputs[0].Data())
	// Output: [{x float32 (100, 2) 0 1 [] []}] [2 2 2]
}

func TestTheSizeOfAStateFollowsTheBatchOrKeepsIt(t *testing.T) {
	for _, rows := range []int{1, 2} {
		x := wave(G.NewGraph(), "x", 1, rows, 1, 3)
		state := G.NewTensor(x.Graph(), G.Float32, 3, G.WithShape(rows, 1, 3), G.WithName("state"), G.WithInit(G.Ones()))
		sum := must(G.Add(x, state))
		outputs, err := converted(t, G.Nodes{x}, G.Nodes{must(G.Div(sum, must(G.SizeOf(0, state))))}).Run(tensor.Ones(G.Float32, 8, 1, 3))
		if rows == 1 {
			require.ErrorContains(t, err, "keeps its size")
			continue
		}
		require.NoError(t, err)
		require.Equal(t, slices.Repeat([]float32{0.25}, 24), outputs[0].Data())
		_, err = converted(t, G.Nodes{x}, G.Nodes{must(G.Div(sum, must(G.Sum(state))))}).Run(tensor.Ones(G.Float32, 8, 1, 3))
		require.Error(t, err)
	}
}
