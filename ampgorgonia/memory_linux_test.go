//go:build !race

package ampgorgonia_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestMemoryRunningOutIsAnError(t *testing.T) {
	alone(t, "ulimit -v 6000000", func() {
		const side = 100_000
		g := G.NewGraph()
		column := input(g, make([]float64, 2*side), side, 2)
		square := must(G.Mul(column, must(G.Transpose(column))))
		thin := must(G.Mul(square, column))
		require.ErrorContains(t, wrap(t, g, nil, ampgorgonia.WithPublished(thin)).RunAll(), "the activations: allocating 2000") // and a few MB that depend on the kernels
		require.ErrorContains(t, wrap(t, g, nil, ampgorgonia.WithPublished(square)).RunAll(), "allocating 40000.0 MB")
	})
}

func TestMemoryRunningOutLittleByLittleIsAnError(t *testing.T) {
	alone(t, "ulimit -v 3000000", func() {
		const side = 2048 // 16 MB
		n := &net{g: G.NewGraph()}
		h := zeros(n.g, "x", 2, side)
		for i := range 40 {
			n.params = append(n.params, zeros(n.g, fmt.Sprint("w", i), side, side))
			h = must(G.Mul(h, n.params[i]))
		}
		differentiate(t, must(G.Sum(h)), n.params...)
		vm, err := ampgorgonia.Wrap(n.g, adam())
		if err == nil {
			err = vm.RunAll()
		}
		if err == nil {
			err = vm.Step(G.NodesToValueGrads(n.params))
		}
		require.ErrorContains(t, err, "allocating")
	})
}
