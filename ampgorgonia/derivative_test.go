package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/scaler"
)

var points = []float64{-0.5, 0.25, 0.75}

func requireAtPoints(t *testing.T, want func(x float64) float64, n *G.Node) {
	t.Helper()
	for i, x := range points {
		require.InDelta(t, want(x), values(n)[i], 1e-5)
	}
}

func TestGradOfAGradient(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		log, g := warnings(t), G.NewGraph()
		x := input(g, points, 3)
		orders := G.Nodes{must(G.Sin(x))}
		for i := range 2 {
			orders = append(orders, differentiate(t, must(G.Sum(orders[i])), x)[0])
		}
		run(t, wrap(t, g, nil, precision))
		for i := 1; i < len(orders); i++ {
			requireAtPoints(t, func(x float64) float64 { return math.Sin(x + float64(i)*math.Pi/2) }, orders[i])
		}
		require.InDeltaSlice(t, values(orders[1]), gradient(t, x), 1e-6)
		require.Empty(t, log.String())
	})
}

// G.Grad returns only one of the terms here.
func TestGradOfAGradientWithSeveralTerms(t *testing.T) {
	g := G.NewGraph()
	x := input(g, points, 3)
	first := differentiate(t, must(G.Sum(must(G.HadamardProd(must(G.Cube(x)), must(G.Sin(x)))))), x)[0]
	second, err := G.Grad(must(G.Sum(first)), x)
	require.NoError(t, err)
	run(t, wrap(t, g, nil))
	requireAtPoints(t, func(x float64) float64 { return (6*x-x*x*x)*math.Sin(x) + 6*x*x*math.Cos(x) }, second[0])
}

func TestAGradThatReturnsTheEarlierGradientIsAnError(t *testing.T) {
	for name, secondCost := range map[string]func(h, first *G.Node) *G.Node{
		"a second derivative": func(_, first *G.Node) *G.Node { return must(G.Sum(first)) },
		"another cost":        func(h, _ *G.Node) *G.Node { return must(G.Sum(must(G.Square(h)))) },
	} {
		g := G.NewGraph()
		x := input(g, points, 3)
		h := must(G.Tanh(x))
		first := differentiate(t, must(G.Sum(h)), x)[0]
		require.Same(t, first, differentiate(t, secondCost(h, first), x)[0], name)
		_, err := ampgorgonia.Wrap(g, nil)
		require.ErrorContains(t, err, "ampgorgonia.Derivative", name)
		require.ErrorContains(t, ampgorgonia.NewTapeMachine(g).RunAll(), "earlier cost", name)
		run(t, wrap(t, g.SubgraphRoots(h), nil))
	}
}

func TestDerivativesOfAnyOrder(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		g := G.NewGraph()
		x := must(G.Neg(input(g, points, 3))) // which is no input
		y := must(G.Exp(must(G.Mul(x, constant(2)))))
		for range 4 {
			y = must(ampgorgonia.Derivative(y, x))
		}
		run(t, wrap(t, g, nil, precision))
		requireAtPoints(t, func(x float64) float64 { return 16 * math.Exp(-2*x) }, y)
		require.ErrorContains(t, G.NewTapeMachine(g).RunAll(), "only on ampgorgonia's machine")
	})
	_, err := ampgorgonia.Derivative(input(G.NewGraph(), points, 3), input(G.NewGraph(), points, 3))
	require.ErrorContains(t, err, "one graph")
}

// The network learns that its second derivative is -u, from a value of 0 and a slope of 1 at 0, and never sees a sine.
func TestAPhysicsInformedNetwork(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		const rows = 16
		n, places := &net{g: G.NewGraph()}, make([]float64, rows)
		for i := range places {
			places[i] = float64(i) / 8
		}
		x := input(n.g, places, rows, 1)
		n.params = G.Nodes{input(n.g, wave(12, 1, 1), 1, 12), input(n.g, wave(12, 2, 1), 1, 12), input(n.g, wave(12, 3, 0.3), 12, 1)}
		u := must(G.Mul(must(G.Tanh(must(G.BroadcastAdd(must(G.Mul(x, n.params[0])), n.params[1], nil, []byte{0})))), n.params[2]))
		ux := must(ampgorgonia.Derivative(u, x))
		residual := must(G.Add(must(ampgorgonia.Derivative(ux, x)), u))
		start := must(G.Add(must(G.Square(u)), must(G.Square(must(G.Sub(ux, constant(1)))))))
		first := input(n.g, append([]float64{rows}, make([]float64, rows-1)...), rows, 1)
		n.cost = must(G.Mean(must(G.Add(must(G.Square(residual)), must(G.HadamardProd(start, first))))))
		differentiate(t, n.cost, n.params...)
		vm := wrap(t, n.g, adam(), precision, ampgorgonia.WithPublished(n.cost, u))
		n.train(t, vm, vm, 1500)
		for i, place := range places {
			require.InDelta(t, math.Sin(place), values(u)[i], 0.05)
		}
		require.Less(t, vm.Stats().Skipped, 10)
	})
}

func TestAGradientPenaltyUnderLossScaling(t *testing.T) {
	build := func() *net {
		n := &net{g: G.NewGraph()}
		x := input(n.g, wave(48, 0, 1), 8, 6)
		n.params = G.Nodes{input(n.g, wave(36, 1, 0.5), 6, 6), input(n.g, wave(12, 2, 0.5), 6, 2)}
		dx := differentiate(t, must(G.Sum(must(G.Mul(must(G.Tanh(must(G.Mul(x, n.params[0])))), n.params[1])))), x)[0]
		n.cost = must(G.Square(must(G.Sub(must(G.Sqrt(must(G.Sum(must(G.Square(dx)))))), constant(1)))))
		return n
	}
	var costs [2][]float64
	for i, precision := range []ampgorgonia.Option{fp32, fp16} {
		n := build()
		differentiate(t, n.cost, n.params[1])
		n.params = n.params[1:]
		vm := wrap(t, n.g, adam(), precision)
		for vm.Stats().Steps-vm.Stats().Skipped < 40 {
			costs[i] = n.train(t, vm, vm, 1)
		}
		require.Less(t, vm.Stats().Skipped, 8)
	}
	require.InDelta(t, costs[0][0], costs[1][0], 0.02*costs[0][0]+1e-3)
}

func TestTheGradientsOfAnOuterProductOfUnequalLengths(t *testing.T) {
	g := G.NewGraph()
	a, b := input(g, []float64{1, 2, 3}, 3), input(g, []float64{1, 2, 3, 4}, 4)
	grads := differentiate(t, must(G.Sum(must(G.OuterProd(a, b)))), a, b)
	run(t, wrap(t, g, nil))
	require.Equal(t, []float64{10, 10, 10, 6, 6, 6, 6}, append(gradient(t, a), gradient(t, b)...))
	require.Equal(t, []float64{10, 10, 10, 6, 6, 6, 6}, values(grads...))
}

func TestPublishedNodesHaveGradientsWhenAllDualsAreBound(t *testing.T) {
	for _, trace := range []bool{false, true} {
		g := G.NewGraph()
		w := input(g, []float64{1, 2, 3, 4}, 2, 2)
		hidden := must(G.Neg(w))
		out := must(G.Mul(hidden, identity(g)))
		differentiate(t, must(G.Sum(must(G.Square(out)))), w)
		opts, nodes := []G.VMOpt{G.BindDualValues()}, G.Nodes{out}
		if trace {
			opts, nodes = []G.VMOpt{G.TraceExec()}, append(nodes, hidden)
		}
		run(t, wrap(t, g, adam(), ampgorgonia.WithVMOptions(opts...)))
		for _, n := range nodes {
			require.Equal(t, []float64{-2, -4, -6, -8}, gradient(t, n))
		}
	}
}

func TestAScaleThatHasGrownFarComesDownAgain(t *testing.T) {
	n := newNet(t, tensor.Float32)
	s, err := scaler.Dynamic(scaler.WithInitialScale(0x1p80))
	require.NoError(t, err)
	vm := wrap(t, n.g, adam(), fp16, ampgorgonia.WithScaler(s))
	n.train(t, vm, vm, 100)
	require.Greater(t, vm.Stats().Skipped, 50)
	require.False(t, vm.Stats().LastSkipped)
}

func TestAnOverflowThatOnlyTheBackwardPassFeelsIsBlamedOnItsNode(t *testing.T) {
	g := G.NewGraph()
	params := G.Nodes{identity(g), identity(g)}
	h := must(G.Mul(input(g, []float64{256, 1, 1, 1}, 2, 2), params[0]))
	square := must(G.HadamardProd(h, h))
	inner := must(G.Add(h, must(G.Mul(must(G.HadamardProd(square, h)), constant(0.044715)))))
	gelu := must(G.HadamardProd(h, must(G.Add(must(G.Tanh(inner)), constant(1)))))
	differentiate(t, must(G.Sum(must(G.Mul(gelu, params[1])))), params...)
	vm := wrap(t, g, adam(), fp16, ampgorgonia.WithMaxSkips(1))
	run(t, vm)
	var fault *ampgorgonia.NonFiniteError
	require.ErrorAs(t, vm.Step(G.NodesToValueGrads(params)), &fault)
	require.Equal(t, []any{square.Name(), ampgorgonia.InForward}, []any{fault.Node.Name(), fault.Phase})
}

func TestAPenaltyByGradEqualsOneByDerivative(t *testing.T) {
	for name, activation := range map[string]func(*G.Node) (*G.Node, error){"tanh": G.Tanh, "relu": G.Rectify, "sin": G.Sin, "square": G.Square} {
		for _, withCritic := range []bool{false, true} {
			var gradients [2][]float64
			for i := range gradients {
				log, g := warnings(t), G.NewGraph()
				x, w, v := input(g, wave(48, 0, 1), 8, 6), input(g, wave(36, 1, 0.5), 6, 6), input(g, wave(12, 2, 0.5), 6, 2)
				critic := func(x *G.Node) *G.Node { return must(G.Sum(must(G.Mul(must(activation(must(G.Mul(x, w)))), v)))) }
				var dx *G.Node
				if i == 0 {
					dx = differentiate(t, critic(x), x)[0]
				} else {
					dx = must(ampgorgonia.Derivative(critic(x), x))
				}
				cost := must(G.Square(must(G.Sub(must(G.Sqrt(must(G.Sum(must(G.Square(dx)))))), constant(1)))))
				if withCritic {
					cost = must(G.Add(cost, critic(input(g, wave(48, 3, 1), 8, 6))))
				}
				differentiate(t, cost, w, v)
				run(t, ampgorgonia.NewTapeMachine(g, G.BindDualValues(), ampgorgonia.VMOpt(fp32)))
				gradients[i] = append(gradient(t, w), gradient(t, v)...)
				require.Empty(t, log.String())
			}
			require.InDeltaSlice(t, gradients[1], gradients[0], 1e-4, name)
		}
	}
}
