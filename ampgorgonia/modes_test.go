//go:build !oldgorgonia

package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestSetTrainingBeforeTheFirstRun(t *testing.T) {
	n := newNormOf(t, true, 1, 3)
	run(t, tape(&n.net, true))
	gathered := statistics(n.op)

	vm := tape(&n.net, true, fp32)
	require.NoError(t, n.op.SetTraining(false))
	require.NoError(t, G.Let(n.x, dense(n.x.Dtype(), []float64{10, 20}, 2, 1)))
	run(t, vm)
	require.Equal(t, gathered, statistics(n.op))
	require.Equal(t, []float64{2, 2}, gathered)
	require.InDeltaSlice(t, []float64{8 / math.Sqrt2, 18 / math.Sqrt2}, values(n.logits), 1e-3)
}

func TestAFrozenNormIsFrozenInTheGraphsThatShareIt(t *testing.T) {
	for name, machine := range map[string]func(n *sized) *ampgorgonia.Machine{
		"Wrap":           func(n *sized) *ampgorgonia.Machine { return wrap(t, n.g, nil) },
		"NewTapeMachine": func(n *sized) *ampgorgonia.Machine { return tape(&n.net, true) },
	} {
		n, smaller, solver := newSized(t, 8, true), newSized(t, 5, true), fused(adam())
		vm := machine(n)
		n.train(t, vm, solver, 2)
		require.NoError(t, n.op.SetTraining(false))
		gathered := statistics(n.op)
		shared := smaller.share(t, vm)
		smaller.train(t, shared, solver, 2)
		n.train(t, vm, solver, 1)
		require.Equal(t, gathered, statistics(n.op), name)
		require.Equal(t, gathered, statistics(smaller.op), name)
	}
}
