//go:build !oldgorgonia

package mpi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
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
