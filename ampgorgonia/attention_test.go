package ampgorgonia_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// attention is heads that share a mask, with a cost.
type attention struct {
	g                  *G.ExprGraph
	q, k, v, mask, out *G.Node
}

// newAttention masks the scores with the given function, and applies middle to the weights.
func newAttention(t *testing.T, heads, tokens, width int, masking func(scores, mask *G.Node) *G.Node, middle func(*G.Node) *G.Node) *attention {
	g := G.NewGraph()
	operand := func(phase float64) *G.Node { return input(g, wave(heads*tokens*width, phase, 1), heads, tokens, width) }
	a := &attention{g: g, q: operand(0), k: operand(1), v: operand(2), mask: input(g, make([]float64, tokens*tokens), 1, tokens, tokens)}
	scores := must(G.Mul(must(G.BatchedMatMul(a.q, a.k, false, true)), constant(0.3)))
	a.out = must(G.BatchedMatMul(middle(must(G.SoftMax(masking(scores, a.mask)))), a.v))
	differentiate(t, must(G.Sum(must(G.HadamardProd(a.out, operand(3))))), a.q, a.k, a.v)
	return a
}

func addMask(scores, mask *G.Node) *G.Node { return must(G.BroadcastAdd(scores, mask, nil, []byte{0})) }

func asItIs(x *G.Node) *G.Node { return x }

func (a *attention) setMask(at func(query, key int) float32) {
	tokens := a.mask.Shape()[1]
	for i, mask := 0, elements(a.mask); i < len(mask); i++ {
		mask[i] = at(i/tokens, i%tokens)
	}
}

func elements(n *G.Node) []float32 { return n.Value().Data().([]float32) }

func causal(hidden float32) func(query, key int) float32 {
	return func(query, key int) float32 {
		if key > query {
			return hidden
		}
		return 0
	}
}

// results returns the output and the gradients of one run, and clears those.
func (a *attention) results(t *testing.T, vm G.VM) []float64 {
	run(t, vm)
	all := values(a.out)
	for _, n := range (G.Nodes{a.q, a.k, a.v}) {
		all = append(all, gradient(t, n)...)
		grad, _ := n.Grad()
		G.ZeroValue(grad)
	}
	return all
}

func requireAlike(t *testing.T, want, got []float64) {
	require.Len(t, got, len(want))
	for i, x := range want {
		if same := x == got[i] || math.IsNaN(x) && math.IsNaN(got[i]); !same && !(math.Abs(x-got[i]) <= 2e-5*(1+math.Abs(x))) {
			require.Failf(t, "the tiles differ", "element %d is %v, not %v", i, got[i], x)
		}
	}
}

// The masks follow each other in one machine, and each has to give what it gives without tiles.
func TestMaskedTilesAreSkippedOnlyWhereThatChangesNothing(t *testing.T) {
	const tokens, width = 200, 6
	infinity := float32(math.Inf(1))
	hiding := func(hidden float32, row int) func(query, key int) float32 {
		return func(query, key int) float32 {
			return causal(hidden)(map[bool]int{true: -1, false: query}[query == row], key)
		}
	}
	a := newAttention(t, 4, tokens, width, addMask, asItIs)
	t.Setenv("AMP_DEBUG", "nofusion")
	plain := wrap(t, a.g, adam(), fp32)
	t.Setenv("AMP_DEBUG", "tiles")
	tiled := wrap(t, a.g, adam(), fp32, ampgorgonia.WithProfile())
	require.Contains(t, fmt.Sprint(tiled.Profile()), "tiled")
	const lastKey = (tokens - 1) * width
	for _, c := range []struct {
		name   string
		mask   func(query, key int) float32
		target *G.Node
		at     int
		value  float32
	}{
		{name: "causal", mask: causal(-1e9)},
		{name: "causal by -Inf", mask: causal(-infinity)},
		{name: "none", mask: causal(0)},
		{name: "backwards", mask: func(query, key int) float32 { return causal(-1e4)(key, query) }},
		{name: "a row wholly masked", mask: hiding(-1e9, 3)},
		{name: "a row wholly masked by -Inf", mask: hiding(-infinity, 70)},
		{name: "all masked", mask: func(int, int) float32 { return -1e9 }},
		{name: "a NaN in the mask", mask: causal(-1e9), target: a.mask, at: tokens - 1, value: float32(math.NaN())},
		{name: "a score that outweighs the mask", mask: causal(-0x1p10), target: a.k, at: lastKey, value: 0x1p20},
		{name: "a masked key that is infinite", mask: causal(-1e9), target: a.k, at: lastKey, value: infinity},
		{name: "a masked value that is infinite", mask: causal(-1e9), target: a.v, at: lastKey, value: infinity},
		{name: "a query that is infinite", mask: causal(-1e9), target: a.q, value: infinity},
	} {
		t.Run(c.name, func(t *testing.T) {
			a.setMask(c.mask)
			if c.target != nil {
				defer func(old float32) { elements(c.target)[c.at] = old }(elements(c.target)[c.at])
				elements(c.target)[c.at] = c.value
			}
			requireAlike(t, a.results(t, plain), a.results(t, tiled))
		})
	}
}

func TestTiledAttentionAsPeopleWriteIt(t *testing.T) {
	for name, c := range map[string]struct {
		masking func(scores, mask *G.Node) *G.Node
		middle  func(*G.Node) *G.Node
		hidden  float32
	}{
		"dropout": {addMask, func(x *G.Node) *G.Node { return must(G.Dropout(x, 0.3)) }, -1e9},
		"capped scores": {func(scores, mask *G.Node) *G.Node {
			return addMask(must(G.Mul(must(G.Tanh(scores)), constant(3))), mask)
		}, asItIs, -1e9},
		"a mask of ones": {func(scores, mask *G.Node) *G.Node {
			kept := must(G.BroadcastHadamardProd(scores, must(G.Sub(constant(1), mask)), nil, []byte{0}))
			return addMask(kept, must(G.Mul(mask, constant(-1e9))))
		}, asItIs, 1},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAttention(t, 3, 150, 4, c.masking, c.middle)
			a.setMask(causal(c.hidden))
			t.Setenv("AMP_DEBUG", "nofusion")
			want := a.results(t, wrap(t, a.g, adam(), fp32, ampgorgonia.WithSeed(1)))
			t.Setenv("AMP_DEBUG", "tiles")
			vm := wrap(t, a.g, adam(), fp32, ampgorgonia.WithSeed(1), ampgorgonia.WithProfile())
			requireAlike(t, want, a.results(t, vm))
			require.NotContains(t, fmt.Sprint(vm.Profile()), "exp")
		})
	}
}

func activations(t *testing.T, vm *ampgorgonia.Machine) int { return explain(t, vm).Memory.Activations }

func TestAttentionTakesMemoryInProportionToItsTokens(t *testing.T) {
	needs := func(tokens int) int {
		return activations(t, wrap(t, newAttention(t, 8, tokens, 32, addMask, asItIs).g, adam()))
	}
	require.LessOrEqual(t, needs(4096), 4*needs(1024))
	require.Less(t, needs(4096), 64<<20)
}

func TestAnOverflowInATileSkipsTheStep(t *testing.T) {
	t.Setenv("AMP_DEBUG", "tiles")
	a := newAttention(t, 2, 100, 4, addMask, asItIs)
	a.setMask(causal(-1e9))
	params, vm := G.Nodes{a.q, a.k, a.v}, wrap(t, a.g, adam(), fp16)
	first, moved := values(params...), 0
	for step := range 12 {
		run(t, vm)
		require.NoError(t, vm.Step(G.NodesToValueGrads(params)))
		if !slices.Equal(first, values(params...)) {
			require.Positive(t, step, "the first scale is too high for fp16")
			moved++
		}
	}
	require.Positive(t, moved)
	require.False(t, slices.ContainsFunc(values(params...), math.IsNaN))
}
