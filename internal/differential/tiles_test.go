//go:build !oldgorgonia

package differential

import (
	"cmp"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

// tiled holds models with several tiles of 64 rows, and masks that wipe out columns in blocks of 64.
var tiled = map[string]func(g *graph){
	"attention":        func(g *graph) { g.attention(3, 70, 33, nil) },
	"causal attention": func(g *graph) { g.attention(2, 135, 135, func(i []int) bool { return i[2] <= i[1] }) },
	"a sliding window": func(g *graph) {
		g.attention(1, 150, 200, func(i []int) bool { return i[1] <= i[2] && i[2] < i[1]+30 })
	},
	"a long sequence, in parts": func(g *graph) { g.attention(1, 530, 70, func(i []int) bool { return i[2] <= i[1]/8 }) },
	"padded sequences":          func(g *graph) { g.attention(2, 20, 140, func(i []int) bool { return i[2] < 139-100*i[0] }) },
	"a loss by labels": func(g *graph) {
		const rows, classes = 67, 301
		labels := make([]int, rows+3) // not in order, and some twice
		for i := range labels {
			labels[i] = i*5%rows*classes + i%rows*7%classes
		}
		logs := g.logits(rows, classes)
		flat := g.add(func() (*G.Node, error) { return G.Reshape(logs.node, []int{rows * classes}) }, func(_ *evaluation, x []array) array { return x[0] }, logs)
		g.byIndices(hide(flat), labels, 0)
	},
	"a loss with its logits published": func(g *graph) {
		g.reduce("Mean", g.logits(70, 45), 1)
		for _, t := range g.terms {
			t.hidden = false
		}
	},
	"a loss by sums": func(g *graph) { g.reduce("Mean", g.logits(70, 45), 1) },
}

func hide(t *term) *term {
	t.hidden = true
	return t
}

func (g *graph) attention(batch, queries, keys int, sees func(i []int) bool) {
	const width = 5
	times := func(x, y *term, flip bool) *term {
		return g.add(func() (*G.Node, error) { return G.BatchedMatMul(x.node, y.node, false, flip) }, func(_ *evaluation, x []array) array {
			if flip {
				return product(x[0], permuted(x[1], []int{0, 2, 1}), queries, width, keys)
			}
			return product(x[0], x[1], queries, keys, width)
		}, x, y)
	}
	scores := hide(times(g.small(batch, queries, width), g.input(batch, keys, width), true))
	mask := generate(scores.value.shape, func(i []int) float64 { return -1e9 * truth(sees != nil && !sees(i)) })
	weights := g.add(func() (*G.Node, error) {
		if sees == nil {
			return G.SoftMax(scores.node)
		}
		return G.SoftMax(must(G.Add(scores.node, G.NodeFromAny(g.g, g.tensor(mask), G.WithName("mask")))))
	}, softmaxTwin(2, fromZero, func(a array) array { return combine(a, mask, func(x, y float64) float64 { return x + y }) }), scores)
	times(hide(weights), g.input(batch, keys, width), false)
}

// logits returns the log-softmax of a layer with a bias.
func (g *graph) logits(rows, classes int) *term {
	x, bias := hide(g.mulOf(g.small(rows, 9), g.input(9, classes))), g.input(1, classes)
	biased := g.add(func() (*G.Node, error) { return G.BroadcastAdd(x.node, bias.node, nil, []byte{0}) }, func(_ *evaluation, x []array) array {
		return generate(x[0].shape, func(i []int) float64 { return x[0].at(i...) + x[1].at(i...) })
	}, x, bias)
	logSoftmax := func(x *G.Node, axes ...int) (*G.Node, error) { return G.Log(must(G.SoftMax(x, axes...))) }
	return hide(g.softmaxOf(hide(biased), 1, logSoftmax, math.Log))
}

func TestTiles(t *testing.T) {
	if testing.Short() {
		t.Skip("the reference is slow")
	}
	t.Setenv("AMP_DEBUG", "verify,tiles")
	for name, fill := range tiled {
		t.Run(name, func(t *testing.T) {
			m := buildLarge(1, fill)
			require.Contains(t, kernels(t, m), "tiled")
			require.NotContains(t, kernels(t, m), "exp")
			var c tally
			c.check(t, 1, m, onEveryKernelSet(t)...)
			require.NotContains(t, c.gradients, 0)
		})
	}
}

func TestTilesGiveTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	t.Setenv("AMP_DEBUG", "tiles,generate,schedule")
	requireSameBits(t, tiled)
	requireSameBitsOf(t, "several heads, each in parts", buildLarge(2, func(g *graph) {
		g.attention(3, 790, 70, func(i []int) bool { return i[2] <= i[1]/8+i[0] })
	}))
}

func TestRandomGraphsInTiles(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify,tiles")
	between := []string{"Add", "HadamardProd", "BroadcastAdd", "BroadcastHadamardDiv", "Tanh", "Log", "Reshape", "Sum", "Max", "Transpose", "ByIndices"}
	var c tally
	inTiles := 0
	n := cmp.Or(*graphsFlag, fullGraphs) // few are tiled, so a small sample would tell little
	for _, seed := range seeds(4 * n) {
		m := build(seed, func(g *graph) []string {
			g.chained = true
			product := pick(g, "Mul", "BatchedMatMul")
			return []string{product, pick(g, between...), "SoftMax", pick(g, between...), pick(g, product, "Mean")}
		})
		if m.cost == nil {
			continue
		}
		if strings.Contains(kernels(t, m), "tiled") {
			inTiles++
			c.check(t, seed, m, wrapped)
		}
	}
	require.Greater(t, inTiles, n/10)
}

func kernels(t *testing.T, m *model) string {
	vm, err := ampgorgonia.Wrap(m.g, G.NewVanillaSolver(), ampgorgonia.WithPublished(), ampgorgonia.WithProfile(), ampgorgonia.WithPrecision(dtypes.BFloat16))
	require.NoError(t, err, m.text)
	defer func() { require.NoError(t, vm.Close()) }()
	return vm.Profile().String()
}
