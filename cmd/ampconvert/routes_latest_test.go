//go:build !oldgorgonia

package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/formats"
	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// net is a random model of images with 4 channels of 2×2.
type net struct {
	*rand.Rand
	x, out            *G.Node
	weights, matrices G.Nodes
}

func (n *net) tensor(shape ...int) *tensor.Dense {
	data := make([]float32, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(n.NormFloat64() / 3)
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))
}

func (n *net) weight(name string, shape ...int) *G.Node {
	n.weights = append(n.weights, G.NodeFromAny(n.x.Graph(), n.tensor(shape...), G.WithName(name)))
	return n.weights[len(n.weights)-1]
}

func (n *net) linear(name string, h *G.Node, width int) *G.Node {
	w := n.weight(name+".weight", h.Shape()[1], width)
	n.matrices = append(n.matrices, w)
	return must(G.BroadcastAdd(must(G.Mul(h, w)), n.weight(name+".bias", 1, width), nil, []byte{0}))
}

func (n *net) norm(name string, h *G.Node) *G.Node {
	h, _, _, _, err := G.BatchNorm(h, n.weight(name+".weight", 1, 4, 1, 1), n.weight(name+".bias", 1, 4, 1, 1), 0.9, 0.1)
	return must(h, err)
}

func flat(h *G.Node) *G.Node { return must(G.Reshape(h, tensor.Shape{h.Shape()[0], 16})) }

var layers = []func(n *net, name string, h *G.Node) *G.Node{
	(*net).norm,
	func(n *net, name string, h *G.Node) *G.Node { return n.linear(name, flat(h), 16) },
	func(n *net, name string, h *G.Node) *G.Node {
		return n.linear(name+".up", must(G.Tanh(n.linear(name+".down", flat(h), 5))), 16)
	},
	func(n *net, name string, h *G.Node) *G.Node {
		return must(G.Conv2d(h, n.weight(name+".weight", 4, 4, 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
	},
	func(n *net, name string, h *G.Node) *G.Node { // the norms are used in another order than they are made
		early := n.norm(name+".early", must(G.Tanh(h)))
		return must(G.Sub(n.norm(name+".late", h), early))
	},
	func(n *net, name string, h *G.Node) *G.Node { // tied
		w := n.weight(name+".weight", 16, 6)
		return must(G.Mul(must(G.Tanh(must(G.Mul(flat(h), w)))), must(G.Transpose(w))))
	},
}

func newNet(kinds []int, seed uint64) *net {
	n := &net{Rand: rand.New(rand.NewPCG(seed, 0))}
	n.x = G.NodeFromAny(G.NewGraph(), n.tensor(6, 4, 2, 2), G.WithName("x"))
	n.out = n.x
	for i, kind := range kinds {
		n.out = must(G.Reshape(layers[kind](n, fmt.Sprint("layer", i), n.out), n.x.Shape().Clone()))
	}
	must(G.Grad(must(G.Mean(must(G.Square(n.out)))), n.weights...))
	return n
}

func (n *net) machine() *ampgorgonia.Machine {
	return must(ampgorgonia.Wrap(n.x.Graph(), G.NewAdamSolver(), ampgorgonia.WithPrecision(G.Float32)))
}

func (n *net) model(opts ...casting.Option) *casting.Model {
	model, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.out}, append(opts, casting.WithPrecision(G.Float32))...)
	return must(model, err)
}

func outputOf(m *casting.Model, x G.Value) []float32 { return must(m.Run(x))[0].Data().([]float32) }

// shard spreads a file's tensors over a folder.
func shard(t require.TestingT, path, folder string, count int) {
	source := must(formats.Open(path))
	defer source.Close()
	source.BreakSeal()
	require.NoError(t, os.Mkdir(folder, 0o700))
	for number := range count {
		part := &store.File{Metadata: source.Metadata}
		for i := number; i < len(source.Tensors); i += count {
			part.Tensors = append(part.Tensors, source.Tensors[i])
		}
		require.NoError(t, part.Save(filepath.Join(folder, fmt.Sprintf("model-%05d-of-%05d.safetensors", number+1, count))))
	}
}

func TestEveryRouteGivesTheSameOutputs(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		kinds := rapid.SliceOfN(rapid.IntRange(0, len(layers)-1), 1, 4).Draw(r, "layers")
		n, folder, files := newNet(kinds, 1), t.TempDir(), 0
		vm, x := n.machine(), n.x.Value()
		require.NoError(r, vm.RunAll())
		require.NoError(r, vm.Step(G.NodesToValueGrads(n.weights)))
		want := outputOf(n.model(), x)
		newPath := func(extension string) string {
			files++
			return filepath.Join(folder, fmt.Sprint(files, extension))
		}
		for trip := range uint64(2) {
			path, next := newPath(".safetensors"), newNet(kinds, trip+2)
			var opts []ampgorgonia.LoadOption
			switch rapid.SampledFrom([]string{"weights", "pytorch", "checkpoint", "model", "fp8", "fp8 from a file"}).Draw(r, "writer") {
			case "weights":
				require.NoError(r, ampgorgonia.SaveWeights(path, n.weights, G.Float32))
			case "pytorch":
				rename := ampgorgonia.Rename(func(node string) string { return "module." + node })
				require.NoError(r, ampgorgonia.SaveWeightsWith(path, n.weights, G.Float32, rename, ampgorgonia.Transpose(n.matrices...)))
				opts = append(opts, rename, ampgorgonia.Transpose(next.matrices...))
			case "checkpoint":
				require.NoError(r, n.machine().SaveCheckpoint(path))
			case "model":
				require.NoError(r, n.model().Save(path))
			case "fp8":
				model := n.model(casting.WithWeights(dtypes.Float8E4M3))
				want = outputOf(model, x)
				require.NoError(r, model.Save(path))
			default:
				require.NoError(r, n.model().Save(path))
				if _, err := convert("-to", "e5m2", path, path); err != nil {
					require.Equal(r, len(n.weights), 2*len(slices.DeleteFunc(slices.Clone(n.weights), func(w *G.Node) bool { return filepath.Ext(w.Name()) != ".bias" })), err)
				}
				want = outputOf(must(casting.Open(path)), x)
				require.Equal(r, want, outputOf(must(casting.LoadModel(path, G.Nodes{next.x}, G.Nodes{next.out})), x))
			}
			for _, hop := range rapid.SliceOfN(rapid.SampledFrom([]string{"shards", "", ".safetensors", ".gob"}), 0, 3).Draw(r, "hops") {
				out := newPath(hop)
				if hop == "shards" {
					shard(r, path, out, 3)
				} else {
					must(convert("-to", "fp32", path, out))
				}
				path = out
			}
			must(ampgorgonia.LoadWeightsWith(path, next.weights, opts...))
			got := outputOf(next.model(), x)
			require.InDeltaSlice(r, want, got, 1e-5*math.Max(1, float64(slices.Max(want))))
			n = next
		}
	})
}

func TestASavedModelBecomesONNXOrIsRefused(t *testing.T) {
	chdir(t, t.TempDir())
	n := newNet([]int{1, 3}, 1)
	require.NoError(t, n.model().Save("model"))
	require.NoError(t, ampgorgonia.SaveWeights("weights", n.weights, G.Float32))
	require.NoError(t, n.model().ExportONNX("theirs.onnx"))
	for _, args := range [][]string{{"model", "m.ONNX"}, {"-to", "onnx", "model", "m.ONNX"}, {"-to", "fp32", "model", "m.ONNX"}} {
		must(convert(args...))
		require.Equal(t, must(os.ReadFile("theirs.onnx"))[len("ampgorgonia")+4:], must(os.ReadFile("m.ONNX"))[len(producer)+4:])
	}
	report := must(convert("-to", "e4m3", "-keep", "layer0.*", "model", "small"))
	require.Regexp(t, `"layer0.weight" +\[16 16\] +F32 +F32 `, report)
	require.Regexp(t, `"layer1.weight" +\[4 4 3 3\] +F32 +F8_E4M3 +144 +0\.0\d`, report)
	before := snapshot(t, ".")
	for want, args := range map[string][]string{
		"converted to fp32": {"-to", "bf16", "model", "new.onnx"}, "only weights": {"-to", "bf16", "weights", "new.onnx"},
		"no mark": {"model", "theirs.onnx"}, "would be lost": {"-to", "onnx", "model", "model"}, "e4m3 already": {"-to", "e5m2", "small", "new"},
		"another format": {"-to", "onnx", "model", "new.safetensors"}, "exists": {"-to", "e4m3", "model", "weights"},
	} {
		_, err := convert(args...)
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, before, snapshot(t, "."))
}

func TestAProductThatWasKeptInFP32StaysOutOfFP8(t *testing.T) {
	chdir(t, t.TempDir())
	n := &net{Rand: rand.New(rand.NewPCG(1, 0))}
	n.x = G.NodeFromAny(G.NewGraph(), n.tensor(2, 4), G.WithName("x"))
	out := must(G.Mul(must(G.Mul(n.x, n.weight("first", 4, 4))), n.weight("kept", 4, 4)))
	model, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{out}, casting.WithPolicy(casting.Policy{Nodes: map[*G.Node]casting.Class{out: casting.FP32}}))
	require.NoError(t, err)
	require.NoError(t, model.Save("model"))
	report := must(convert("-to", "e4m3", "model", "small"))
	require.Regexp(t, `"first" +\[4 4\] +BF16 +F8_E4M3 `, report)
	require.Regexp(t, `"kept" +\[4 4\] +F32 +F32 `, report)
}
