//go:build !oldgorgonia

package mpi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestRunningStatisticsAreAveragedAndTakenBack(t *testing.T) {
	on(t, 3, func(r rank) {
		var op *G.BatchNormOp
		s := spec{middle: func(n *net, h *G.Node) (normed *G.Node) {
			var err error
			normed, _, _, op, err = G.BatchNorm(h, n.param("gain", 1, 31), n.param("shift", 1, 31), 0.25, 1e-5)
			require.NoError(r, err)
			return normed
		}}
		statistics := func() (means, variances []float64) {
			mean, variance := op.Stats()
			return numbers(mean), numbers(variance)
		}
		r.alone().net(s).wrap(adam(), fp32).train(1)
		want, _ := statistics()

		n := r.net(s).wrap(adam(), fp32).train(1)
		means, _ := statistics()
		require.InDeltaSlice(r, want, means, 1e-6)

		n.train(2)
		means, variances := statistics()
		r.requireSame(slices.Concat(means, variances))
		n.run(2)
		n.runWith(1, nan)
		require.NoError(r, n.tryStep())
		meansAfter, variancesAfter := statistics()
		require.Equal(r, slices.Concat(means, variances), slices.Concat(meansAfter, variancesAfter))
	})
}

func TestSharedMachines(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(r rank) []float64 {
			n, twin, judge := r.net(spec{}).wrap(adam(), fp32), r.net(spec{}), r.net(spec{})
			var err error
			twin.vm, err = n.vm.Share(twin.g, twin.params)
			require.NoError(r, err)
			defer func() { require.NoError(r, twin.vm.Close()) }()
			twin.train(1)
			n.run(1)
			if r.Rank() == 0 { // which needs no other rank
				judge.vm, err = n.vm.Share(judge.g, judge.params, ampgorgonia.WithVMOptions(G.EvalMode()))
				require.NoError(r, err)
				judge.run(2)
				require.NoError(r, judge.vm.Close())
			}
			twin.train(1, 1)
			return n.train(1).weights()
		}
		got := trained(r)
		require.InDeltaSlice(r, trained(r.alone()), got, 2e-6)
		r.requireSame(got)
	})
}

// lookedUp adds a row of a table that a product reads too.
func lookedUp(n *net, h *G.Node) *G.Node {
	table, rows := n.param("table", 31, 31), make([]int, h.Shape()[0])
	for i := range rows {
		rows[i] = (i + 5*n.Rank()) % 4
	}
	indices := G.NodeFromAny(n.g, tensor.New(tensor.WithBacking(rows)), G.WithName("rows"))
	return must(G.Tanh(must(G.Mul(must(G.Add(h, must(G.ByIndices(table, indices, 0)))), table))))
}

func TestBatchNormsAndLookupsAtTheLaterStages(t *testing.T) {
	for size := 2; size <= 4; size++ {
		on(t, size, func(r rank) {
			trained := func(stage int) []float64 {
				var op *G.BatchNormOp
				n := r.net(spec{stage: stage, middle: func(n *net, h *G.Node) (normed *G.Node) {
					var err error
					normed, _, _, op, err = G.BatchNorm(lookedUp(n, h), n.param("gain", 1, 31), n.param("shift", 1, 31), 0.25, 1e-5)
					require.NoError(r, err)
					return normed
				}})
				n.wrap(adam(), fp32).train(1, 2, 2, 1)
				mean, variance := op.Stats()
				return slices.Concat(n.weights(), numbers(mean), numbers(variance))
			}
			for _, stage := range laterStages {
				require.InDeltaSlice(r, trained(1), trained(stage), 1e-5)
			}
		})
	}
}
