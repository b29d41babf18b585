package ampgorgonia_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestACheckpointNoticesAChangeAnywhereInALargeUntrainedWeight(t *testing.T) {
	const rows, columns = 300, 256
	machineOn := func(fixed []float64) *ampgorgonia.Machine {
		g := G.NewGraph()
		base := named(g, "base", dense(tensor.Float32, fixed, rows, columns))
		head := named(g, "head", dense(tensor.Float32, wave(columns*2, 1, 0.1), columns, 2))
		x := named(g, "x", dense(tensor.Float32, wave(2*rows, 2, 1), 2, rows))
		differentiate(t, must(G.Sum(must(G.Mul(must(G.Mul(x, base)), head)))), head)
		return wrap(t, g, adam(), fp32)
	}
	fixed, path := wave(rows*columns, 0, 0.1), temporary(t)
	require.NoError(t, machineOn(fixed).SaveCheckpoint(path))
	require.NoError(t, machineOn(fixed).LoadCheckpoint(path))
	for _, at := range []int{0, len(fixed) / 2, len(fixed) - 1} {
		changed := slices.Clone(fixed)
		changed[at]++
		require.ErrorContains(t, machineOn(changed).LoadCheckpoint(path), `untrained weight "base"`, "element %d", at)
	}
}

func TestAStepOfTwoModelsIsCountedAsSkippedInBoth(t *testing.T) {
	var machines []*ampgorgonia.Machine
	var params G.Nodes
	solver := adam()
	for i, x := range []float64{math.Inf(1), 1} {
		g := G.NewGraph()
		w := named(g, []string{"a", "b"}[i], dense(tensor.Float32, []float64{1, 2}, 2))
		differentiate(t, must(G.Sum(must(G.HadamardProd(w, input(g, []float64{x, 1}, 2))))), w)
		vm := wrap(t, g, solver, fp32)
		run(t, vm)
		machines, params = append(machines, vm), append(params, w)
	}
	require.NoError(t, ampgorgonia.Step(solver, G.NodesToValueGrads(params)))
	require.Equal(t, []float64{1, 2, 1, 2}, values(params...))
	for _, vm := range machines {
		require.Equal(t, ampgorgonia.Stats{Scale: 1, Steps: 1, Skipped: 1, LastSkipped: true}, vm.Stats())
	}
}

func TestMetadataSetOnANewGraphWinsOverTheInherited(t *testing.T) {
	n, solver := newNet(t, tensor.Float32), fused(adam())
	first := ampgorgonia.NewTapeMachine(n.g)
	require.NoError(t, first.SetMetadata(map[string]string{"epoch": "1"}))
	n.train(t, first, solver, 2)
	require.NoError(t, first.Close())

	second := ampgorgonia.NewTapeMachine(newNetOn(t, tensor.Float32, n.weights()).g)
	require.NoError(t, second.SetMetadata(map[string]string{"epoch": "2"}))
	run(t, second)
	require.GreaterOrEqual(t, second.Stats().Steps, 2)
	require.Equal(t, map[string]string{"epoch": "2"}, second.Metadata())
}

func TestGraphsOfTheSameTensorsDrawDifferentNumbersSideBySide(t *testing.T) {
	shared := dense(tensor.Float32, wave(16, 0, 1), 16)
	draw := func() (next func() []float64) {
		g := G.NewGraph()
		w, noise := named(g, "w", shared), G.UniformRandomNode(g, tensor.Float32, 0, 1, 16)
		differentiate(t, must(G.Sum(must(G.HadamardProd(w, noise)))), w)
		vm := ampgorgonia.NewTapeMachine(g)
		return func() []float64 {
			run(t, vm)
			return slices.Clone(gradient(t, w))
		}
	}
	first, second := draw(), draw()
	var seen [][]float64
	for range 3 {
		for _, next := range []func() []float64{first, second} {
			drawn := next()
			require.NotContains(t, seen, drawn)
			seen = append(seen, drawn)
		}
	}
}
