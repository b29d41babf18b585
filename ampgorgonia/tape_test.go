//go:build go1.24

package ampgorgonia_test

import (
	"math"
	"os"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func tape(n *net, duals bool, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	if duals {
		return ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...), ampgorgonia.VMOpt(opts...))
	}
	return ampgorgonia.NewTapeMachine(n.g, ampgorgonia.VMOpt(opts...))
}

func TestOneLineOrTwoTrainAsWrapDoes(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		want := newNet(t, tensor.Float32)
		wrapped := wrap(t, want.g, G.NewMomentum(), precision)
		want.train(t, wrapped, wrapped, 6)
		for _, duals := range []bool{false, true} {
			for _, ownSteps := range []int{0, 3, 6} {
				n, solver := newNet(t, tensor.Float32), G.NewMomentum()
				vm := tape(n, duals, precision)
				n.train(t, vm, solver, ownSteps)
				n.train(t, vm, given(vm, solver), 6-ownSteps)
				require.InDeltaSlice(t, values(want.params...), values(n.params...), 1e-6)
				require.Equal(t, 6, vm.Stats().Steps)
			}
		}
	})
}

func TestWithoutDualValuesAStepHasTheLastRunsGradient(t *testing.T) {
	warnings(t)
	want, got := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
	vm := tape(want, false)
	want.train(t, vm, given(vm, adam()), 3)
	vm = tape(got, false)
	solver, batch := given(vm, adam()), got.x.Value()
	for _, amplitude := range []float64{3, math.NaN(), 5} {
		require.NoError(t, G.Let(got.x, dense(tensor.Float32, wave(640, 7, amplitude), 32, 20)))
		run(t, vm)
		require.NoError(t, G.Let(got.x, batch))
		got.train(t, vm, solver, 1)
	}
	require.Equal(t, values(want.params...), values(got.params...))
}

func TestEachRunMakesNewTensors(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := tape(n, false)
	run(t, vm)
	logits, grad := n.logits.Value(), n.params[0].Deriv().Value()
	want := append(append([]float64{}, numbers(logits)...), numbers(grad)...)
	require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(640, 7, 3), 32, 20)))
	run(t, vm)
	require.Equal(t, want, append(numbers(logits), numbers(grad)...))
}

func TestTheGradientsOfComputedNodesAddUpAsOnStock(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := ampgorgonia.NewTapeMachine(n.g, G.BindDualValues())
	run(t, vm)
	once := gradient(t, n.logits)
	run(t, vm)
	for i, twice := range gradient(t, n.logits) {
		require.Equal(t, 2*once[i], twice)
	}
	require.NotZero(t, once[0])
}

func TestWeightsThatShareAGradientNodeAreBothStepped(t *testing.T) {
	n := &net{g: G.NewGraph()}
	n.params = G.Nodes{input(n.g, []float64{1, 1}, 2), input(n.g, []float64{2, 2}, 2)}
	n.cost = must(G.Sum(must(G.Square(must(G.Add(n.params[0], n.params[1]))))))
	differentiate(t, n.cost, n.params...)
	n.train(t, tape(n, false), G.NewVanillaSolver(G.WithLearnRate(0.125)), 1)
	require.Equal(t, []float64{0.25, 0.25, 1.25, 1.25}, values(n.params...))
}

func TestRandomNodesDrawAfreshUnlessSeeded(t *testing.T) {
	draw := func(opts ...ampgorgonia.Option) []float64 {
		n := &net{g: G.NewGraph()}
		y := must(G.Neg(G.UniformRandomNode(n.g, tensor.Float32, 0, 1, 8)))
		run(t, tape(n, false, opts...))
		return values(y)
	}
	require.NotEqual(t, draw(), draw())
	require.Equal(t, draw(ampgorgonia.WithSeed(0)), draw(ampgorgonia.WithSeed(0)))
}

func TestGradientsThatStayNonFiniteAreLogged(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		log, n := warnings(t), newNet(t, tensor.Float32)
		n.x.Value().Data().([]float32)[0] = nan
		before := values(n.params...)
		n.train(t, tape(n, true, precision), G.NewVanillaSolver(), 40)
		require.Equal(t, before, values(n.params...))
		require.Equal(t, 6, strings.Count(log.String(), "set to zero"))
		require.Contains(t, log.String(), "in an input")
	})
}

func TestAnOverflowOfTheScaleIsRunAgain(t *testing.T) {
	log := warnings(t)
	var gradients [2][]float64
	for i, precision := range []ampgorgonia.Option{fp32, fp16} {
		n := newNet(t, tensor.Float32)
		vm := tape(n, true, precision)
		run(t, vm)
		require.NoError(t, G.Let(n.g.ByName("y")[0], dense(tensor.Float32, wave(160, 0, 1000), 32, 5)))
		run(t, vm)
		gradients[i] = gradient(t, n.params[2])
		require.Less(t, vm.Stats().Scale, 65536.0)
	}
	require.InDeltaSlice(t, gradients[0], gradients[1], 0.5)
	require.Empty(t, log.String())
}

func TestErrorsComeFromRunAll(t *testing.T) {
	n := newNet(t, tensor.Float32)
	for want, vm := range map[string]*ampgorgonia.Machine{
		"the graph is nil": ampgorgonia.NewTapeMachine(nil), "at least 1": tape(n, false, ampgorgonia.WithThreads(0)),
	} {
		vm.Reset()
		require.ErrorContains(t, vm.RunAll(), want)
		require.ErrorContains(t, vm.Solver(adam()).Step(nil), want)
		require.ErrorContains(t, vm.SaveCheckpoint(temporary(t)), want)
		require.Zero(t, vm.Stats().Steps)
		require.NoError(t, vm.Close())
	}
}

func TestAMachineForEachCallCompilesOnce(t *testing.T) {
	t.Setenv("AMP_DEBUG", "print")
	file, err := os.Create(temporary(t))
	require.NoError(t, err)
	defer func(before *os.File) { os.Stderr = before }(os.Stderr)
	os.Stderr = file
	n := newNet(t, tensor.Float32)
	for range 5 {
		run(t, tape(n, false))
		run(t, tape(n, false, fp32))
	}
	printed, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(string(printed), "== source"))

	graph := weak.Make(n.g)
	require.Eventually(t, func() bool { runtime.GC(); return graph.Value() == nil }, 5e9, 1e6, "what is kept must not keep the graph")
}

func TestATapeMachineResumesFromACheckpoint(t *testing.T) {
	for _, duals := range []bool{false, true} {
		steady, resumed, path := newNet(t, tensor.Float64), newNet(t, tensor.Float64), temporary(t)
		vm := tape(steady, duals, fp16)
		solver := given(vm, adam())
		steady.train(t, vm, solver, 3)
		run(t, vm)
		require.NoError(t, vm.SaveCheckpoint(path))
		steady.step(t, solver)
		steady.train(t, vm, solver, 2)

		vm = tape(resumed, duals, fp16)
		solver = given(vm, adam())
		require.NoError(t, vm.LoadCheckpoint(path))
		resumed.step(t, solver)
		resumed.train(t, vm, solver, 2)
		require.Equal(t, values(steady.params...), values(resumed.params...))
	}
}

func TestResultsHaveStocksGoTypes(t *testing.T) {
	for name, build := range map[string]func(column, vector *G.Node) (*G.Node, error){
		"a slice of a column":  func(column, _ *G.Node) (*G.Node, error) { return G.Slice(column, G.S(1)) },
		"a slice of a vector":  func(_, vector *G.Node) (*G.Node, error) { return G.Slice(vector, G.S(1)) },
		"a short range":        func(_, vector *G.Node) (*G.Node, error) { return G.Slice(vector, G.S(1, 2)) },
		"a tensordot":          func(_, vector *G.Node) (*G.Node, error) { return G.Tensordot([]int{0}, []int{0}, vector, vector) },
		"an inner product":     func(_, vector *G.Node) (*G.Node, error) { return G.Mul(vector, vector) },
		"a product of one":     func(column, _ *G.Node) (*G.Node, error) { return G.Mul(must(G.Transpose(column)), column) },
		"a sum of a column":    func(column, _ *G.Node) (*G.Node, error) { return G.Sum(column, 0) },
		"a sum of all":         func(column, _ *G.Node) (*G.Node, error) { return G.Sum(column) },
		"a maximum":            func(_, vector *G.Node) (*G.Node, error) { return G.Max(vector) },
		"what follows a slice": func(column, _ *G.Node) (*G.Node, error) { return G.Neg(must(G.Slice(column, G.S(1)))) },
		"what follows a tensordot": func(_, vector *G.Node) (*G.Node, error) {
			return G.Neg(must(G.Tensordot([]int{0}, []int{0}, vector, vector)))
		},
	} {
		var results [2]G.Value
		for i := range results {
			g := G.NewGraph()
			y := must(build(named(g, "column", dense(tensor.Float64, []float64{1, 2, 3}, 3, 1)), named(g, "vector", dense(tensor.Float64, []float64{1, 2, 3}, 3))))
			run(t, []G.VM{G.NewTapeMachine(g), ampgorgonia.NewTapeMachine(g)}[i])
			results[i] = y.Value()
		}
		require.IsType(t, results[0], results[1], name)
		require.Equal(t, results[0].Data(), results[1].Data(), name)
	}
}

func TestUnbindingAndAFailedRunLeaveAGraphThatStockCanRun(t *testing.T) {
	want, n := newNet(t, tensor.Float32), newNet(t, tensor.Float32)
	vm, batch := ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(), ampgorgonia.VMOpt(fp32)), n.x.Value()
	solver := G.NewVanillaSolver()
	n.train(t, vm, solver, 1)
	n.g.UnbindAllNonInputs()
	n.train(t, vm, solver, 1)
	require.NoError(t, G.Let(n.x, 1.0))
	vm.Reset()
	require.Error(t, vm.RunAll())
	require.Nil(t, n.logits.Value())
	require.NoError(t, G.Let(n.x, batch))
	n.train(t, G.NewTapeMachine(n.g, G.BindDualValues()), solver, 1)
	want.train(t, G.NewTapeMachine(want.g, G.BindDualValues()), solver, 3)
	require.InDeltaSlice(t, values(want.params...), values(n.params...), 1e-6)
}

func TestTheGradientOfAnInputIsEachRunsOwn(t *testing.T) {
	g := G.NewGraph()
	x, w := input(g, []float64{1, 2}, 2), input(g, []float64{3, 4}, 2)
	n := &net{g: g, cost: must(G.Sum(must(G.HadamardProd(x, w)))), params: G.Nodes{w}}
	differentiate(t, n.cost, x, w)
	vm := tape(n, true)
	n.train(t, vm, given(vm, G.NewVanillaSolver(G.WithLearnRate(1))), 3)
	require.Equal(t, []float64{1, 0}, gradient(t, x))
}

func TestARunReplacesWhatWasWrittenAfterTheStep(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := tape(n, false)
	solver := given(vm, G.NewVanillaSolver(G.WithLearnRate(0)))
	run(t, vm)
	want := gradient(t, n.params[2])
	n.step(t, solver)
	n.params[2].Deriv().Value().Data().([]float32)[0] = 7
	run(t, vm)
	require.Equal(t, want, gradient(t, n.params[2]))
}
