//go:build !oldgorgonia

package casting_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

func TestPositionsAfterACacheMayLeaveOutTheFirstRows(t *testing.T) {
	build := func(past, tokens int) *decoder {
		d := newDecoder("plain", 1, past, tokens)
		d.out = addToRows(d.out, slice(fixed(d.x.Graph(), "table", tableRows, width), G.S(past+2, past+2+tokens)))
		return d
	}
	whole, state := build(0, 12), build(5, 9).convert(t, inFP32).NewState()
	want := must(whole.convert(t, inFP32).Run(whole.x.Value()))[0]
	for first := 0; first < 12; first += 4 {
		requireClose(t, part(want, first, 4), must(state.Run(part(whole.x.Value(), first, 4)))[0], 1e-4)
	}
}

func TestAnyOutputMayLieAlongACache(t *testing.T) {
	d := &decoder{x: wave(G.NewGraph(), "x", 1, 1, 7, width), rows: 1, past: 5, tokens: 7}
	outputs := G.Nodes{must(G.Tanh(d.x)), must(G.Neg(d.cached(d.x, "all")))}
	state := converted(t, G.Nodes{d.x}, outputs, append(d.states, inFP32, casting.WithVarying(d.x, 1))...).NewState()
	want := wave(G.NewGraph(), "x", -1, 1, 7, width).Value()
	for first := 0; first < 6; first += 2 {
		requireClose(t, part(want, 0, first+2), must(state.Run(part(d.x.Value(), first, 2)))[1], 1e-6)
	}
}

func TestCachesThatGrowByDifferentLengthsAreRefused(t *testing.T) {
	g := G.NewGraph()
	d, x, y := &decoder{rows: 1, past: 5}, wave(g, "x", 1, 1, 7, width), wave(g, "y", 1, 1, 7, width)
	out := must(G.Add(must(G.Max(d.cached(x, "xs"), 1)), must(G.Max(d.cached(y, "ys"), 1))))
	_, _, err := casting.ConvertModel(G.Nodes{x, y}, G.Nodes{out}, append(d.states, casting.WithVarying(x, 1), casting.WithVarying(y, 1))...)
	require.ErrorContains(t, err, `the cache "ys" grows to`)
}

func TestACacheTakesOnlyOneNewPart(t *testing.T) {
	g := G.NewGraph()
	x, cache := wave(g, "x", 1, 1, 7, width), wave(g, "cache", 1, 1, 5, width)
	all := must(G.Concat(1, cache, x, must(G.Tanh(x))))
	_, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{must(G.Max(all, 1))}, casting.WithVarying(x, 1), casting.WithState(cache, all))
	require.ErrorContains(t, err, "and one more node")
}

func TestAStateRefusesAnotherShapeOfAsManyElements(t *testing.T) {
	g := G.NewGraph()
	x, sum := wave(g, "x", 1, 2, 6, width), wave(g, "sum", 1, 2, 6, width)
	next := must(G.Add(sum, x))
	state := must(convertVarying(x, must(G.Neg(next)), casting.WithState(sum, next))).NewState()
	must(state.Run(zeros(2, 3, width)))
	_, err := state.Run(zeros(3, 2, width))
	require.ErrorContains(t, err, "the same rows and sizes")
}

// Once each row has its own scale, the elements look like a causal mask. The input has no value, so no trial refuses it before it is FP8.
func TestARunningMeanInFP8IsRefused(t *testing.T) {
	x := G.NewTensor(G.NewGraph(), G.Float32, 3, G.WithShape(2, 6, width), G.WithName("x"))
	shares := tabulated(x.Graph(), "shares", 6, 6, func(i, j int) float64 { return math.Exp(causal(0)(i, j)) / float64(i+1) })
	_, err := convertVarying(x, must(G.Add(x, mixTokens(shares, x))), casting.WithWeights(dtypes.Float8E4M3))
	require.ErrorContains(t, err, `cannot vary: node "shares"`)
}

func TestFP8KeepsTheDifferencesOfWeightsFarBelowZero(t *testing.T) {
	g := G.NewGraph()
	x, ones := G.NewMatrix(g, G.Float32, G.WithShape(2, width), G.WithName("x")), tensor.Ones(G.Float32, 2, width)
	out := must(G.Mul(x, tabulated(g, "w", width, 80, func(i, j int) float64 { return math.Sin(float64(j*j+7*i)) - float64(30*i) })))
	model := converted(t, G.Nodes{x}, G.Nodes{out}, casting.WithPrecision(dtypes.Float16), casting.WithWeights(dtypes.Float8E4M3))
	require.InDeltaSlice(t, runModel(t, converted(t, G.Nodes{x}, G.Nodes{out}, inFP32), ones), runModel(t, model, ones), 0.3)
}

func TestALogSoftmaxRunsAtOtherSizes(t *testing.T) {
	for axis := 1; axis <= 2; axis++ {
		x, out := layered([]string{"dense"}, 2, 6)
		model := must(convertVarying(x, must(G.LogSoftMax(out, axis)), inFP32))
		x, out = layered([]string{"dense"}, 3, 9)
		requireLikeItsGraph(t, model, x, must(G.LogSoftMax(out, axis)), 2e-5, inFP32)
	}
}

func TestABroadcastOfSeveralRowsRunsAtOtherSizes(t *testing.T) {
	build := func(tokens int) (x, out *G.Node) {
		x, _ = layered(nil, 1, tokens)
		_, repeated, err := G.Broadcast(x, fixed(x.Graph(), "pair", 1, 2, width), G.NewBroadcastPattern(nil, []byte{1}))
		return x, spread(x, must(G.Sum(must(repeated, err), 1)))
	}
	x, out := build(6)
	model := must(convertVarying(x, out, inFP32))
	x, out = build(9)
	requireLikeItsGraph(t, model, x, out, 2e-5, inFP32)
}

func TestAGradientKeepsItsSizes(t *testing.T) {
	x, out := layered([]string{"dense"}, 2, 6)
	_, err := convertVarying(x, must(G.Grad(must(G.Sum(out)), x))[0])
	require.ErrorContains(t, err, "holds a gradient here")
}
