//go:build !oldgorgonia

package ampgorgonia_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// These tests use what came with gorgonia v0.9.18.

// stockAdamIsRight is false before that.
const stockAdamIsRight = true

var evalMode = ampgorgonia.WithVMOptions(G.EvalMode())

func TestStockAdamWUpdates(t *testing.T) {
	requirePyTorchCurve(t, "adamW", G.NewAdamW(G.WithLearnRate(0.01), G.WithRho(0.5)))
}

func TestAdamCarriesOnFromTheTapeMachine(t *testing.T) {
	solver := func() G.Solver {
		return G.NewAdamSolver(G.WithLearnRate(0.01), G.WithL1Reg(0.001), G.WithL2Reg(0.01), G.WithClip(0.01), G.WithBatchSize(4))
	}
	tape := func(n *net) G.VM { return G.NewTapeMachine(n.g, G.BindDualValues(n.params...), G.TraceExec()) }
	stock, n, shared := newNet(t, tensor.Float32), newNet(t, tensor.Float32), solver()
	want := stock.train(t, tape(stock), solver(), 10)
	got := n.train(t, tape(n), shared, 5)
	vm := wrap(t, n.g, shared, fp32)
	require.InDeltaSlice(t, want, append(got, n.train(t, vm, vm, 5)...), 1e-5)
}

func TestDropoutGradient(t *testing.T) {
	for _, c := range []struct {
		p    float64
		opts []ampgorgonia.Option
		want []float64
	}{{0.2, nil, []float64{0, 1.25}}, {0, nil, []float64{1}}, {1, nil, []float64{0}}, {0.2, []ampgorgonia.Option{evalMode}, []float64{1}}} {
		x := input(G.NewGraph(), slices.Repeat([]float64{1}, 100), 100)
		y := must(G.Dropout(x, c.p))
		differentiate(t, must(G.Sum(y)), x)
		run(t, wrap(t, x.Graph(), nil, c.opts...))
		require.Equal(t, values(y), gradient(t, x))
		require.Equal(t, c.want, slices.Compact(slices.Sorted(slices.Values(gradient(t, x)))))
	}
}

func TestAveragePoolDividesByTheWindow(t *testing.T) {
	x := input(G.NewGraph(), counting(12), 1, 1, 2, 6)
	y := must(G.AveragePool2D(x, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	differentiate(t, must(G.Sum(y)), x)
	require.Equal(t, []float64{3.5, 5.5, 7.5}, evaluate(t, y))
	require.Equal(t, slices.Repeat([]float64{0.25}, 12), gradient(t, x))
}

func TestByIndices(t *testing.T) {
	for _, c := range []struct {
		shape      []int
		axis       int
		want, grad []float64
	}{
		{[]int{3}, 0, []float64{2, 0, 2}, []float64{1, 0, 2}},
		{[]int{2, 3}, 1, []float64{2, 0, 2, 5, 3, 5}, []float64{1, 0, 2, 1, 0, 2}},
		{[]int{1, 3, 2}, 1, []float64{4, 5, 0, 1, 4, 5}, []float64{1, 1, 0, 0, 2, 2}},
	} {
		g, indices := G.NewGraph(), []int{2, 0, 2}
		x := input(g, counting(len(c.grad)), c.shape...)
		y := must(G.ByIndices(x, named(g, "indices", tensor.New(tensor.WithBacking(indices))), c.axis))
		differentiate(t, must(G.Sum(y)), x)
		require.Equal(t, c.want, evaluate(t, y))
		require.Equal(t, c.grad, gradient(t, x))
		indices[1] = 3
		require.ErrorContains(t, wrap(t, g, nil).RunAll(), "index 3, at position 1, is outside an axis of size 3")
	}
}

func TestBatchNormKeepsItsStatistics(t *testing.T) {
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
		g := G.NewGraph()
		x := named(g, "x", dense(dt, []float64{1, 10, 3, 30}, 2, 2))
		scale, bias := named(g, "scale", dense(dt, []float64{1, 1}, 1, 2)), named(g, "bias", dense(dt, []float64{0, 0}, 1, 2))
		y, _, _, op, err := G.BatchNorm(x, scale, bias, 0.5, 0)
		require.NoError(t, err)
		differentiate(t, weighed(y), scale)
		statistics := func() []float64 {
			mean, variance := op.Stats()
			return append(numbers(mean), numbers(variance)...)
		}
		trainer := wrap(t, g, G.NewVanillaSolver(G.WithLearnRate(0)))
		run(t, trainer)
		require.NoError(t, trainer.Step([]G.ValueGrad{scale}))
		learned := []float64{1, 10, 1.5, 100.5}
		require.Equal(t, learned, statistics())

		// A second machine has its own mode, and a third resets nothing.
		run(t, wrap(t, g, nil, evalMode))
		frozen := []float64{0, 0, 1.632993, 1.995019}
		require.InDeltaSlice(t, frozen, values(y), 1e-5)
		wrap(t, g, nil)
		require.Equal(t, learned, statistics())

		// The step that a bad batch spoils takes back the good batch before it too.
		run(t, trainer)
		require.InDeltaSlice(t, []float64{-1, -1, 1, 1}, values(y), 1e-6)
		require.NotEqual(t, learned, statistics())
		good := x.Value()
		require.NoError(t, G.Let(x, dense(dt, []float64{1, 2, 3, float64(nan)}, 2, 2)))
		run(t, trainer)
		require.NoError(t, trainer.Step([]G.ValueGrad{scale}))
		require.Equal(t, learned, statistics())

		require.NoError(t, G.Let(x, good))
		require.NoError(t, op.SetTraining(false))
		run(t, trainer)
		require.InDeltaSlice(t, frozen, values(y), 1e-5)
	}
}

func TestCTCLossAndConvType(t *testing.T) {
	requireLikeStock(t, func(g *G.ExprGraph) (*G.Node, G.Nodes) {
		x := named(g, "x", dense(tensor.Float64, wave(24, 0, 1), 4, 2, 3))
		ints := func(name string, shape tensor.Shape, values ...int) *G.Node {
			return named(g, name, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values)))
		}
		targets, inputs, lengths := ints("targets", tensor.Shape{2, 2}, 1, 2, 2, 1), ints("inputs", tensor.Shape{2}, 4, 4), ints("lengths", tensor.Shape{2}, 2, 2)
		return must(G.CTCLoss(must(G.LogSoftMax(x, 2)), targets, inputs, lengths, G.ReductionSum)), G.Nodes{x}
	})
	requireLikeStock(t, func(g *G.ExprGraph) (*G.Node, G.Nodes) {
		x := named(g, "x", dense(tensor.Float64, wave(4, 0, 1), 4))
		counts := must(G.ConvType(named(g, "counts", tensor.New(tensor.WithBacking([]int{1, 2, 3, 4}))), G.Int, G.Float64))
		truncated := must(G.ConvType(must(G.HadamardProd(x, counts)), G.Float64, G.Int))
		return weighed(must(G.ConvType(truncated, G.Int, G.Float32))), nil
	})
}

func TestPointerWatchIsRefused(t *testing.T) {
	_, err := ampgorgonia.Wrap(newNet(t, tensor.Float32).g, nil, ampgorgonia.WithVMOptions(G.WithPointerWatch()))
	require.ErrorContains(t, err, "WithPointerWatch")
}

// scaling multiplies by a weight. Its backward op returns one gradient, and writes the other into an argument.
type scaling struct {
	custom
	backward bool
}

func (s scaling) Arity() int {
	if s.backward {
		return 4
	}
	return 2
}

func (s scaling) Type() hm.Type {
	return hm.NewFnType(slices.Repeat([]hm.Type{hm.TypeVariable('a')}, s.Arity()+1)...)
}

func (scaling) OverwritesInput() int { return -1 }
func (scaling) DiffWRT(int) []bool   { return []bool{true, true} }

func (s scaling) Do(in ...G.Value) (G.Value, error) {
	x, w := in[0].(*tensor.Dense), in[1].(*tensor.Dense)
	if !s.backward {
		return x.Mul(w)
	}
	if _, err := x.Mul(in[2].(*tensor.Dense), tensor.WithReuse(in[3].(*tensor.Dense))); err != nil {
		return nil, err
	}
	return w.Mul(in[2].(*tensor.Dense))
}

func (scaling) SymDiff(in G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	ofWeight := G.NewUniqueNode(G.In(grad.Graph()), G.WithType(in[1].Type()), G.WithShape(in[1].Shape()...), G.WithOp(G.Iop{}), G.WithChildren(in[1:]))
	ofInput, err := G.ApplyOp(scaling{custom{name: "backward"}, true}, in[0], in[1], grad, ofWeight)
	return G.Nodes{ofInput, ofWeight}, err
}

func TestABackwardOpThatWritesIntoAnArgument(t *testing.T) {
	g := G.NewGraph()
	x, w := input(g, []float64{1, 2}, 2), input(g, []float64{5, 7}, 2)
	differentiate(t, must(G.Sum(must(G.ApplyOp(scaling{custom: custom{name: "forward"}}, x, w)))), x, w)
	run(t, wrap(t, g, nil))
	require.Equal(t, []float64{5, 7, 1, 2, 5, 7}, slices.Concat(gradient(t, x), gradient(t, w), values(w)))
}

// Stock itself trains this model to other numbers before v0.9.18.
func TestFloat64PrecisionTrainsAsStockDoes(t *testing.T) {
	want, got := newNet(t, tensor.Float64), newNet(t, tensor.Float64)
	var cost G.Value
	G.Read(want.cost, &cost)
	want.train(t, G.NewTapeMachine(want.g, G.BindDualValues(want.params...)), G.NewMomentum(), 5)
	got.train(t, wrap(t, got.g, nil, inFloat64), G.NewMomentum(), 5)
	require.InDeltaSlice(t, append(numbers(cost), values(want.params...)...), append(values(got.cost), values(got.params...)...), 1e-14)
}

func TestGraphsThatRunRarelyFollowTheChecksOfTraining(t *testing.T) {
	warnings(t)
	for _, how := range []string{"trains too", "evaluates", "subgraph"} {
		l, other := smallestLargeLayer(t, tensor.Float32, 0), newLayer(t, tensor.Float32, 0, 264, 128, 32, nil)
		solver := G.NewVanillaSolver(G.WithLearnRate(0))
		vm := byDefault(t, l.g, solver)
		var rare *ampgorgonia.Machine
		var err error
		switch how {
		case "trains too":
			rare, err = vm.Share(other.g, other.params)
		case "evaluates":
			rare, err = vm.Share(other.g, other.params, evalMode)
		default:
			other, rare = l, byDefault(t, l.g.SubgraphRoots(l.logits), nil)
		}
		require.NoError(t, err)
		// The offset stays, so that no input grows, and the spread shrinks.
		feed := func(spread float64) {
			for _, each := range []*layer{l, other} {
				features := normals(rand.New(rand.NewPCG(1, 1)), each.rows*each.in, 4, spread)
				require.NoError(t, G.Let(each.x, dense(tensor.Float32, features, each.rows, each.in)))
			}
		}
		feed(1)
		l.train(t, vm, vm, 1)
		run(t, rare)
		feed(0.01)
		l.train(t, vm, vm, 16)
		run(t, rare)
		var want mat.Dense
		want.Mul(mat.NewDense(other.rows, other.in, values(other.x)), mat.NewDense(other.in, other.out, values(other.params[0])))
		require.InDeltaSlice(t, want.RawMatrix().Data, values(other.logits), 1e-4, how)
	}
}

func TestAFloat64UpdateHasItsRange(t *testing.T) {
	for _, size := range []float64{1e-140, 1e140} {
		build := func() *net {
			n := &net{g: G.NewGraph()}
			n.params = G.Nodes{wide(n.g, "w", []float64{1, 2}, 2)}
			n.cost = must(G.Sum(must(G.HadamardProd(must(G.Square(n.params[0])), wide(n.g, "x", []float64{size, size}, 2)))))
			differentiate(t, n.cost, n.params...)
			return n
		}
		stock, ours := sameTraining(t, 5, build, func() G.Solver { return G.NewAdamSolver(G.WithLearnRate(0.1), G.WithEps(1e-200)) })
		require.InEpsilonSlice(t, stock, ours, 1e-12)
	}
}

func TestClonesKeepTheirMomentsWhenBothStepsTakeTurns(t *testing.T) {
	steady := newNet(t, tensor.Float32)
	steady.train(t, tape(steady, true, fp32), fused(adam()), 6)
	n, solver := newNet(t, tensor.Float32), adam()
	for step := range 6 {
		var clones []tensor.Tensor
		for _, w := range n.weights() {
			clones = append(clones, w.Clone().(tensor.Tensor))
		}
		n = newNetOn(t, tensor.Float32, clones)
		n.train(t, tape(n, true, fp32), []G.Solver{fused(solver), fused(solver), solver}[step%3], 1)
	}
	require.InDeltaSlice(t, values(steady.params...), values(n.params...), 1e-4)
}
