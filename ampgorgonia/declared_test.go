package ampgorgonia_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
)

// These tests are about small graphs, which by default keep their declared dtype.

func wide(g *G.ExprGraph, name string, data []float64, shape ...int) *G.Node {
	return named(g, name, dense(tensor.Float64, data, shape...))
}

func normals(rng *rand.Rand, n int, mean, deviation float64) []float64 {
	all := make([]float64, n)
	for i := range all {
		all[i] = mean + deviation*rng.NormFloat64()
	}
	return all
}

// oneLine runs a graph as the README's first line does.
func oneLine(t *testing.T, n *G.Node) []float64 {
	var value G.Value
	G.Read(n, &value)
	run(t, ampgorgonia.NewTapeMachine(n.Graph()))
	return numbers(value)
}

func TestSmallFloat64GraphsKeepAllTheirDigits(t *testing.T) {
	pair := func(op func(a, b *G.Node) (*G.Node, error), a, b float64) *G.Node {
		g := G.NewGraph()
		return must(op(G.NodeFromAny(g, a, G.WithName("a")), G.NodeFromAny(g, b, G.WithName("b"))))
	}
	require.Equal(t, []float64{10}, oneLine(t, pair(G.Sub, 1700000010, 1700000000)))
	require.InEpsilon(t, 1e-45, oneLine(t, pair(G.Mul, 1e-20, 1e-25))[0], 1e-15)
	require.InEpsilon(t, 1e-320, oneLine(t, pair(G.Mul, 1e-160, 1e-160))[0], 1e-3, "a subnormal number")
	equal := func(a, b *G.Node) (*G.Node, error) { return G.Eq(a, b, true) }
	require.Equal(t, []float64{0}, oneLine(t, pair(equal, 20240101, 20240100)))

	x := wide(G.NewGraph(), "x", []float64{10000.1, 10000.2, 10000.3}, 3)
	require.InDelta(t, 0.02/3, oneLine(t, must(G.Sub(must(G.Mean(must(G.Square(x)))), must(G.Square(must(G.Mean(x)))))))[0], 1e-7)

	g := G.NewGraph()
	powers := must(G.Exp(wide(g, "x", []float64{88.5, 88}, 1, 2)))
	shares := must(G.Mul(must(G.Div(powers, must(G.Sum(powers)))), wide(g, "w", []float64{1, 0, 0, 1}, 2, 2)))
	require.InDeltaSlice(t, []float64{1 / (1 + math.Exp(-0.5)), 1 / (1 + math.Exp(0.5))}, oneLine(t, shares), 1e-15)

	g = G.NewGraph()
	years := wide(g, "years", []float64{2021, 1, 2022, 1, 2023, 1}, 3, 2)
	require.Equal(t, []float64{1, 2, 3}, oneLine(t, must(G.Mul(years, wide(g, "w", []float64{1, -2020}, 2)))))
}

// distances is √(‖x‖² + ‖y‖² - 2·x·y + 0.001) between the rows of x.
func distances(x *G.Node) *G.Node {
	rows := x.Shape()[0]
	squares := must(G.Sum(must(G.Square(x)), 1))
	sum := must(G.Mul(must(G.Mul(x, must(G.Transpose(x)))), constant(-2)))
	sum = must(G.BroadcastAdd(sum, must(G.Reshape(squares, tensor.Shape{rows, 1})), nil, []byte{1}))
	sum = must(G.BroadcastAdd(sum, must(G.Reshape(squares, tensor.Shape{1, rows})), nil, []byte{0}))
	return must(G.Sqrt(must(G.Add(sum, constant(0.001)))))
}

func TestDistancesAreRightAtAnySize(t *testing.T) {
	warnings(t)
	for _, rows := range []int{32, 512} {
		got := oneLine(t, distances(input(G.NewGraph(), normals(rand.New(rand.NewPCG(1, 2)), rows*64, 0, 1), rows, 64)))
		for row := range rows {
			require.InDelta(t, math.Sqrt(0.001), got[row*rows+row], 0.002)
		}
	}
}

// sameTraining takes steps on a stock machine and by the README's two lines, and returns the last cost and weights of each.
func sameTraining(t *testing.T, steps int, build func() *net, solver func() G.Solver) (stock, ours []float64) {
	n := build()
	n.train(t, G.NewTapeMachine(n.g, G.BindDualValues(n.params...)), solver(), steps)
	stock = values(append(n.params, n.cost)...)
	n = build()
	n.train(t, ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...)), fused(solver()), steps)
	return stock, values(append(n.params, n.cost)...)
}

func TestASmallRegressionOnPricesTrainsAsOnStock(t *testing.T) {
	build := func() *net {
		n, rng := &net{g: G.NewGraph()}, rand.New(rand.NewPCG(3, 4))
		features, prices := normals(rng, 128, 0, 1), normals(rng, 64, 450_000, 50)
		for row := range prices {
			features[2*row] = 1
			prices[row] += 30_000 * features[2*row+1]
		}
		n.params = G.Nodes{wide(n.g, "w", []float64{1, 1}, 2)}
		errors := must(G.Sub(must(G.Mul(wide(n.g, "x", features, 64, 2), n.params[0])), wide(n.g, "y", prices, 64)))
		n.cost = must(G.Mean(must(G.Square(errors))))
		differentiate(t, n.cost, n.params...)
		return n
	}
	for name, solver := range map[string]func() G.Solver{
		"plain":    func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(0.1)) },
		"momentum": func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.01)) },
		"adam":     func() G.Solver { return G.NewAdamSolver(G.WithLearnRate(100)) },
		"rmsprop":  func() G.Solver { return G.NewRMSPropSolver(G.WithLearnRate(100)) },
		"adagrad":  func() G.Solver { return G.NewAdaGradSolver(G.WithLearnRate(1000)) },
	} {
		if name == "adam" && !stockAdamIsRight {
			continue
		}
		stock, ours := sameTraining(t, 1000, build, solver)
		require.InEpsilonSlice(t, stock, ours, 1e-11, name)
		if name == "plain" {
			require.Less(t, math.Sqrt(ours[2]), 50.0, "the noise")
		}
	}
}

func TestRosenbrockConvergesWithBarzilaiBorwein(t *testing.T) {
	n := &net{g: G.NewGraph()}
	x, y := wide(n.g, "x", []float64{-0.5}, 1), wide(n.g, "y", []float64{0.5}, 1)
	valley := must(G.Mul(must(G.Square(must(G.Sub(y, must(G.Square(x)))))), G.NewConstant(100.0)))
	n.cost, n.params = must(G.Sum(must(G.Add(must(G.Square(must(G.Sub(G.NewConstant(1.0), x)))), valley)))), G.Nodes{x, y}
	differentiate(t, n.cost, x, y)
	vm, solver := ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(x, y)), G.NewBarzilaiBorweinSolver(G.WithLearnRate(1e-4))
	for step := 0; n.train(t, vm, solver, 1)[0] > 2e-5; step++ {
		require.Less(t, step, 1000)
	}
	require.InDeltaSlice(t, []float64{1, 1}, values(x, y), 0.02)
}

func TestOnlyWhatLiesBetweenLargeProductsIsNarrowed(t *testing.T) {
	g, rng := G.NewGraph(), rand.New(rand.NewPCG(5, 6))
	weight := func(name string, in, out int) *G.Node { return wide(g, name, normals(rng, in*out, 0, 0.1), in, out) }
	prepared := must(G.Sub(wide(g, "x", normals(rng, 128*128, 1.7e9, 1), 128, 128), G.NewConstant(1.7e9)))
	hidden := must(G.Rectify(must(G.Mul(prepared, weight("w1", 128, 128)))))
	large := must(G.Mul(hidden, weight("w2", 128, 64)))
	small := must(G.Mul(large, weight("w3", 64, 2)))
	cost := must(G.Mean(must(G.Square(small))))
	log := warnings(t)
	vm := byDefault(t, g, nil)
	run(t, vm)
	plan, err := vm.Explain()
	require.NoError(t, err)
	of := map[*G.Node]ampgorgonia.NodePlan{}
	for _, p := range plan.Nodes {
		of[p.Node] = p
	}
	for n, want := range map[*G.Node]tensor.Dtype{prepared: G.Float64, hidden: dtypes.BFloat16, large: G.Float32, small: G.Float64, cost: G.Float64} {
		require.Equal(t, want, of[n].Stored, n.Name())
	}
	require.Equal(t, "a product too small to gain", of[small].Reason)
	require.Empty(t, plan.Moved)
	require.Empty(t, log.String())
}
