//go:build go1.24

package casting_test

import (
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
)

func TestModelHasHalfWeightsAndFreesTheGraph(t *testing.T) {
	n := newConvnet()
	vm, err := ampgorgonia.Wrap(n.g, nil)
	require.NoError(t, err)
	require.NoError(t, vm.RunAll())
	input, want := n.x.Value(), n.logits.Value().Data()

	model, _, err := casting.ConvertModel(G.Nodes{n.x}, G.Nodes{n.logits})
	require.NoError(t, err)
	require.Equal(t, 2*(54+27*27+27*5)+4*27, model.WeightBytes(), "all but the bias take two bytes")
	original := weak.Make(n.params[1].Value().(*tensor.Dense))
	for range 5 {
		runtime.GC()
	}
	require.Nil(t, original.Value())

	var callers sync.WaitGroup
	for range 8 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for range 50 {
				if outputs, err := model.Run(input); assert.NoError(t, err) {
					assert.InDeltaSlice(t, want, outputs[0].Data(), 0.03)
				}
			}
		}()
	}
	callers.Wait()
	_, err = model.Run()
	require.ErrorContains(t, err, "1 inputs, but was given 0")
	_, err = model.Run(tensor.Ones(tensor.Float32, 3))
	require.ErrorContains(t, err, `input "x": its shape`)
}

func TestOutputsAreFreedInTheEnd(t *testing.T) {
	outputs, err := rowSums(t).Run(tensor.Ones(tensor.Float32, 1, 4))
	require.NoError(t, err)
	memory := weak.Make(&outputs[0].(*tensor.Dense).Raw[0])
	require.Eventually(t, func() bool {
		runtime.GC()
		return memory.Value() == nil
	}, time.Minute, 50*time.Millisecond)
}
