package casting_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
)

func TestAnOpenedModelGivesTheSameBits(t *testing.T) {
	n := newConvnet()
	slope := must(ampgorgonia.Derivative(n.logits, n.x))
	model := converted(t, G.Nodes{n.x}, G.Nodes{n.logits, slope, must(casting.Cast(n.hidden, G.Float64))})
	want, err := model.Run(n.x.Value())
	require.NoError(t, err)
	got, err := reopened(t, reopened(t, model)).Run(n.x.Value())
	require.NoError(t, err)
	for i := range want {
		require.Equal(t, want[i].Data(), got[i].Data())
	}
}

func TestOpenSaysWhatNeedsTheGraph(t *testing.T) {
	x := wave(G.NewGraph(), "x", 1, 3, 3)
	out := must(G.DiagFlat(x))
	G.WithName("diagonal")(out)
	model, path := converted(t, G.Nodes{x}, G.Nodes{out}), filepath.Join(t.TempDir(), "model")
	require.NoError(t, model.Save(path))
	_, err := casting.Open(path)
	require.ErrorContains(t, err, `node "diagonal" is a foreign op`)
	loaded, err := casting.LoadModel(path, G.Nodes{x}, G.Nodes{out})
	require.NoError(t, err)
	require.Equal(t, runModel(t, model, x.Value()), runModel(t, loaded, x.Value()))
	_, err = loaded.Run(tensor.Ones(G.Float32, 2, 3))
	require.ErrorContains(t, err, `node "diagonal" is a foreign op`)
	_, err = casting.Open("testdata/model-v1.safetensors")
	require.ErrorContains(t, err, "give its graph to LoadModel")
}

func TestLoadModelTellsAnotherStructure(t *testing.T) {
	build := func(rows int, last func(x, h *G.Node) (*G.Node, error)) (G.Nodes, G.Nodes) {
		x := wave(G.NewGraph(), "x", 1, rows, 4)
		h := must(G.BroadcastAdd(must(G.Mul(x, fixed(x.Graph(), "w", 4, 4))), fixed(x.Graph(), "b", 1, 4), nil, []byte{0}))
		return G.Nodes{x}, G.Nodes{must(last(x, h))}
	}
	path := filepath.Join(t.TempDir(), "model")
	inputs, outputs := build(4, G.Add)
	require.NoError(t, converted(t, inputs, outputs).Save(path))
	for _, rows := range []int{1, 7} {
		inputs, outputs = build(rows, func(x, h *G.Node) (*G.Node, error) { return G.Add(h, x) })
		_, err := casting.LoadModel(path, inputs, outputs)
		require.NoError(t, err)
	}
	for _, last := range []func(x, h *G.Node) (*G.Node, error){G.Sub, func(_, h *G.Node) (*G.Node, error) { return h, nil }} {
		inputs, outputs = build(4, last)
		_, err := casting.LoadModel(path, inputs, outputs)
		require.ErrorContains(t, err, "from another graph")
	}
}

func TestADamagedByteIsFound(t *testing.T) {
	data, err := os.ReadFile("testdata/llama-v2.safetensors")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "model")
	for at := 0; at < len(data); at += 97 {
		data[at] ^= 1
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err := casting.Open(path)
		require.Error(t, err, at)
		data[at] ^= 1
	}
}

// tamperer saves a model's file with another state, under a checksum that fits.
type tamperer struct {
	file        *store.File
	state, path string
}

func newTamperer(t testing.TB, path string) tamperer {
	file, err := store.Load(path)
	require.NoError(t, err)
	return tamperer{file, file.Metadata["amp.state"], filepath.Join(t.TempDir(), "model")}
}

// try requires an error of the file's or a run that ends, and reports whether the file opened.
func (d tamperer) try(t require.TestingT, state string) bool {
	var data bytes.Buffer
	if d.file.Seal(store.Model, json.RawMessage(state)) != nil {
		return false
	}
	require.NoError(t, d.file.WriteSafetensors(&data))
	require.NoError(t, os.WriteFile(d.path, data.Bytes(), 0o600))
	model, err := casting.Open(d.path)
	require.NotContains(t, fmt.Sprint(err), "internal error")
	if err != nil {
		return false
	}
	require.NotContains(t, fmt.Sprint(model.ExportONNX(d.path)), "internal error")
	for _, rows := range []int{2, 3} {
		var inputs []G.Value
		for _, p := range model.Inputs() {
			if p.BatchAxis >= 0 {
				p.Shape[p.BatchAxis] = rows * p.RowSize
			}
			if p.Shape.TotalSize() > 1<<20 {
				return true
			}
			value, _ := tensors.New(p.Dtype, p.Shape)
			inputs = append(inputs, value)
		}
		_, err = model.Run(inputs...)
		require.NotContains(t, fmt.Sprint(err), "internal error")
	}
	return true
}

var (
	tampered   = []string{"testdata/resnet-v2.safetensors", "testdata/llama-v2.safetensors", "../internal/released/testdata/v3/model-e4m3.safetensors"}
	changeable = regexp.MustCompile(`(?:[:,\[])(-?\d+)|"(?:op|fn|type|round|dtype)":"([^"]*)"`)
	numbers    = []string{"0", "1", "2", "3", "4", "5", "6", "8", "24", "-1", "2147483647", "9223372036854775807"}
	words      = strings.Fields(`input constant uniform parameter reshape transpose broadcast slice window map reduce matmul place gather
		scatter conv maxpool softmax standardise normalise size tap foreign view put add max div cast exp lt fp32 bf16 fp16 fp64 int bool e4m3 bytes float64 uint8 BF16`)
)

func TestAChangedProgramRunsOrIsRefused(t *testing.T) {
	seeded.FewerChecks(t, 25)
	for _, path := range tampered {
		d := newTamperer(t, path)
		require.True(t, d.try(t, d.state))
		places := changeable.FindAllStringSubmatchIndex(d.state, -1)
		rapid.Check(t, func(r *rapid.T) {
			for range 5 {
				// Rapid favours small numbers, which would all be in the list of ports.
				place, choices := places[rapid.Uint32().Draw(r, "place")*2654435761%uint32(len(places))], numbers
				if place[2] < 0 {
					place, choices = place[2:], words
				}
				d.try(r, d.state[:place[2]]+rapid.SampledFrom(choices).Draw(r, "text")+d.state[place[3]:])
			}
		})
	}
}

func FuzzProgram(f *testing.F) {
	var all []tamperer
	for i, path := range tampered {
		all = append(all, newTamperer(f, path))
		f.Add(uint(i), all[i].state)
	}
	f.Fuzz(func(t *testing.T, i uint, state string) { all[i%uint(len(all))].try(t, state) })
}

func TestAnOpenedModelAddsNothingToTheHeapAndOutlivesCollections(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(1, 2048), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(2048, 2048), G.WithName("w"), G.WithInit(G.Ones()))
	inputs, outputs, path := G.Nodes{x}, G.Nodes{must(G.Mul(x, w))}, filepath.Join(t.TempDir(), "model")
	require.NoError(t, converted(t, inputs, outputs).Save(path))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	opened, err := casting.Open(path)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	if runtime.GOOS != "windows" {
		require.Less(t, int(after.TotalAlloc-before.TotalAlloc), opened.WeightBytes()/10)
	}
	loaded, err := casting.LoadModel(path, inputs, outputs)
	require.NoError(t, err)
	for rows := 1; rows < 10; rows++ {
		runtime.GC()
		for _, m := range []*casting.Model{opened, loaded} {
			require.Equal(t, slices.Repeat([]float32{2048}, rows*2048), runModel(t, m, tensor.Ones(G.Float32, rows, 2048)))
		}
	}
}
