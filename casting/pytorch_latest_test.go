//go:build !oldgorgonia

package casting_test

import (
	"encoding/json"
	"fmt"
	"math"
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
)

// twin is a model of tools/record_files.py, whose weights have no values.
type twin struct {
	g               *G.ExprGraph
	x, out          *G.Node
	weights, turned G.Nodes
}

func (m *twin) weight(name string, shape ...int) *G.Node {
	m.weights = append(m.weights, G.NewTensor(m.g, G.Float32, len(shape), G.WithShape(shape...), G.WithName(name)))
	return m.weights[len(m.weights)-1]
}

func (m *twin) linear(name string, x *G.Node, width int) *G.Node {
	m.turned = append(m.turned, m.weight(name+".weight", x.Shape()[1], width))
	return must(G.Mul(x, m.turned[len(m.turned)-1]))
}

func (m *twin) convNorm(conv, norm string, x *G.Node, out, size, stride int) *G.Node {
	filter, pad := m.weight(conv+".weight", out, x.Shape()[1], size, size), size/2
	x = must(G.Conv2d(x, filter, tensor.Shape{size, size}, []int{pad, pad}, []int{stride, stride}, []int{1, 1}))
	x, _, _, _, err := G.BatchNorm(x, m.weight(norm+".weight", 1, out, 1, 1), m.weight(norm+".bias", 1, out, 1, 1), 0.1, 1e-5)
	return must(x, err)
}

func resnetTwin(rows int) *twin {
	m := &twin{g: G.NewGraph()}
	m.x = G.NewTensor(m.g, G.Float32, 4, G.WithShape(rows, 3, 6, 6), G.WithName("x"))
	h := must(G.Rectify(m.convNorm("conv1", "bn1", m.x, 4, 3, 1)))
	for i, out := range []int{4, 6} {
		block, shortcut := fmt.Sprint("layers.", i, "."), h
		if i > 0 {
			shortcut = m.convNorm(block+"downsample.0", block+"downsample.1", h, out, 1, 2)
		}
		h = must(G.Rectify(m.convNorm(block+"conv1", block+"bn1", h, out, 3, i+1)))
		h = must(G.Rectify(must(G.Add(m.convNorm(block+"conv2", block+"bn2", h, out, 3, 1), shortcut))))
	}
	h = reshape(must(G.Mean(reshape(h, rows, 6, 9), 2)), rows, 6)
	m.out = must(G.BroadcastAdd(m.linear("fc", h, 5), m.weight("fc.bias", 1, 5), nil, []byte{0}))
	return m
}

func (m *twin) rmsNorm(number int, x *G.Node) *G.Node {
	squares := reshape(must(G.Mean(must(G.Square(x)), 1)), x.Shape()[0], 1)
	unit := must(G.BroadcastHadamardDiv(x, must(G.Sqrt(must(G.Add(squares, G.NewConstant(float32(1e-5)))))), nil, []byte{1}))
	return must(G.BroadcastHadamardProd(unit, m.weight(fmt.Sprint("norms.", number, ".weight"), 1, 8), nil, []byte{0}))
}

// table is a constant with a number for each two of four places.
func (m *twin) table(name string, f func(i, j int) float64) *G.Node {
	data := make([]float32, 16)
	for i := range data {
		data[i] = float32(f(i/4, i%4))
	}
	return G.NodeFromAny(m.g, tensor.New(tensor.WithShape(1, 4, 4), tensor.WithBacking(data)), G.WithName(name))
}

// llamaTwin has as many tokens as a head is wide, so that sizes tell nothing of the axes.
func llamaTwin(rows int, tied bool) *twin {
	m := &twin{g: G.NewGraph()}
	m.x = G.NewMatrix(m.g, G.Int, G.WithShape(rows, 4), G.WithName("tokens"))
	embedding := m.weight("embed_tokens.weight", 24, 8)
	angle := func(token, i int) float64 { return float64(token) * []float64{1, 0.01}[i%2] }
	cos := m.table("cos", func(token, i int) float64 { return math.Cos(angle(token, i)) })
	sin := m.table("sin", func(token, i int) float64 { return math.Sin(angle(token, i)) })
	mask := m.table("mask", func(i, j int) float64 { return min(0, float64(i-j)) * 1e9 })
	times := func(x, table *G.Node) *G.Node { return must(G.BroadcastHadamardProd(x, table, nil, []byte{0})) }
	rotate := func(x *G.Node) *G.Node {
		turned := must(G.Concat(2, must(G.Neg(must(G.Slice(x, nil, nil, G.S(2, 4))))), must(G.Slice(x, nil, nil, G.S(0, 2)))))
		return must(G.Add(times(x, cos), times(turned, sin)))
	}
	h := must(G.ByIndices(embedding, reshape(m.x, rows*4), 0))
	n := m.rmsNorm(0, h)
	heads := func(name string) *G.Node {
		return reshape(must(G.Transpose(reshape(m.linear("proj."+name, n, 8), rows, 4, 2, 4), 0, 2, 1, 3)), rows*2, 4, 4)
	}
	scores := must(G.BatchedMatMul(rotate(heads("q")), must(G.Transpose(rotate(heads("k")), 0, 2, 1))))
	scores = must(G.BroadcastAdd(must(G.Mul(scores, G.NewConstant(float32(0.5)))), mask, nil, []byte{0}))
	mixed := must(G.Transpose(reshape(must(G.BatchedMatMul(must(G.SoftMax(scores)), heads("v"))), rows, 2, 4, 4), 0, 2, 1, 3))
	h = must(G.Add(h, m.linear("proj.o", reshape(mixed, rows*4, 8), 8)))
	n = m.rmsNorm(1, h)
	gate := m.linear("proj.gate", n, 12)
	h = must(G.Add(h, m.linear("proj.down", must(G.HadamardProd(must(G.HadamardProd(gate, must(G.Sigmoid(gate)))), m.linear("proj.up", n, 12))), 8)))
	if tied {
		m.out = must(G.Mul(m.rmsNorm(2, h), must(G.Transpose(embedding))))
	} else {
		m.out = m.linear("lm_head", m.rmsNorm(2, h), 24)
	}
	return m
}

// The last has two nodes for the tied weights.
var twins = map[string]func(rows int) *twin{
	"resnet": resnetTwin, "llama": func(rows int) *twin { return llamaTwin(rows, true) },
	"llama/.": func(rows int) *twin { return llamaTwin(rows, false) },
}

// recorded returns PyTorch's input and output, for three rows.
func recorded(t *testing.T, name string) (*tensor.Dense, []float32) {
	text, err := os.ReadFile(filepath.Join("testdata", name, "result.json"))
	require.NoError(t, err)
	var result struct{ Input, Output []float32 }
	require.NoError(t, json.Unmarshal(text, &result))
	if name == "resnet" {
		return tensor.New(tensor.WithShape(3, 3, 6, 6), tensor.WithBacking(result.Input)), result.Output
	}
	var tokens []int
	for _, token := range result.Input {
		tokens = append(tokens, int(token))
	}
	return tensor.New(tensor.WithShape(3, 4), tensor.WithBacking(tokens)), result.Output
}

func (m *twin) load(t *testing.T, path ...string) *twin {
	report, err := ampgorgonia.LoadWeightsWith(filepath.Join("testdata", filepath.Join(path...)), m.weights, ampgorgonia.Transpose(m.turned...))
	require.NoError(t, err)
	require.Len(t, report.Loaded, len(m.weights))
	require.Empty(t, slices.Concat(report.Missing, report.MissingStatistics, report.Surplus, report.Warnings))
	return m
}

func TestModelsOfPyTorchGiveItsOutputs(t *testing.T) {
	for name, build := range twins {
		input, want := recorded(t, name)
		for _, file := range []string{"model.safetensors", "model.pt", "legacy.bin", "shards", "shards/model.safetensors.index.json", "bins"} {
			m := build(3).load(t, name, file)
			require.NoError(t, G.Let(m.x, input))
			vm, err := ampgorgonia.Wrap(m.g, nil, ampgorgonia.WithPrecision(G.Float32), ampgorgonia.WithVMOptions(G.EvalMode()))
			require.NoError(t, err)
			require.NoError(t, vm.RunAll())
			require.InDeltaSlice(t, want, m.out.Value().Data(), 2e-5, "%s/%s", name, file)
		}
	}
}

func TestModelsOfPyTorchAreServedAtAnySize(t *testing.T) {
	for name, build := range twins {
		input, want := recorded(t, name)
		largest := float64(max(slices.Max(want), -slices.Min(want)))
		for _, c := range []struct {
			opts      []casting.Option
			tolerance float64
		}{
			{[]casting.Option{casting.WithPrecision(G.Float32)}, 1e-5},
			{nil, 4 * 0x1p-8},
			{[]casting.Option{casting.WithWeights(dtypes.Float8E4M3)}, 2 * 0x1p-4},
		} {
			for _, rows := range []int{1, 2, 3, 4, 6} {
				m := build(rows).load(t, name, "model.pt")
				model := reopened(t, converted(t, G.Nodes{m.x}, G.Nodes{m.out}, c.opts...))
				require.InDeltaSlice(t, want, runModel(t, model, input), c.tolerance*largest, "%s at %d rows", name, rows)
			}
		}
	}
}

// The files hold the two models at batch 2, with E4M3 weights.
func TestFormatVersion2(t *testing.T) {
	for _, name := range []string{"resnet", "llama"} {
		input, want := recorded(t, name)
		path, m := filepath.Join("testdata", name+"-v2.safetensors"), twins[name](2)
		opened, err := casting.Open(path)
		require.NoError(t, err)
		loaded, err := casting.LoadModel(path, G.Nodes{m.x}, G.Nodes{m.out})
		require.NoError(t, err)
		got := runModel(t, opened, input)
		require.InDeltaSlice(t, want, got, 2*0x1p-4*float64(max(slices.Max(want), -slices.Min(want))))
		require.Equal(t, got, runModel(t, loaded, input))
	}
}
