//go:build !oldgorgonia

package ampgorgonia_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/scaler"
)

var resume = flag.String("resume", "", "a checkpoint that TestResumesInANewProcess is to train on")

// stateful has every kind of state: dropout, a batch norm, moments, and a scale that keeps moving.
func stateful(t *testing.T, opts ...ampgorgonia.Option) (*net, *ampgorgonia.Machine) {
	n := newStateful(t)
	return n, wrap(t, n.g, adam(), append([]ampgorgonia.Option{fp16, ampgorgonia.WithScaler(restless(t))}, opts...)...)
}

func restless(t *testing.T) *scaler.Scaler {
	s, err := scaler.Dynamic(scaler.WithGrowthInterval(3))
	require.NoError(t, err)
	return s
}

func newStateful(t *testing.T) *net {
	g, dt := G.NewGraph(), tensor.Float32
	n := &net{g: g, x: named(g, "x", dense(dt, wave(48, 0, 1), 8, 6)), params: G.Nodes{
		named(g, "w", dense(dt, wave(24, 1, 1), 6, 4)), named(g, "gain", dense(dt, wave(4, 2, 1), 1, 4)), named(g, "shift", dense(dt, wave(4, 3, 1), 1, 4)),
	}}
	normed, _, _, _, err := G.BatchNorm(must(G.Mul(n.x, n.params[0])), n.params[1], n.params[2], 0.1, 1e-5)
	require.NoError(t, err)
	n.cost = must(G.Sum(must(G.Square(must(G.Dropout(normed, 0.3))))))
	differentiate(t, n.cost, n.params...)
	return n
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func TestResumesInANewProcess(t *testing.T) {
	if *resume != "" {
		n, vm := stateful(t, ampgorgonia.WithSeed(99))
		require.NoError(t, vm.LoadCheckpoint(*resume))
		n.train(t, vm, vm, 20)
		require.NoError(t, vm.SaveCheckpoint(*resume))
		return
	}
	for _, midStep := range []bool{false, true} {
		n, vm := stateful(t, ampgorgonia.WithSeed(5))
		resumed, steady := filepath.Join(t.TempDir(), "resumed"), filepath.Join(t.TempDir(), "steady")
		if n.train(t, vm, vm, 14); midStep {
			run(t, vm)
		}
		require.NoError(t, vm.SaveCheckpoint(resumed))
		skipped := vm.Stats().Skipped
		n.train(t, vm, vm, 20)
		require.Greater(t, vm.Stats().Skipped, skipped)
		require.NoError(t, vm.SaveCheckpoint(steady))
		output, err := exec.Command(os.Args[0], "-test.run=^TestResumesInANewProcess$", "-resume", resumed).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, read(t, steady), read(t, resumed))
	}
}

func TestVersion1ResumesInEveryPrecision(t *testing.T) {
	twin, twinVM := stateful(t)
	twin.train(t, twinVM, twinVM, 14)
	saved, stats := values(twin.params...), twinVM.Stats()
	require.NoError(t, twinVM.LoadCheckpoint("testdata/checkpoint-v1.safetensors"))
	require.InDeltaSlice(t, saved, values(twin.params...), 1e-3)
	twin.train(t, twinVM, twinVM, 1)
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n, vm := stateful(t, precision)
		require.NoError(t, vm.LoadCheckpoint("testdata/checkpoint-v1.safetensors"))
		require.Equal(t, stats, vm.Stats())
		n.train(t, vm, vm, 1)
		require.InDeltaSlice(t, values(twin.params...), values(n.params...), 3e-4)
	})
}

func TestEveryCorruptedByteIsDetected(t *testing.T) {
	whole, path := read(t, "testdata/checkpoint-v1.safetensors"), filepath.Join(t.TempDir(), "broken")
	n, vm := stateful(t)
	before := values(n.params...)
	for i := range whole {
		whole[i] ^= 1
		require.NoError(t, os.WriteFile(path, whole, 0o600))
		require.Error(t, vm.LoadCheckpoint(path), "byte %d", i)
		whole[i] ^= 1
	}
	require.Equal(t, before, values(n.params...))
	require.Zero(t, vm.Stats().Steps)
}

func TestForeignSolverIsSaidToBeLeftOut(t *testing.T) {
	n, path := newNet(t, tensor.Float64), filepath.Join(t.TempDir(), "checkpoint")
	require.NoError(t, wrap(t, n.g, G.NewVanillaSolver()).SaveCheckpoint(path))
	vm := wrap(t, n.g, G.NewBarzilaiBorweinSolver())
	n.train(t, vm, vm, 2)
	err := vm.SaveCheckpoint(path)
	require.ErrorIs(t, err, ampgorgonia.ErrIncomplete)
	require.ErrorContains(t, err, "gorgonia.BarzilaiBorweinSolver")
	other := newNet(t, tensor.Float64)
	require.NoError(t, ampgorgonia.LoadWeights(path, other.params))
	require.Equal(t, values(n.params...), values(other.params...))
}

func TestWeightsByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights")
	for _, dt := range append(precisions, tensor.Float64) {
		g := G.NewGraph()
		scalar := G.NewScalar(g, G.Float32, G.WithName("scalar"), G.WithValue(float32(3)))
		require.NoError(t, ampgorgonia.SaveWeights(path, G.Nodes{named(g, "w", dense(tensor.Float32, []float64{1, 2, 0.5, -4}, 2, 2)), scalar}, dt))
		g = G.NewGraph()
		shared := dense(tensor.Float64, make([]float64, 4), 2, 2)
		unbound := G.NewScalar(g, G.Float64, G.WithName("scalar"))
		require.NoError(t, ampgorgonia.LoadWeights(path, G.Nodes{unbound, named(g, "w", shared)}))
		require.Equal(t, []float64{3, 1, 2, 0.5, -4}, append(values(unbound), numbers(shared)...))
	}
}

func TestFailedSavesAndLoadsLoseNothing(t *testing.T) {
	n, dir := newNet(t, tensor.Float32), t.TempDir()
	path := filepath.Join(dir, "weights")
	require.NoError(t, ampgorgonia.SaveWeights(path, n.params, dtypes.Float16))
	saved := read(t, path)
	n.params[2].Value().Data().([]float32)[0] = 1e5
	require.ErrorContains(t, ampgorgonia.SaveWeights(path, n.params, dtypes.Float16), `tensor "w2": 100000 in fp16: a finite value would become Inf`)
	require.ErrorContains(t, ampgorgonia.SaveWeights(path, append(n.params, n.params[0]), dtypes.BFloat16), "not unique")
	require.Equal(t, saved, read(t, path))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)

	g := G.NewGraph()
	others := G.Nodes{named(g, "w1", dense(tensor.Float32, make([]float64, 480), 20, 24)), named(g, "w2", dense(tensor.Float32, make([]float64, 120), 5, 24)), input(g, []float64{0, 0}, 2)}
	require.ErrorContains(t, ampgorgonia.LoadWeights(path, others), `"w2" is misshapen: [24 5], not [5 24]; "x2" is missing; "b1" is surplus`)
	require.Equal(t, make([]float64, 602), values(others...))
	require.ErrorContains(t, wrap(t, n.g, adam()).LoadCheckpoint(path), "no checkpoint")
}

func TestHalfParameterResumesWithItsMaster(t *testing.T) {
	path, results := filepath.Join(t.TempDir(), "checkpoint"), [2][]float64{}
	for i := range results {
		g := G.NewGraph()
		w := named(g, "w", dense(dtypes.BFloat16, []float64{1, 1}, 2))
		n := &net{params: G.Nodes{w}, cost: must(G.Sum(must(casting.Cast(w, tensor.Float32))))}
		differentiate(t, n.cost, w)
		vm := wrap(t, g, G.NewAdamSolver(G.WithLearnRate(1e-4)))
		if i == 0 {
			n.train(t, vm, vm, 15)
			require.Equal(t, []float64{1, 1}, values(w))
			require.NoError(t, vm.SaveCheckpoint(path))
		} else {
			require.NoError(t, vm.LoadCheckpoint(path))
		}
		n.train(t, vm, vm, 15)
		results[i] = values(w)
	}
	require.Equal(t, [2][]float64{{1 - 0x1p-8, 1 - 0x1p-8}, {1 - 0x1p-8, 1 - 0x1p-8}}, results)
}

func TestEverySolverResumes(t *testing.T) {
	for name, solver := range fusedSolvers {
		for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
			path, steady, resumed := temporary(t), newTwoNorms(t, dt), newTwoNorms(t, dt)
			vm, resumedVM := wrap(t, steady.g, solver()), wrap(t, resumed.g, solver())
			steady.train(t, vm, vm, 3)
			require.NoError(t, vm.SaveCheckpoint(path), name)
			require.NoError(t, resumedVM.LoadCheckpoint(path))
			require.Equal(t, steady.train(t, vm, vm, 3), resumed.train(t, resumedVM, resumedVM, 3), name)
		}
	}
}

func TestLoadingUndoesAllThatCameSince(t *testing.T) {
	n, start, again := newOverflowing(t), temporary(t), temporary(t)
	vm := wrap(t, n.g, G.NewAdamSolver(G.WithLearnRate(5e-7)), fp16, ampgorgonia.WithHealing(quiet()))
	require.NoError(t, vm.SaveCheckpoint(start))
	first := fmt.Sprint(n.train(t, vm, vm, 8), vm.Stats())
	require.NoError(t, vm.SetMetadata(map[string]string{"epoch": "1"}))
	run(t, vm)

	require.NoError(t, vm.LoadCheckpoint(start))
	require.NoError(t, vm.SaveCheckpoint(again))
	require.Equal(t, read(t, start), read(t, again))
	require.Empty(t, vm.Metadata())
	require.Equal(t, first, fmt.Sprint(n.train(t, vm, vm, 8), vm.Stats()), "the nodes must need healing again")
}

func TestMetadataTravels(t *testing.T) {
	_, vm := stateful(t)
	metadata, path := map[string]string{"epoch": "7", "": "“\n"}, temporary(t)
	require.NoError(t, vm.SetMetadata(metadata))
	require.ErrorContains(t, vm.SetMetadata(map[string]string{"bytes": "\xff"}), "not UTF-8")
	require.NoError(t, vm.SaveCheckpoint(path))
	_, vm = stateful(t)
	require.NoError(t, vm.LoadCheckpoint(path))
	require.Equal(t, metadata, vm.Metadata())
}

func TestCheckpointOfOtherSolvers(t *testing.T) {
	log, n, path := warnings(t), newNet(t, tensor.Float32), temporary(t)
	vm := wrap(t, n.g, adam())
	n.train(t, vm, vm, 2)
	require.NoError(t, vm.SaveCheckpoint(path))
	require.ErrorContains(t, wrap(t, n.g, nil).LoadCheckpoint(path), "more solvers than the machine's 0")
	require.NoError(t, wrap(t, n.g, G.NewRMSPropSolver()).LoadCheckpoint(path))
	require.Contains(t, log.String(), "starts afresh")

	// What a solver has gathered on a stock machine is ours only after a step.
	solver := G.NewMomentum()
	n.train(t, G.NewTapeMachine(n.g, G.BindDualValues(n.params...), G.TraceExec()), solver, 1)
	vm = wrap(t, n.g, solver)
	require.ErrorIs(t, vm.SaveCheckpoint(path), ampgorgonia.ErrIncomplete)
	n.train(t, vm, vm, 1)
	require.NoError(t, vm.SaveCheckpoint(path))
}

func TestLoadsIntoWeightsThatHaveNoValues(t *testing.T) {
	n, path := newRegression(t), temporary(t)
	vm := wrap(t, n.g, adam())
	n.train(t, vm, vm, 2)
	require.NoError(t, vm.SaveCheckpoint(path, n.g.ByName("x")...))
	blank := newRegression(t)
	blank.g.UnbindAll()
	blankVM := wrap(t, blank.g, adam())
	require.NoError(t, blankVM.LoadCheckpoint(path, blank.g.ByName("x")...))
	require.Equal(t, n.train(t, vm, vm, 3), blank.train(t, blankVM, blankVM, 3))
}
