package ampgorgonia_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// newSalient has a gradient for its batch too.
func newSalient(t *testing.T, rows int) *net {
	n := &net{g: G.NewGraph()}
	n.x = named(n.g, "x", dense(tensor.Float32, wave(rows*3, 0, 1), rows, 3))
	n.params = G.Nodes{named(n.g, "w1", dense(tensor.Float32, wave(9, 1, 1), 3, 3)), named(n.g, "w2", dense(tensor.Float32, wave(6, 2, 1), 3, 2))}
	n.cost = must(G.Mean(must(G.Square(must(G.Mul(must(G.Tanh(must(G.Mul(n.x, n.params[0])))), n.params[1]))))))
	differentiate(t, n.cost, n.x, n.params[0], n.params[1])
	return n
}

func (n *net) letBatch(t *testing.T, phase float64) {
	require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(n.x.Shape().TotalSize(), phase, 1), n.x.Shape()...)))
}

func TestACheckpointLeavesOutDataThatHasAGradient(t *testing.T) {
	for firstStepped := range 2 {
		n, solver, path := newSalient(t, 4), adam(), temporary(t)
		all := n.params
		n.params = all[firstStepped:]
		vm := ampgorgonia.NewTapeMachine(n.g)
		for batch := range 1 + 2*firstStepped {
			n.letBatch(t, float64(batch))
			n.train(t, vm, fused(solver), 1)
		}
		require.NoError(t, vm.SaveCheckpoint(path))
		n.letBatch(t, 9)
		bound := slices.Clone(values(n.x))
		require.NoError(t, vm.LoadCheckpoint(path))
		require.Equal(t, bound, values(n.x))

		larger := newSalient(t, 8)
		clear(elements(larger.params[0]))
		require.NoError(t, ampgorgonia.NewTapeMachine(larger.g).LoadCheckpoint(path))
		require.Equal(t, values(all...), values(larger.params...))
		require.NoError(t, ampgorgonia.LoadWeights(path, larger.params))
	}
}

// newFactors has no data but its target, so nothing in the graph says that both factors are weights.
func newFactors(t *testing.T) *net {
	n := &net{g: G.NewGraph()}
	n.params = G.Nodes{named(n.g, "u", dense(tensor.Float32, wave(12, 0, 1), 4, 3)), named(n.g, "v", dense(tensor.Float32, wave(6, 2, 1), 3, 2))}
	n.cost = weighed(must(G.Mul(n.params[0], n.params[1])))
	differentiate(t, n.cost, n.params...)
	return n
}

func TestUnderWrapTheGradientOfAnEditedInputStillAddsUp(t *testing.T) {
	n := newFactors(t)
	vm := wrap(t, n.g, adam(), fp32)
	run(t, vm)
	once := slices.Clone(gradient(t, n.params[0]))
	copy(elements(n.params[0]), dense(tensor.Float32, wave(12, 5, 1), 12).Float32s())
	run(t, vm)
	run(t, vm)
	for i, sum := range gradient(t, n.params[0]) {
		require.InDelta(t, 3*once[i], sum, 1e-5)
	}
}

func TestACheckpointHoldsAFactorThatIsUpdatedByHand(t *testing.T) {
	n, path := newFactors(t), temporary(t)
	vm := wrap(t, n.g, adam(), fp32)
	for range 5 {
		run(t, vm)
		require.NoError(t, vm.Step(G.NodesToValueGrads(n.params[1:])))
		for i := range elements(n.params[0]) {
			elements(n.params[0])[i] *= 0.9
		}
	}
	require.NoError(t, vm.SaveCheckpoint(path))
	resumed := newFactors(t)
	require.NoError(t, wrap(t, resumed.g, adam(), fp32).LoadCheckpoint(path))
	require.Equal(t, values(n.params...), values(resumed.params...))
}

func TestABatchStaysOneThroughCheckpoints(t *testing.T) {
	slopes := func(n *net, vm *ampgorgonia.Machine) (all []float64) {
		for batch := range 3 {
			copy(elements(n.x), dense(tensor.Float32, wave(12, float64(batch+5), 1), 12).Float32s())
			n.train(t, vm, vm, 1)
			all = append(all, gradient(t, n.x)...)
		}
		return all
	}
	for steps := range 3 {
		n, path := newSalient(t, 4), temporary(t)
		vm := wrap(t, n.g, adam())
		for batch := range steps {
			n.letBatch(t, float64(batch))
			n.train(t, vm, vm, 1)
		}
		require.NoError(t, vm.SaveCheckpoint(path, n.x))
		want := slopes(n, vm)
		resumed := newSalient(t, 4)
		other := wrap(t, resumed.g, adam())
		for range 2 {
			require.NoError(t, other.LoadCheckpoint(path, resumed.x))
			require.Equal(t, want, slopes(resumed, other))
		}

		require.NoError(t, vm.SaveCheckpoint(path))
		fresh := newSalient(t, 4)
		other = wrap(t, fresh.g, adam())
		require.NoError(t, other.LoadCheckpoint(path))
		require.NoError(t, other.SaveCheckpoint(path))
		require.NoError(t, ampgorgonia.LoadWeights(path, fresh.params), "the file has no batch")
	}
}
