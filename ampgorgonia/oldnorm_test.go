//go:build oldgorgonia

package ampgorgonia_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
)

// oldNorm normalises one channel whose pixels are 1 and 3, so their unbiased variance is 4/3.
func oldNorm(t *testing.T) (y, scale *G.Node, op *G.BatchNormOp) {
	g := G.NewGraph()
	x, scale := input(g, []float64{1, 3, 1, 3}, 2, 1, 1, 2), input(g, []float64{1, 1, 1, 1}, 2, 1, 1, 2)
	y, _, _, op, err := G.BatchNorm(x, scale, input(g, make([]float64, 4), 2, 1, 1, 2), 0.25, 1e-9)
	require.NoError(t, err)
	return y, scale, op
}

var evaluatedOldNorm = []float64{-0.866, 0.866, -0.866, 0.866}

func TestOldBatchNormIsOursAndItsStatisticsAreSaved(t *testing.T) {
	y, scale, _ := oldNorm(t)
	differentiate(t, weighed(y), scale)
	still := func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(0)) }
	vm, path := wrap(t, y.Graph(), still()), temporary(t)
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.NotContains(t, plan.String(), "foreign")
	for range 8 {
		run(t, vm)
		require.NoError(t, vm.Step(G.NodesToValueGrads(G.Nodes{scale})))
	}
	require.NoError(t, vm.SaveCheckpoint(path))

	y, scale, op := oldNorm(t)
	differentiate(t, weighed(y), scale)
	require.NoError(t, wrap(t, y.Graph(), still()).LoadCheckpoint(path))
	op.SetTesting()
	require.InDeltaSlice(t, evaluatedOldNorm, evaluate(t, y), 1e-3)
}

func TestOldBatchNormEvaluatesWithWhatStockHasGathered(t *testing.T) {
	y, _, op := oldNorm(t)
	stock := G.NewTapeMachine(y.Graph())
	for range 3 {
		run(t, stock)
	}
	op.SetTesting()
	require.InDeltaSlice(t, evaluatedOldNorm, evaluate(t, y), 1e-3)
}

const stockAdamIsRight = false
