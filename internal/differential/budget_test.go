package differential

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/scaler"
)

// underBudget returns the bits of a model's gradients, and the memory of its activations.
func underBudget(t *testing.T, m *model, budget int, opts ...ampgorgonia.Option) (bits []uint64, used int) {
	vm, err := ampgorgonia.Wrap(m.g, G.NewVanillaSolver(), append(opts, ampgorgonia.WithMemoryBudget(budget))...)
	if err != nil {
		return nil, must(strconv.Atoi(regexp.MustCompile(`is (\d+) bytes`).FindStringSubmatch(err.Error())[1]))
	}
	used = must(vm.Explain()).Memory.Activations
	require.NoError(t, vm.RunAll(), m.text)
	require.NoError(t, vm.Close())
	for _, p := range m.params {
		grad := must(p.node.Grad())
		for _, x := range numbers(t, grad) {
			bits = append(bits, math.Float64bits(x))
		}
		G.ZeroValue(grad)
	}
	return bits, used
}

func TestGradientsKeepTheirBitsUnderTheLeastBudget(t *testing.T) {
	t.Setenv("AMP_DEBUG", "tiles")
	shrunk := 0
	for _, seed := range seeds(graphs()) {
		m := build(seed, func(g *graph) []string { return slices.Concat(randomOps(g), randomOps(g), randomOps(g), randomOps(g)) })
		if len(m.params) == 0 {
			continue
		}
		opts := []ampgorgonia.Option{ampgorgonia.WithPrecision(precisions[seed%4].dtype), ampgorgonia.WithScaler(scaler.None())}
		if *withGPU {
			opts = append(opts, ampgorgonia.WithDevice(cuda.GPU(0)))
		}
		want, whole := underBudget(t, m, math.MaxInt, opts...)
		if _, least := underBudget(t, m, 0, opts...); least < whole {
			shrunk++
			got, used := underBudget(t, m, least, opts...)
			require.Equal(t, least, used)
			require.Equal(t, want, got, "seed %d\n%s", seed, m.text)
		}
	}
	t.Log(shrunk, "graphs had kernels repeated")
	require.Greater(t, shrunk, graphs()/20)
}
