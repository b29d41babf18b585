package ampgorgonia_test

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/optim"
)

// newHalfNet is a regression whose parameters have the given dtype.
func newHalfNet(t *testing.T, dt tensor.Dtype, width int) *net {
	n := &net{g: G.NewGraph()}
	n.x = named(n.g, "x", dense(tensor.Float32, wave(8*width, 0, 1), 8, width))
	h := n.x
	for i := range 2 {
		n.params = append(n.params, named(n.g, fmt.Sprint("w", i), dense(dt, wave(width*width, float64(i), 1/math.Sqrt(float64(width))), width, width)))
		h = must(G.Tanh(must(G.Mul(h, must(casting.Cast(n.params[i], tensor.Float32))))))
	}
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(h, n.x))))))
	differentiate(t, n.cost, n.params...)
	return n
}

var leanStates = []struct {
	params  tensor.Dtype
	options []optim.Option
	bytes   int
}{
	{tensor.Float32, nil, 16},
	{dtypes.BFloat16, nil, 16},
	{tensor.Float32, []optim.Option{optim.WithMoments(dtypes.BFloat16)}, 12},
	{dtypes.BFloat16, []optim.Option{optim.WithMoments(dtypes.BFloat16)}, 12},
	{dtypes.BFloat16, []optim.Option{optim.WithMasterCopies(false)}, 12},
	{dtypes.Float16, []optim.Option{optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)}, 12},
	{dtypes.BFloat16, []optim.Option{optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)}, 8},
}

func ownAdam(t *testing.T, opts ...optim.Option) *optim.Adam {
	solver, err := optim.NewAdam(opts...)
	require.NoError(t, err)
	return solver
}

func liveHeap() int {
	var stats runtime.MemStats
	for range 5 { // a new tensor lingers, and what a cleanup drops goes in the next round
		runtime.GC()
		time.Sleep(60 * time.Millisecond)
	}
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestExplainCountsTheStateThatIsThere(t *testing.T) {
	const width = 1024
	before := liveHeap()
	for _, state := range leanStates {
		n := newHalfNet(t, state.params, width)
		vm := wrap(t, n.g, ownAdam(t, state.options...))
		n.train(t, vm, vm, 2)
		plan, err := vm.Explain()
		require.NoError(t, err)
		require.Equal(t, state.bytes*2*width*width, plan.Memory.Weights+plan.Memory.Gradients+plan.Memory.Moments)
		require.InDelta(t, state.bytes, float64(liveHeap()-before-plan.Memory.Activations)/(2*width*width), 1)
		require.NoError(t, vm.Close())
	}
}

func TestLeanStateResumesToTheSameBits(t *testing.T) {
	for _, state := range leanStates {
		start := func(opts ...ampgorgonia.Option) (*net, *ampgorgonia.Machine) {
			n := newHalfNet(t, state.params, 70)
			return n, wrap(t, n.g, ownAdam(t, state.options...), opts...)
		}
		path := temporary(t)
		n, vm := start(ampgorgonia.WithSeed(5))
		costs := n.train(t, vm, vm, 10)
		require.Less(t, costs[9], costs[0])
		require.NoError(t, vm.SaveCheckpoint(path))
		n.train(t, vm, vm, 10)

		resumed, other := start(ampgorgonia.WithThreads(1))
		require.NoError(t, other.LoadCheckpoint(path))
		resumed.train(t, other, other, 10)
		require.True(t, bytes.Equal(checkpointBytes(t, vm), checkpointBytes(t, other)))

		// A solver with other options carries on from it.
		wider := newHalfNet(t, state.params, 70)
		plain := wrap(t, wider.g, ownAdam(t))
		require.NoError(t, plain.LoadCheckpoint(path))
		wider.train(t, plain, plain, 10)
		require.InEpsilon(t, values(n.cost)[0], values(wider.cost)[0], 0.005)
	}
}

func TestRoundingByChanceFollowsTheSeedAndSkipsWithTheStep(t *testing.T) {
	lean := leanStates[len(leanStates)-1]
	trained := func(seed uint64, badBatch bool) []float64 {
		n := newHalfNet(t, lean.params, 30)
		vm := wrap(t, n.g, ownAdam(t, lean.options...), ampgorgonia.WithSeed(seed))
		n.train(t, vm, vm, 3)
		if x := n.x.Value().Data().([]float32); badBatch {
			good := x[0]
			x[0] = float32(math.NaN())
			n.train(t, vm, vm, 1)
			x[0] = good
		}
		n.train(t, vm, vm, 3)
		return values(n.params...)
	}
	require.Equal(t, trained(1, false), trained(1, true))
	require.NotEqual(t, trained(1, false), trained(2, false))
}
