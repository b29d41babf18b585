package mpi_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/scaler"
)

// runWith puts a number in one rank's batch.
func (n *net) runWith(rank int, x float32) {
	n.feed()
	if n.Rank() == rank {
		n.x.Value().Data().([]float32)[3] = x
	}
	require.NoError(n, n.tryRun())
}

var nan = float32(math.NaN())

func TestANaNOnOneRankSkipsTheStepOnAll(t *testing.T) {
	for size := 2; size <= 4; size++ {
		on(t, size, func(r rank) {
			culprit := r.Size() - 1
			n := r.net(spec{}).wrap(adam(), fp16, ampgorgonia.WithMaxSkips(3)).train(2, 2)
			before, scale := n.weights(), n.vm.Stats().Scale

			n.runWith(culprit, nan) // in a run that exchanges nothing
			n.train(1)
			n.runWith(culprit, nan)
			require.NoError(r, n.tryStep())
			require.Equal(r, ampgorgonia.Stats{Scale: scale, Steps: 4, Skipped: 2, LastSkipped: true}, n.vm.Stats())

			n.runWith(culprit, nan)
			require.Equal(r, make([]float64, len(before)), n.gradients())
			n.run(1)
			err := n.tryStep()
			require.ErrorContains(r, err, fmt.Sprintf(`NaN first appeared at node "x" on rank %d, in an input`, culprit))
			var cause *ampgorgonia.NonFiniteError
			require.ErrorAs(r, err, &cause)
			require.Equal(r, culprit, cause.Rank)
			require.Equal(r, n.x, cause.Node)
			require.Equal(r, before, n.weights())

			require.NotEqual(r, before, n.train(1).weights())
			r.requireSame(n.weights())
		})
	}
}

func TestANaNThatOneRanksProgramAdds(t *testing.T) {
	on(t, 3, func(r rank) {
		n := r.net(spec{}).wrap(adam(), ampgorgonia.WithMaxSkips(1)).train(1)
		before := n.weights()
		n.run(1)
		require.NoError(r, n.vm.Download())
		if grad, _ := n.params[0].Grad(); r.Rank() == 1 {
			grad.Data().([]float32)[0] = nan // in rank 0's shard
		}
		require.NoError(r, n.vm.Upload())
		require.ErrorContains(r, n.tryStep(), `node "w1" on rank 1, in the program's own change`)
		require.Equal(r, before, n.weights())
	})
}

func TestAnOverflowOnOneRankLowersTheScaleOnAll(t *testing.T) {
	on(t, 3, func(r rank) {
		n := r.net(spec{}).wrap(adam(), fp16).train(1)
		scale := n.vm.Stats().Scale
		n.feed()
		if r.Rank() == 1 {
			n.y.Value().Data().([]float32)[0] = 1000
		}
		require.NoError(r, errors.Join(n.tryRun(), n.tryStep()))
		require.Equal(r, ampgorgonia.Stats{Scale: scale / 2, Steps: 2, Skipped: 1, LastSkipped: true}, n.vm.Stats())
	})
}

func TestHealingHappensOnAllRanks(t *testing.T) {
	on(t, 3, func(r rank) {
		n := r.net(spec{}).wrap(adam(), fp16, ampgorgonia.WithHealing(nil), ampgorgonia.WithScaler(scaler.None())).train(1)
		explain := func() string {
			plan, err := n.vm.Explain()
			require.NoError(r, err)
			return plan.String()
		}
		before := explain()
		for range 4 {
			n.runWith(2, 1e6)
			require.NoError(r, n.tryStep())
			require.NoError(r, r.Group().Same([]string{explain(), fmt.Sprint(n.vm.Stats())}))
		}
		require.NotEqual(r, before, explain())
		require.False(r, n.vm.Stats().LastSkipped)
		r.requireSame(n.weights())
	})
}

func TestWhatOneRanksCheckMovesIsMovedOnAll(t *testing.T) {
	on(t, 3, func(r rank) {
		half := ampgorgonia.WithPolicy(casting.Policy{Ops: map[string]casting.Class{"matmul": casting.Half}})
		n := r.net(spec{}).wrap(G.NewVanillaSolver(G.WithLearnRate(1e-6)), half).train(2)
		moved := func() string {
			plan, err := n.vm.Explain()
			require.NoError(r, err)
			return fmt.Sprint(plan.Moved)
		}
		require.Equal(r, "[]", moved())
		for _, reach := range []float32{0, 100} { // the second brings a check on one rank
			x := n.x.Value().Data().([]float32)
			for i := range x {
				if r.Rank() == 1 && reach > 0 {
					x[i] = 0.3 + x[i]/1000
					n.y.Value().Data().([]float32)[0] = reach
				}
			}
			n.vm.Reset()
			require.NoError(r, errors.Join(n.vm.RunAll(), n.tryStep()))
			require.NoError(r, r.Group().Same([]string{moved(), fmt.Sprint(n.vm.Stats())}))
		}
		require.NotEqual(r, "[]", moved())
		require.Zero(r, n.vm.Stats().Skipped)
		r.requireSame(n.weights())
	})
}

func TestRanksThatDifferGetErrors(t *testing.T) {
	on(t, 3, func(r rank) {
		odd := r.Rank() == 2
		either := func(usual, other func(*net, *G.Node) *G.Node) spec {
			if odd {
				return spec{middle: other}
			}
			return spec{middle: usual}
		}
		wider := func(n *net, h *G.Node) *G.Node { return must(G.Mul(h, n.param("more", 31, 31))) }
		require.ErrorContains(r, r.net(either(nil, wider)).wrap(adam()).tryRun(), `rank 0 has "w2" of fp32[31 2], but rank 2 has "more"`)
		require.ErrorContains(r, r.net(either(nil, dropout)).wrap(adam()).tryRun(), "models differ: rank 0 has ops")
		precision := []ampgorgonia.Option{fp32, fp32, fp16}[r.Rank()]
		require.ErrorContains(r, r.net(spec{}).wrap(adam(), precision).tryRun(), "rank 2 has the precision fp16")

		n := r.net(spec{}).wrap(G.NewAdamSolver(G.WithLearnRate(float64(1 + r.Rank()/2))))
		n.run(1)
		require.ErrorContains(r, n.tryStep(), "steps differ")

		n = r.net(spec{}).wrap(adam()).train(1)
		n.run(1)
		if odd {
			require.ErrorContains(r, n.vm.SaveCheckpoint(filepath.Join(r.TempDir(), "file")), "rank 0 is in Step, but rank 2 is in SaveCheckpoint")
		} else {
			require.ErrorContains(r, n.tryStep(), "rank 0 is in Step, but rank 2 is in SaveCheckpoint")
		}
		require.NoError(r, n.tryStep())

		if odd {
			require.NoError(r, G.Let(n.params[0], wave(tensor.Float32, 5, width, 31)))
		}
		require.ErrorContains(r, n.tryRun(), `weights differ: rank 0 has "w1"`)
	})
}

func TestAFailedRunFailsOnAllRanks(t *testing.T) {
	on(t, 2, func(r rank) {
		n := r.net(spec{}).wrap(adam(), ampgorgonia.WithVMOptions(G.WithNaNWatch())).train(1)
		n.feed()
		if r.Rank() == 1 {
			n.x.Value().Data().([]float32)[0] = nan
		}
		require.ErrorContains(r, n.tryRun(), `NaN first appeared at node "x"`)
		require.False(r, n.train(1).vm.Stats().LastSkipped)
		r.requireSame(n.weights())
	})
}

func TestARankInItsStepWaitsForOneWhoseFurtherRunFails(t *testing.T) {
	on(t, 2, func(r rank) {
		for stage := 1; stage <= 3; stage++ {
			n := r.net(spec{stage: stage}).wrap(adam(), ampgorgonia.WithVMOptions(G.WithNaNWatch())).train(1)
			before := n.weights()
			if n.run(1); r.Rank() == 1 {
				n.x.Value().Data().([]float32)[0] = nan
				require.ErrorContains(r, n.tryRun(), "skips the next")
			}
			require.NoError(r, n.tryStep())
			require.Equal(r, ampgorgonia.Stats{Scale: 1, Steps: 2, Skipped: 1, LastSkipped: true}, n.vm.Stats())
			require.Equal(r, before, n.weights())
			require.False(r, n.train(1).vm.Stats().LastSkipped)
			r.requireSame(n.weights())
		}
	})
}

func TestARankThatLeavesAfterAFailedRunIsNamedWithItsError(t *testing.T) {
	on(t, 2, func(r rank) {
		n := r.net(spec{}).wrap(adam(), ampgorgonia.WithVMOptions(G.WithNaNWatch())).train(1)
		if n.run(1); r.Rank() == 1 {
			n.x.Value().Data().([]float32)[0] = nan
			require.Error(r, n.tryRun())
			return
		}
		require.Regexp(r, `(?s)on rank 1: .*NaN.*rank 1 is in Close`, n.tryStep())
	})
}

func TestARankThatLeavesEarly(t *testing.T) {
	on(t, 3, func(r rank) {
		n := r.net(spec{}).wrap(adam()).train(1)
		if r.Rank() != 1 {
			require.ErrorContains(r, n.tryRun(), "rank 1 is in Close")
		}
	})
}
