//go:build !oldgorgonia

package ampgorgonia_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/optim"
)

// The files in testdata/v1 were written by the first release, from the models here. sequels.json
// holds what that release went on to compute.

// twoNorms is a model with two batch norms, and an input that is state but no parameter.
type twoNorms struct {
	net
	carried *G.Node
	norms   []*G.BatchNormOp
}

func newTwoNorms(t *testing.T, dt tensor.Dtype) *twoNorms {
	g := G.NewGraph()
	m := &twoNorms{net: net{g: g, x: named(g, "x", dense(dt, wave(32, 0, 1), 8, 4))}}
	m.carried = named(g, "carried", dense(dt, wave(32, 9, 0.1), 8, 4))
	m.logits = must(G.Add(m.x, m.carried))
	for i, layer := range []string{"first", "second"} {
		w := named(g, layer+".w", dense(dt, wave(16, float64(i+1), 1), 4, 4))
		gain := named(g, layer+".gain", dense(dt, wave(4, float64(i+3), 1), 1, 4))
		shift := named(g, layer+".shift", dense(dt, wave(4, float64(i+5), 1), 1, 4))
		normed, _, _, op, err := G.BatchNorm(must(G.Mul(m.logits, w)), gain, shift, 0.25, 1e-5)
		require.NoError(t, err)
		m.logits = must(G.Tanh(normed))
		m.params = append(m.params, w, gain, shift)
		m.norms = append(m.norms, op)
	}
	m.cost = weighed(m.logits)
	differentiate(t, m.cost, m.params...)
	return m
}

func statistics(norms ...*G.BatchNormOp) (all []float64) {
	for _, op := range norms {
		mean, variance := op.Stats()
		all = append(all, numbers(mean)...)
		all = append(all, numbers(variance)...)
	}
	return all
}

// saga is a training run that was saved.
type saga struct {
	vm     *ampgorgonia.Machine
	others G.Nodes
	step   func()
	state  func() []float64
}

var sagas = map[string]func(t *testing.T) saga{
	"two-solvers-between-runs": func(t *testing.T) saga {
		m := newTwoNorms(t, tensor.Float64)
		vm := wrap(t, m.g, adam(), fp32)
		own, err := optim.NewAdamW(optim.WithLearnRate(0.02))
		require.NoError(t, err)
		second := vm.Solver(own)
		return saga{vm, G.Nodes{m.carried}, func() {
			run(t, vm)
			require.NoError(t, vm.Step(G.NodesToValueGrads(m.params[:3])))
			require.NoError(t, second.Step(G.NodesToValueGrads(m.params[3:])))
			run(t, vm)
		}, func() []float64 { return append(values(m.params...), statistics(m.norms...)...) }}
	},
	"half-parameter": func(t *testing.T) saga {
		g := G.NewGraph()
		w := named(g, "w", dense(dtypes.BFloat16, []float64{1, -2, 0.25}, 3))
		n := &net{params: G.Nodes{w}, cost: must(G.Sum(must(G.Square(must(casting.Cast(w, tensor.Float32))))))}
		differentiate(t, n.cost, w)
		vm := wrap(t, g, G.NewAdamSolver(G.WithLearnRate(3e-4)))
		return saga{vm, nil, func() { n.train(t, vm, vm, 1) }, func() []float64 { return values(w) }}
	},
	"healed": func(t *testing.T) saga {
		n := newOverflowing(t)
		vm := wrap(t, n.g, G.NewAdamSolver(G.WithLearnRate(5e-7)), fp16, ampgorgonia.WithHealing(quiet()))
		return saga{vm, nil, func() { n.train(t, vm, vm, 1) }, func() []float64 {
			return append(values(n.cost), float64(vm.Stats().Skipped), vm.Stats().Scale)
		}}
	},
	"momentum-left-out": func(t *testing.T) saga {
		m := newTwoNorms(t, tensor.Float32)
		vm := wrap(t, m.g, G.NewMomentum(G.WithLearnRate(0.01)), fp32)
		return saga{vm, nil, func() { m.train(t, vm, vm, 1) }, func() []float64 { return append(values(m.params...), statistics(m.norms...)...) }}
	},
}

func sequels(t *testing.T) (recorded map[string][]float64) {
	require.NoError(t, json.Unmarshal(read(t, "testdata/v1/sequels.json"), &recorded))
	return recorded
}

func TestVersion1CheckpointsCarryOn(t *testing.T) {
	for name, begin := range sagas {
		t.Run(name, func(t *testing.T) {
			s := begin(t)
			require.NoError(t, s.vm.LoadCheckpoint("testdata/v1/"+name+".safetensors", s.others...))
			for range 5 {
				s.step()
			}
			require.InEpsilonSlice(t, sequels(t)[name], s.state(), 1e-3)
		})
	}
}

func TestVersion1WeightsAndModel(t *testing.T) {
	warnings(t)
	m := newTwoNorms(t, tensor.Float32)
	model, err := casting.LoadModel("testdata/v1/model.safetensors", G.Nodes{m.x}, G.Nodes{m.logits})
	require.NoError(t, err)
	outputs, err := model.Run(m.x.Value())
	require.NoError(t, err)
	require.InDeltaSlice(t, sequels(t)["model"], numbers(outputs[0]), 1e-5)

	require.NoError(t, ampgorgonia.LoadWeights("testdata/v1/weights.safetensors", m.params))
	require.Equal(t, sequels(t)["weights"], values(m.params...))
}

func tensorsOf(t *testing.T, path string) map[string][]byte {
	file, err := store.Load(path)
	require.NoError(t, err)
	all := map[string][]byte{}
	for _, stored := range file.Tensors {
		all[stored.Name], err = stored.Read()
		require.NoError(t, err)
	}
	return all
}

func TestVersion1CheckpointsOpenWhole(t *testing.T) {
	renamed := strings.NewReplacer(
		"batchnorm/0/mean", "running/mean/first.gain", "batchnorm/0/variance", "running/variance/first.gain",
		"batchnorm/1/mean", "running/mean/second.gain", "batchnorm/1/variance", "running/variance/second.gain")
	for name, begin := range sagas {
		s, old, path := begin(t), "testdata/v1/"+name+".safetensors", temporary(t)
		s.step()
		require.NoError(t, s.vm.LoadCheckpoint(old, s.others...))
		require.NoError(t, s.vm.SaveCheckpoint(path, s.others...))
		now := tensorsOf(t, path)
		for name, data := range tensorsOf(t, old) {
			require.Equal(t, data, now[renamed.Replace(name)], name)
		}
	}
}

func TestVersion1StatisticsGoWithTheWeights(t *testing.T) {
	const path = "testdata/v1/momentum-left-out.safetensors"
	m := newTwoNorms(t, tensor.Float32)
	require.NoError(t, ampgorgonia.LoadWeights(path, m.params))
	_, variance := m.norms[1].Stats()
	require.Equal(t, tensorsOf(t, path)["amp/batchnorm/1/variance"], variance.(*tensor.Dense).Raw)
}

// The file is between two runs, so it has gradients and statistics to take back.
func TestVersion2CheckpointOpensWhole(t *testing.T) {
	const stored = "testdata/checkpoint-v2.safetensors"
	s, path := sagas["two-solvers-between-runs"](t), temporary(t)
	require.NoError(t, s.vm.LoadCheckpoint(stored, s.others...))
	require.Equal(t, map[string]string{"epoch": "3"}, s.vm.Metadata())
	require.NoError(t, s.vm.SaveCheckpoint(path, s.others...))
	require.Equal(t, tensorsOf(t, stored), tensorsOf(t, path))
	for range 5 {
		s.step()
	}
	require.InEpsilonSlice(t, sequels(t)["two-solvers-between-runs"], s.state(), 1e-3)
}
