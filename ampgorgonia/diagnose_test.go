package ampgorgonia_test

import (
	"bytes"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// planted builds two layers with a fault between them, and returns the weights and the culprit.
func planted(t *testing.T, fault func(x, hidden *G.Node) (next, culprit *G.Node)) (params G.Nodes, culprit *G.Node) {
	g := G.NewGraph()
	x := input(g, wave(48, 0, 1), 8, 6)
	params = G.Nodes{input(g, wave(36, 1, 0.5), 6, 6), input(g, wave(36, 2, 0.5), 6, 6)}
	next, culprit := fault(x, must(G.Mul(x, params[0])))
	// This -Inf does no harm, and must get no blame.
	mask := input(g, slices.Repeat([]float64{math.Inf(-1), 1, 0, -1, 2, 0}, 8), 8, 6)
	differentiate(t, must(G.Mean(must(G.Square(must(G.SoftMax(must(G.Add(mask, must(G.Mul(next, params[1])))))))))), params...)
	return params, culprit
}

func TestFaultsAreTraced(t *testing.T) {
	for name, c := range map[string]struct {
		fault   func(x, hidden *G.Node) (next, culprit *G.Node)
		phase   ampgorgonia.Phase
		nan     bool
		cure    string
		curable bool
	}{
		"a NaN in the data": {func(x, hidden *G.Node) (_, _ *G.Node) {
			x.Value().Data().([]float32)[7] = nan
			return hidden, x
		}, ampgorgonia.InInput, true, "mend the value", false},
		"log of 0": {func(_, hidden *G.Node) (_, _ *G.Node) {
			log := must(G.Log(must(G.Rectify(hidden))))
			return log, log
		}, ampgorgonia.InForward, false, "log gave that in fp32", false},
		"an activation past 65504": {func(_, hidden *G.Node) (_, _ *G.Node) {
			large := must(G.Mul(hidden, constant(1e6)))
			return large, large
		}, ampgorgonia.InForward, false, "casting.FP32", false},
		"an exploding gradient": {func(_, hidden *G.Node) (_, _ *G.Node) {
			// Each layer multiplies the gradient by about 1000, and the first gets too much of it.
			layer := func(x *G.Node) *G.Node { return must(G.Mul(x, input(x.Graph(), wave(36, 3, 1000), 6, 6))) }
			first := must(G.Mul(must(G.Mul(hidden, constant(1e-6))), input(hidden.Graph(), wave(36, 4, 1e-4), 6, 6)))
			return layer(layer(must(G.Mul(first, constant(1e3))))), first
		}, ampgorgonia.InBackward, false, "its gradient passes fp16's 65504 at a loss scale of 1:", true},
		"the slope of a root at 0": {func(_, hidden *G.Node) (_, _ *G.Node) {
			root := must(G.Sqrt(must(G.Square(must(G.Mul(hidden, constant(0)))))))
			return must(G.Add(root, hidden)), root
		}, ampgorgonia.InBackward, false, "without a slope", false},
		"a custom op that returns Inf": {func(_, hidden *G.Node) (_, _ *G.Node) {
			n := must(G.ApplyOp(custom{"infinite", func(x *tensor.Dense) (G.Value, error) { return x, x.Memset(float32(math.Inf(1))) }}, hidden))
			return n, n
		}, ampgorgonia.InForward, false, "its own op returned", false},
	} {
		t.Run(name, func(t *testing.T) {
			params, culprit := planted(t, c.fault)
			before := values(params...)
			vm := wrap(t, culprit.Graph(), adam(), fp16)
			var err error
			for range 32 {
				require.NoError(t, err)
				run(t, vm)
				err = vm.Step(G.NodesToValueGrads(params))
			}
			var fault *ampgorgonia.NonFiniteError
			require.ErrorAs(t, err, &fault, vm.Stats())
			require.Equal(t, []any{culprit.Name(), c.phase, c.nan, 32}, []any{fault.Node.Name(), fault.Phase, fault.NaN, fault.Skips}, err)
			require.ErrorContains(t, err, c.cure)
			require.Equal(t, before, values(params...))
			require.Equal(t, c.curable, vm.Stats().Scale < 65536, "only an overflow lowers the scale")
		})
	}
}

// newOverflowing has a product that is past the range of fp16.
func newOverflowing(t *testing.T) *net {
	g := G.NewGraph()
	x := input(g, wave(48, 0, 1000), 8, 6)
	params := G.Nodes{input(g, wave(36, 1, 200), 6, 6), input(g, wave(36, 2, 1e-5), 6, 6)}
	cost := must(G.Mean(must(G.Square(must(G.Mul(must(G.Mul(x, params[0])), params[1]))))))
	differentiate(t, cost, params...)
	return &net{g: g, x: x, cost: cost, params: params}
}

func TestAFaultIsTracedWithTheRandomNumbersOfItsRun(t *testing.T) {
	g := G.NewGraph()
	w := input(g, []float64{1}, 1)
	root := must(G.Sqrt(G.UniformRandomNode(g, tensor.Float32, -1, 1, 1)))
	differentiate(t, must(G.Sum(must(G.HadamardProd(w, root)))), w)
	vm := wrap(t, g, adam(), ampgorgonia.WithMaxSkips(1))
	for range 30 {
		run(t, vm)
		if err := vm.Step(G.NodesToValueGrads(G.Nodes{w})); vm.Stats().LastSkipped {
			var fault *ampgorgonia.NonFiniteError
			require.ErrorAs(t, err, &fault)
			require.Same(t, root, fault.Node)
		}
	}
	require.Greater(t, vm.Stats().Skipped, 5)
}

func TestHealing(t *testing.T) {
	n := newOverflowing(t)
	var log bytes.Buffer
	vm := wrap(t, n.g, G.NewAdamSolver(G.WithLearnRate(5e-7)), fp16, ampgorgonia.WithHealing(slog.New(slog.NewTextHandler(&log, nil))))
	costs := n.train(t, vm, vm, 60)
	require.Equal(t, 1, bytes.Count(log.Bytes(), []byte("moved nodes to fp32")))
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.Len(t, plan.Moved, 1, "the product that reads the large numbers")
	require.Zero(t, vm.Stats().Skipped, "the run is repeated")
	require.Less(t, costs[59], costs[2]/10)
}
