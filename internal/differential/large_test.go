package differential

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// large holds models whose sizes reach the paths that small ones cannot.
var large = map[string]func(g *graph){
	"a long sum of prime length": func(g *graph) { g.reduce("Mean", g.input(2, 10007), 1) },
	"a long maximum":             func(g *graph) { g.reduce("Max", g.input(8192), 0) },
	"tall column sums":           func(g *graph) { g.reduce("Mean", g.input(2, 3000, 5), 1) },
	"a wide softmax":             func(g *graph) { g.softmaxOf(g.input(2, 5003), 1, G.SoftMax, fromZero) },
	"a tall product, whose gradient is summed in parts": func(g *graph) {
		g.softmaxOf(g.mulOf(g.input(4100, 5), g.input(5, 3)), 1, G.SoftMax, fromZero)
	},
	"a recurrence that shares its weight": func(g *graph) {
		h, w := g.input(9, 20), g.input(20, 20)
		for range 5 {
			h = g.softmaxOf(g.mulOf(h, w), 1, G.SoftMax, fromZero)
		}
	},
	"a convolution of many pixels": func(g *graph) {
		g.convOf(g.input(8, 2, 24, 24), g.input(3, 2, 3, 3), window{[]int{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}, []int{24, 24}})
	},
	"strided convolutions of many channels, whose filters are turned": func(g *graph) {
		x := g.convOf(g.small(2, 11, 9, 10), g.small(37, 11, 3, 3), window{[]int{3, 3}, []int{1, 1}, []int{2, 1}, []int{1, 1}, []int{5, 10}})
		g.convOf(x, g.small(9, 37, 3, 2), window{[]int{3, 2}, []int{2, 0}, []int{2, 3}, []int{2, 2}, []int{3, 3}})
	},
	"a convolution whose windows are read where they lie": func(g *graph) {
		g.convOf(g.small(1, 64, 2, 8), g.small(3, 64, 3, 3), window{[]int{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}, []int{2, 8}})
	},
	"upsampled images, padded at their margins": func(g *graph) {
		g.convOf(g.upsampleOf(g.input(1, 5, 58, 59), 2), g.small(1, 5, 1, 2), window{[]int{1, 2}, []int{1, 1}, []int{3, 3}, []int{1, 1}, []int{40, 40}})
	},
}

func buildLarge(seed uint64, fill func(g *graph)) *model {
	return build(seed, func(g *graph) []string {
		g.maxCount = 1 << 20
		fill(g)
		return nil
	})
}

// onEveryKernelSet returns a runner for each set that this processor has.
func onEveryKernelSet(t *testing.T) (runners []runner) {
	for _, name := range []string{"amx", "avx512bf16", "avx512", "avx2", "neonbf16", "neon", "portable"} {
		t.Setenv("AMP_KERNELS", name)
		if _, err := cpu.Backend(); err != nil || *withGPU && runners != nil {
			continue
		}
		runners = append(runners, func(t *testing.T, m *model, dt tensor.Dtype, shown []*term) (values, grads []G.Value) {
			t.Setenv("AMP_KERNELS", name)
			return wrapped(t, m, dt, shown)
		})
	}
	return runners
}

func TestLargeShapes(t *testing.T) {
	if testing.Short() {
		t.Skip("the reference is slow")
	}
	t.Setenv("AMP_DEBUG", "verify")
	for name, fill := range large {
		t.Run(name, func(t *testing.T) {
			var c tally
			c.check(t, 1, buildLarge(1, fill), onEveryKernelSet(t)...)
			require.Positive(t, c.gradients[0])
		})
	}
}

// A GPU then copies a few windows at a time.
func TestConvolutionsByBands(t *testing.T) {
	if !*withGPU {
		t.Skip("needs -gpu")
	}
	t.Setenv("AMP_DEBUG", "verify,tiles")
	for name, fill := range large {
		if strings.Contains(name, "convolution") {
			var c tally
			c.check(t, 1, buildLarge(1, fill), wrapped)
			require.Positive(t, c.gradients[0], name)
		}
	}
}

func TestSameBitsOnAnyNumberOfThreads(t *testing.T) {
	t.Setenv("AMP_DEBUG", "schedule")
	requireSameBits(t, large)
}

func TestRandomGraphsHaveTheSameBitsSideBySide(t *testing.T) {
	t.Setenv("AMP_DEBUG", "schedule")
	for _, seed := range seeds(graphs() / 20) {
		requireSameBitsOf(t, fmt.Sprint("seed ", seed), build(seed, randomOps))
	}
}

func requireSameBits(t *testing.T, models map[string]func(g *graph)) {
	for name, fill := range models {
		requireSameBitsOf(t, name, buildLarge(2, fill))
	}
}

func requireSameBitsOf(t *testing.T, name string, m *model) {
	sameBits := func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) }
	for _, precision := range precisions {
		var want [][]float64
		for _, threads := range []int{1, 2, 7, 16, 64} {
			stop := cores.Pretend(threads)
			values, grads := wrapped(t, m, precision.dtype, []*term{m.cost})
			stop()
			for i, v := range append(values, grads...) {
				if threads == 1 {
					want = append(want, numbers(t, v))
				}
				require.True(t, slices.EqualFunc(want[i], numbers(t, v), sameBits), "%s in %v on %d threads", name, precision.dtype, threads)
			}
		}
	}
}

func TestGeneratedCodeOnEveryKernelSet(t *testing.T) {
	if *withGPU {
		t.Skip("a GPU has no interpreter")
	}
	runners := onEveryKernelSet(t)
	t.Setenv("AMP_DEBUG", "verify,generate")
	var c tally
	for _, seed := range seeds(graphs() / 20) {
		c.check(t, seed, build(seed, randomOps), runners...)
	}
	require.Positive(t, c.gradients[0])
}
