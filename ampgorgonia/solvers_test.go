package ampgorgonia_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/optim"
)

var fusedSolvers = map[string]func(opts ...G.SolverOpt) G.Solver{
	"Adam":     func(opts ...G.SolverOpt) G.Solver { return G.NewAdamSolver(opts...) },
	"RMSProp":  func(opts ...G.SolverOpt) G.Solver { return G.NewRMSPropSolver(opts...) },
	"AdaGrad":  func(opts ...G.SolverOpt) G.Solver { return G.NewAdaGradSolver(opts...) },
	"Momentum": func(opts ...G.SolverOpt) G.Solver { return G.NewMomentum(opts...) },
	"plain":    func(opts ...G.SolverOpt) G.Solver { return G.NewVanillaSolver(opts...) },
}

// sloped has a vector and a scalar as its parameters, and their gradients as its inputs.
type sloped struct {
	net
	slopes G.Nodes
}

func newSloped(t require.TestingT, dt tensor.Dtype, start []float64) *sloped {
	g := G.NewGraph()
	n := &sloped{net: net{g: g}}
	for _, nodes := range []*G.Nodes{&n.params, &n.slopes} {
		id := len(g.AllNodes())
		*nodes = G.Nodes{G.NewVector(g, dt, G.WithShape(len(start)-1), G.WithName(fmt.Sprint("vector", id))), G.NewScalar(g, dt, G.WithName(fmt.Sprint("scalar", id)))}
		n.let(t, *nodes, start)
	}
	n.cost = must(G.Add(must(G.Sum(must(G.HadamardProd(n.params[0], n.slopes[0])))), must(G.Mul(n.params[1], n.slopes[1]))))
	_, err := G.Grad(n.cost, n.params...)
	require.NoError(t, err)
	return n
}

func (n *sloped) let(t require.TestingT, nodes G.Nodes, numbers []float64) {
	dt := nodes[0].Dtype()
	require.NoError(t, G.Let(nodes[0], dense(dt, numbers[1:], len(numbers)-1)))
	require.NoError(t, G.Let(nodes[1], dense(dt, numbers[:2], 2).Get(0)))
}

// Our machine finds the gradients for both, so that only the updates differ.
func TestFusedUpdatesGiveStocksNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Stock Adam is tested with the release in which it is right.
		name := rapid.SampledFrom([]string{"RMSProp", "AdaGrad", "Momentum", "plain"}).Draw(t, "solver")
		var opts []G.SolverOpt
		for _, opt := range []G.SolverOpt{
			G.WithLearnRate(rapid.SampledFrom([]float64{0.1, -0.02}).Draw(t, "rate")), G.WithL1Reg(0.3), G.WithL2Reg(0.2), G.WithClip(0.7),
			G.WithBatchSize(4), G.WithEps(0.1), G.WithRho(0.6), G.WithMomentum(0.5),
		} {
			if rapid.Bool().Draw(t, "with") {
				opts = append(opts, opt)
			}
		}
		dt := rapid.SampledFrom([]tensor.Dtype{tensor.Float32, tensor.Float64}).Draw(t, "dtype")
		size, phase := rapid.IntRange(3, 40).Draw(t, "size"), float64(rapid.IntRange(0, 9).Draw(t, "phase"))
		stockSteps := rapid.IntRange(0, 2).Draw(t, "steps that the solver takes on its own first")
		var results [2][]float64
		for i := range results {
			n, solver := newSloped(t, dt, wave(size, phase, 1)), fusedSolvers[name](opts...)
			vm, err := ampgorgonia.Wrap(n.g, solver, fp32)
			require.NoError(t, err)
			for step := range 5 {
				n.let(t, n.slopes, wave(size, float64(step)+0.5, 2))
				vm.Reset()
				require.NoError(t, vm.RunAll())
				stepper := solver
				if i == 1 && step >= stockSteps {
					stepper = vm
				}
				require.NoError(t, stepper.Step(G.NodesToValueGrads(n.params)))
			}
			results[i] = values(n.params...)
		}
		require.InDeltaSlice(t, results[0], results[1], 5e-6)
	})
}

func TestFloat64WeightsKeepSmallChanges(t *testing.T) {
	n := newSloped(t, tensor.Float64, []float64{1, 1, 1})
	vm := wrap(t, n.g, G.NewVanillaSolver(G.WithLearnRate(1e-12)))
	n.train(t, vm, vm, 10)
	require.InDeltaSlice(t, []float64{1 - 1e-11, 1 - 1e-11, 1 - 1e-11}, values(n.params...), 1e-14)
}

func TestGradientsWhoseSquaresAreOutOfRange(t *testing.T) {
	for _, name := range []string{"Adam", "RMSProp", "AdaGrad"} {
		for _, slope := range []float64{1e30, 1e-30} {
			n := newSloped(t, tensor.Float64, []float64{0, 0, 0})
			n.let(t, n.slopes, []float64{0, 3 * slope, 4 * slope})
			vm := wrap(t, n.g, fusedSolvers[name](G.WithRho(0)))
			n.train(t, vm, vm, 1)
			require.InEpsilon(t, 5*slope, vm.GradientNorm(), 1e-6)
			require.InDelta(t, -0.001*min(1, slope), values(n.params[0])[0], 1e-8, name)
		}
	}
}

func TestAnInfiniteWeightStaysAsItIs(t *testing.T) {
	for name, solver := range fusedSolvers {
		n := newSloped(t, tensor.Float32, []float64{1, 1, 1})
		n.let(t, n.params, []float64{1, math.Inf(-1), 1})
		vm := wrap(t, n.g, solver())
		n.train(t, vm, vm, 2)
		require.Equal(t, math.Inf(-1), values(n.params[0])[0], name)
	}
}

func TestEverySolverKeepsAMasterCopy(t *testing.T) {
	for name, solver := range fusedSolvers {
		var results [2][]float64
		for i, dt := range []tensor.Dtype{tensor.Float32, dtypes.BFloat16} {
			w := named(G.NewGraph(), "w", dense(dt, []float64{1, -2}, 2))
			n := &net{params: G.Nodes{w}, cost: must(G.Sum(must(casting.Cast(w, tensor.Float32))))}
			differentiate(t, n.cost, w)
			vm := wrap(t, w.Graph(), solver())
			n.train(t, vm, vm, 50)
			results[i] = values(w)
		}
		require.Equal(t, numbers(dense(dtypes.BFloat16, results[0], 2)), results[1], name)
	}
}

func TestAWeightListedTwiceIsUpdatedOnce(t *testing.T) {
	for name, solver := range fusedSolvers {
		once, twice := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
		twice.params = append(twice.params, twice.params[0])
		vm, twiceVM := wrap(t, once.g, solver(G.WithL2Reg(0.1))), wrap(t, twice.g, solver(G.WithL2Reg(0.1)))
		require.Equal(t, once.train(t, vm, vm, 5), twice.train(t, twiceVM, twiceVM, 5), name)
	}
}

func TestTwoNodesOfOneTensorBothUpdateIt(t *testing.T) {
	wide, err := dense(tensor.Float32, make([]float64, 6), 2, 3).Slice(nil, G.S(0, 2))
	require.NoError(t, err)
	for _, tied := range []tensor.Tensor{dense(tensor.Float32, make([]float64, 4), 2, 2), wide} {
		g := G.NewGraph()
		n := &net{params: G.Nodes{named(g, "in", tied), named(g, "out", tied)}}
		n.cost = must(G.Sum(must(G.Add(n.params[0], must(G.Mul(n.params[1], constant(10)))))))
		differentiate(t, n.cost, n.params...)
		vm := wrap(t, g, G.NewVanillaSolver(G.WithLearnRate(1)))
		n.train(t, vm, vm, 1)
		require.Equal(t, []float64{-11, -11, -11, -11}, numbers(tied))
	}
}

func TestTwoLiveModelsHaveTheirOwnMoments(t *testing.T) {
	train := func(solvers ...G.Solver) (all []float64) {
		nets := []*net{newNet(t, tensor.Float32), newNet(t, tensor.Float32)}
		require.NoError(t, G.Let(nets[1].x, dense(tensor.Float32, wave(640, 4, 2), 32, 20)))
		vms := []*ampgorgonia.Machine{wrap(t, nets[0].g, solvers[0]), wrap(t, nets[1].g, solvers[1])}
		for turn := range 8 {
			all = append(all, nets[turn%2].train(t, vms[turn%2], vms[turn%2], 1)...)
		}
		return all
	}
	shared := adam()
	require.Equal(t, train(adam(), adam()), train(shared, shared))
}

func TestRebuiltWithChangedWeights(t *testing.T) {
	nudge := func(n *net) { n.params[0].Value().Data().([]float32)[0] += 0.01 }
	steady := newRegressionIn32(t)
	vm := wrap(t, steady.g, adam())
	n, solver := newRegressionIn32(t), adam()
	for range 4 {
		next := newRegressionIn32(t)
		require.NoError(t, G.Let(next.params[0], n.params[0].Value().(tensor.Tensor).Clone()))
		n = next
		nudge(steady)
		nudge(n)
		rebuilt := wrap(t, n.g, solver)
		require.Equal(t, steady.train(t, vm, vm, 1), n.train(t, rebuilt, rebuilt, 1))
		require.NoError(t, rebuilt.Close())
	}
}

func newRegressionIn32(t *testing.T) *net {
	cost, w := line(t, 0.5)
	n := &net{g: w.Graph(), params: G.Nodes{w}, cost: must(G.Square(cost))}
	differentiate(t, n.cost, w)
	return n
}

func TestASolverThatComesLater(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		steady, n := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
		steadyVM, vm, solver := wrap(t, steady.g, adam(), precision), wrap(t, n.g, nil, precision), adam()
		for range 4 {
			steady.train(t, steadyVM, steadyVM, 1)
			run(t, vm)
			n.step(t, given(vm, solver))
		}
		require.Equal(t, values(steady.params...), values(n.params...))
		require.Equal(t, steadyVM.Stats(), vm.Stats())
	})
}

func TestACopyOfOurSolverSteps(t *testing.T) {
	solver, err := optim.NewAdam(optim.WithLearnRate(0.01))
	require.NoError(t, err)
	copied := *solver
	steady, n := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
	steadyVM, vm := wrap(t, steady.g, solver), wrap(t, n.g, &copied)
	require.Equal(t, steady.train(t, steadyVM, steadyVM, 3), n.train(t, vm, vm, 3))
}

func TestGroupsUnderOneClip(t *testing.T) {
	n := newSloped(t, tensor.Float32, []float64{1, 1, 1})
	n.let(t, n.slopes, []float64{12, 3, 4})
	// With these, a step is the rate times the clipped gradient g, as g / (|g| + 1).
	solver, err := optim.NewAdamW(optim.WithBetas(0, 0), optim.WithEpsilon(1), optim.WithLearnRate(0.1), optim.WithWeightDecay(2), optim.WithClipNorm(6.5),
		optim.WithGroup(n.params[1:], optim.WithWeightDecay(0), optim.WithLearnRate(0.7)))
	require.NoError(t, err)
	vm := wrap(t, n.g, solver)
	n.train(t, vm, vm, 1)
	require.InDeltaSlice(t, []float64{0.8 - 0.1*1.5/2.5, 0.8 - 0.1*2/3, 1 - 0.7*6/7}, values(n.params...), 1e-6)
	require.Equal(t, []float64{13, 13}, []float64{vm.GradientNorm(), solver.GradientNorm()})

	n.let(t, n.slopes, []float64{math.NaN(), 3, 4})
	n.train(t, vm, vm, 1)
	require.Equal(t, []float64{math.Inf(1), math.Inf(1)}, []float64{vm.GradientNorm(), solver.GradientNorm()})
}

func TestStepsOfTwoSolversCountOnce(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := wrap(t, n.g, adam())
	second := vm.Solver(adam())
	for range 3 {
		run(t, vm)
		require.NoError(t, vm.Step(G.NodesToValueGrads(n.params[:1])))
		require.NoError(t, second.Step(G.NodesToValueGrads(n.params[1:])))
	}
	require.Equal(t, 3, vm.Stats().Steps)
}

// idle is a user's solver that does nothing, and so leaves the gradients.
type idle struct{}

func (idle) Step([]G.ValueGrad) error { return nil }

func TestAStepClearsWhatASolverLeaves(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := wrap(t, n.g, idle{})
	n.train(t, vm, vm, 1)
	require.Equal(t, make([]float64, 120), gradient(t, n.params[2]))
}
