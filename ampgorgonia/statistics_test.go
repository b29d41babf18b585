//go:build !oldgorgonia

package ampgorgonia_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// normOf is a batch norm of one channel, on the given batch.
type normOf struct {
	net
	op *G.BatchNormOp
}

func newNormOf(t *testing.T, trains bool, batch ...float64) *normOf {
	g := G.NewGraph()
	n := &normOf{net: net{g: g}}
	if trains { // so that the node IDs differ from those of an inference graph
		input(g, []float64{0, 0}, 2)
	}
	n.x = named(g, "x", dense(tensor.Float32, batch, len(batch), 1))
	n.params = G.Nodes{named(g, "gain", dense(tensor.Float32, []float64{1}, 1, 1)), named(g, "shift", dense(tensor.Float32, []float64{0}, 1, 1))}
	var err error
	n.logits, _, _, n.op, err = G.BatchNorm(n.x, n.params[0], n.params[1], 1, 1e-5)
	require.NoError(t, err)
	if trains {
		n.cost = weighed(n.logits)
		differentiate(t, n.cost, n.params...)
	}
	return n
}

func TestStatisticsTravelWithTheWeights(t *testing.T) {
	log := warnings(t)
	trained, checkpoint, weights := newNormOf(t, true, 1, 2, 3, 4), temporary(t), temporary(t)
	vm := wrap(t, trained.g, G.NewAdamSolver(G.WithLearnRate(0)))
	trained.train(t, vm, vm, 1)
	require.NoError(t, vm.SaveCheckpoint(checkpoint))
	require.NoError(t, ampgorgonia.SaveWeights(weights, trained.params, dtypes.BFloat16))

	for name, load := range map[string]func(n *normOf, vm *ampgorgonia.Machine) error{
		"weights":                 func(n *normOf, _ *ampgorgonia.Machine) error { return ampgorgonia.LoadWeights(weights, n.params) },
		"weights of a checkpoint": func(n *normOf, _ *ampgorgonia.Machine) error { return ampgorgonia.LoadWeights(checkpoint, n.params) },
		"a checkpoint":            func(_ *normOf, vm *ampgorgonia.Machine) error { return vm.LoadCheckpoint(checkpoint) },
	} {
		for _, trains := range []bool{false, true} {
			n := newNormOf(t, trains, 4, 2.5)
			require.NoError(t, G.Let(n.params[0], dense(tensor.Float32, []float64{9}, 1, 1)))
			vm := wrap(t, n.g, nil, evalMode)
			require.NoError(t, load(n, vm), name)
			run(t, vm)
			require.InDeltaSlice(t, []float64{1.161892, 0}, values(n.logits), 1e-5, name)
		}
	}
	require.Empty(t, log.String())
}

func TestStatisticsGoByNameNotByOrder(t *testing.T) {
	build := func(names ...string) (G.Nodes, map[string]*G.BatchNormOp) {
		g, ops := G.NewGraph(), map[string]*G.BatchNormOp{}
		var params G.Nodes
		for _, name := range names {
			gain := named(g, name, dense(tensor.Float32, []float64{1, 1}, 1, 2))
			x := input(g, wave(8, float64(name[0]), 1), 4, 2)
			_, _, _, op, err := G.BatchNorm(x, must(G.Add(gain, constant(1))), input(g, []float64{0, 0}, 1, 2), 0.5, 1e-5)
			require.NoError(t, err)
			params, ops[name] = append(params, gain), op
		}
		return params, ops
	}
	params, want := build("a", "b")
	run(t, wrap(t, params[0].Graph(), nil))
	path := temporary(t)
	require.NoError(t, ampgorgonia.SaveWeights(path, params, tensor.Float32))
	params, got := build("b", "a")
	require.NoError(t, ampgorgonia.LoadWeights(path, params))
	require.NotEqual(t, statistics(want["a"]), statistics(want["b"]))
	require.Equal(t, statistics(want["a"], want["b"]), statistics(got["a"], got["b"]))
}

func TestPartOfAModelTakesOnlyItsOwnStatistics(t *testing.T) {
	m, path := newTwoNorms(t, tensor.Float32), temporary(t)
	vm := wrap(t, m.g, adam())
	m.train(t, vm, vm, 1)
	first := statistics(m.norms[0])
	require.NoError(t, ampgorgonia.SaveWeights(path, m.params[:3], tensor.Float32))
	m.train(t, vm, vm, 1)
	second := statistics(m.norms[1])
	require.NoError(t, ampgorgonia.LoadWeights(path, m.params[:3]))
	require.Equal(t, append(first, second...), statistics(m.norms...))
}

func TestUntrainedStatisticsAreSaidToBe(t *testing.T) {
	log, n := warnings(t), newNormOf(t, false, 4, 2.5)
	vm := wrap(t, n.g, nil, evalMode)
	run(t, vm)
	run(t, vm)
	require.InDeltaSlice(t, []float64{4, 2.5}, values(n.logits), 1e-4)
	require.Equal(t, 1, strings.Count(log.String(), "never set"))
	require.Contains(t, log.String(), "gain")

	_, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.logits})
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(log.String(), "never set"))

	require.NoError(t, ampgorgonia.LoadWeights("testdata/v1/weights.safetensors", newTwoNorms(t, tensor.Float32).params))
	require.Contains(t, log.String(), "the file has no statistics")
}

func TestReadingAGraphLeavesItsStatistics(t *testing.T) {
	warnings(t)
	n := newNormOf(t, true, 1, 2, 3, 4)
	_, _, err := casting.Rewrite(n.g)
	require.NoError(t, err)
	_, _, err = casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.logits})
	require.NoError(t, err)
	vm := wrap(t, n.g, adam())
	_, err = vm.Explain()
	require.NoError(t, err)
	_, err = vm.Audit()
	require.NoError(t, err)
	run(t, wrap(t, n.g, nil, evalMode))
	require.Equal(t, []float64{0, 0}, statistics(n.op))
}

func TestASkipAfterResumingTakesBackTheRunsBeforeIt(t *testing.T) {
	steady, path := newTwoNorms(t, tensor.Float32), temporary(t)
	vm := wrap(t, steady.g, adam())
	steady.train(t, vm, vm, 2)
	want := statistics(steady.norms...)
	run(t, vm)
	require.NoError(t, vm.SaveCheckpoint(path))

	resumed := newTwoNorms(t, tensor.Float32)
	vm = wrap(t, resumed.g, adam())
	require.NoError(t, vm.LoadCheckpoint(path))
	require.NotEqual(t, want, statistics(resumed.norms...))
	resumed.x.Value().Data().([]float32)[0] = nan
	resumed.train(t, vm, vm, 1)
	require.Equal(t, want, statistics(resumed.norms...))
}

func TestASkipDoesNotTakeBackALoad(t *testing.T) {
	m, path := newTwoNorms(t, tensor.Float32), temporary(t)
	vm := wrap(t, m.g, adam())
	m.train(t, vm, vm, 1)
	want := statistics(m.norms...)
	require.NoError(t, ampgorgonia.SaveWeights(path, m.params, tensor.Float32))
	m.train(t, vm, vm, 1)
	run(t, vm)
	require.NoError(t, ampgorgonia.LoadWeights(path, m.params))
	m.x.Value().Data().([]float32)[0] = nan
	m.train(t, vm, vm, 1)
	require.Equal(t, want, statistics(m.norms...))
}

func TestNormsWithOneScaleKeepTheirOwnStatistics(t *testing.T) {
	build := func() (params G.Nodes, ops []*G.BatchNormOp) {
		g := G.NewGraph()
		params = G.Nodes{named(g, "gain", dense(tensor.Float32, []float64{1, 1}, 1, 2)), named(g, "shift", dense(tensor.Float32, []float64{0, 0}, 1, 2))}
		for _, phase := range []float64{1, 2} {
			_, _, _, op, err := G.BatchNorm(input(g, wave(8, phase, 1), 4, 2), params[0], params[1], 0.5, 1e-5)
			require.NoError(t, err)
			ops = append(ops, op)
		}
		return params, ops
	}
	params, want := build()
	run(t, wrap(t, params[0].Graph(), nil))
	path := temporary(t)
	require.NoError(t, ampgorgonia.SaveWeights(path, params, tensor.Float32))
	params, got := build()
	require.NoError(t, ampgorgonia.LoadWeights(path, params))
	require.NotEqual(t, statistics(want[0]), statistics(want[1]))
	require.Equal(t, statistics(want...), statistics(got...))
}
