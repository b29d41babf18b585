package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// newRamp has one weight of the given dtype, whose gradient is always slope.
func newRamp(t *testing.T, dt tensor.Dtype, start, slope float64) *net {
	n := &net{g: G.NewGraph()}
	n.params = G.Nodes{named(n.g, "w", dense(dt, []float64{start, start}, 2))}
	n.x = named(n.g, "x", dense(tensor.Float32, []float64{slope, slope}, 2))
	n.cost = must(G.Sum(must(G.HadamardProd(must(casting.Cast(n.params[0], tensor.Float32)), n.x))))
	differentiate(t, n.cost, n.params...)
	return n
}

func TestOptionsOnTheSolverTakeEffectAtTheNextStep(t *testing.T) {
	for name, stepperOf := range map[string]func(*ampgorgonia.Machine, G.Solver) G.Solver{
		"Step":   func(_ *ampgorgonia.Machine, s G.Solver) G.Solver { return fused(s) },
		"Solver": given,
	} {
		n, solver := newRamp(t, tensor.Float32, 0, 1), G.NewAdamSolver(G.WithLearnRate(1))
		vm := tape(n, true)
		steps := stepperOf(vm, solver)
		n.train(t, vm, steps, 1)
		G.WithLearnRate(0.001)(solver)
		n.train(t, vm, steps, 9)
		require.InDelta(t, -1.009, values(n.params...)[0], 1e-5, name)
	}
}

func TestGorgoniasOptionsCannotBeAppliedToAStepper(t *testing.T) {
	for _, s := range []any{ampgorgonia.Stepper{}, &ampgorgonia.Stepper{}} {
		_, isSolver := s.(G.Solver)
		require.False(t, isSolver)
	}
}

func TestAnInfiniteGradientThatIsNotSteppedStopsNothing(t *testing.T) {
	warnings(t)
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		for _, twoLines := range []bool{false, true} {
			n := &net{g: G.NewGraph()}
			n.x, n.params = input(n.g, []float64{0, 4}, 2), G.Nodes{named(n.g, "w", dense(tensor.Float32, []float64{1, -2}, 2))}
			n.cost = must(G.Add(must(G.Sum(must(G.Sqrt(n.x)))), must(G.Sum(must(G.Square(n.params[0]))))))
			differentiate(t, n.cost, n.x, n.params[0])
			var solver G.Solver = G.NewVanillaSolver(G.WithLearnRate(0.25))
			if twoLines {
				solver = fused(solver)
			}
			vm := tape(n, true, precision)
			run(t, vm)
			require.Equal(t, []float64{2, -4}, gradient(t, n.params[0]))
			n.step(t, solver)
			n.train(t, vm, solver, 2)
			require.Equal(t, []float64{0.125, -0.25}, values(n.params...))
		}
	})
}

func TestEachModelOfASolverKeepsItsOwnMoments(t *testing.T) {
	const models, rounds = 5, 4
	trained := func(solverOf func() G.Solver) (all []float64) {
		var nets []*net
		var vms []*ampgorgonia.Machine
		for i := range models {
			n := newNet(t, tensor.Float32)
			require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(640, float64(i), 1), 32, 20)))
			nets, vms = append(nets, n), append(vms, wrap(t, n.g, solverOf()))
		}
		for turn := range models * rounds {
			all = append(all, nets[turn%models].train(t, vms[turn%models], vms[turn%models], 1)...)
		}
		return all
	}
	shared := adam()
	require.Equal(t, trained(func() G.Solver { return adam() }), trained(func() G.Solver { return shared }))
}

func TestACloneLeavesItsOriginalsMoments(t *testing.T) {
	for _, stepsBefore := range []int{1, 3} {
		trained := func(isCloned bool) []float64 {
			n, solver := newNet(t, tensor.Float32), adam()
			vm := wrap(t, n.g, solver)
			n.train(t, vm, vm, stepsBefore)
			if isCloned {
				var copies []tensor.Tensor
				for _, w := range n.weights() {
					copies = append(copies, w.Clone().(tensor.Tensor))
				}
				clone := newNetOn(t, tensor.Float32, copies)
				require.NoError(t, G.Let(clone.x, dense(tensor.Float32, wave(640, 4, 2), 32, 20)))
				other := wrap(t, clone.g, solver)
				clone.train(t, other, other, 3)
			}
			return n.train(t, vm, vm, 4)
		}
		require.Equal(t, trained(false), trained(true))
	}
}

func TestHealingOutlastsItsMachine(t *testing.T) {
	options := []ampgorgonia.Option{fp16, ampgorgonia.WithHealing(quiet())}
	slow := func() G.Solver { return G.NewAdamSolver(G.WithLearnRate(5e-7)) }
	steady := newOverflowing(t)
	vm := wrap(t, steady.g, slow(), options...)
	steady.train(t, vm, vm, 20)

	n, solver := newOverflowing(t), slow()
	var stats ampgorgonia.Stats
	for range 20 {
		passing := wrap(t, n.g, solver, options...)
		n.train(t, passing, passing, 1)
		stats = passing.Stats()
		require.NoError(t, passing.Close())
	}
	require.Zero(t, stats.Skipped)
	require.Equal(t, vm.Stats(), stats)
	require.Equal(t, values(steady.params...), values(n.params...))
}

func TestTheGradientsOfAHalfWeightAddUpInFP32(t *testing.T) {
	for _, dt := range []tensor.Dtype{dtypes.BFloat16, dtypes.Float16} {
		n := newRamp(t, dt, 1, 1)
		vm := wrap(t, n.g, G.NewVanillaSolver(G.WithLearnRate(0.0001)), ampgorgonia.WithPrecision(dt))
		for range 5120 {
			run(t, vm)
		}
		n.step(t, vm)
		require.InDelta(t, 0.488, values(n.params...)[0], 0.001, dt)
	}
}

func TestAnFP16WeightMovesByAGradientBelowFP16(t *testing.T) {
	n := newRamp(t, dtypes.Float16, 1, 2e-8)
	vm := wrap(t, n.g, adam(), fp16)
	n.train(t, vm, vm, 10)
	// Adam moves by its rate times g / (g + eps), with eps = 1e-8.
	require.InDelta(t, 1-10*0.01*2/3, values(n.params...)[0], 0.001)
}

func TestTheSolversOwnStepEndsItsWindow(t *testing.T) {
	for _, solver := range []G.Solver{adam(), G.NewMomentum(), G.NewRMSPropSolver()} {
		n := newNet(t, tensor.Float32)
		vm := tape(n, true)
		n.train(t, vm, fused(solver), 1)
		good := n.x.Value()
		require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(640, 0, math.NaN()), 32, 20)))
		n.train(t, vm, solver, 1)
		require.NoError(t, G.Let(n.x, good))
		n.train(t, vm, fused(solver), 1)
		require.Equal(t, ampgorgonia.Stats{Scale: 1, Steps: 3, Skipped: 1}, vm.Stats())
	}
}

func TestANewGraphCarriesOnUnderTheSolversOwnStep(t *testing.T) {
	n, solver := newNet(t, tensor.Float32), adam()
	var vm *ampgorgonia.Machine
	for step := range 4 {
		n = newNetOn(t, tensor.Float32, n.weights())
		vm = tape(n, true)
		if step == 0 {
			require.NoError(t, vm.SetMetadata(map[string]string{"epoch": "1"}))
		}
		n.train(t, vm, solver, 1)
	}
	require.Equal(t, 4, vm.Stats().Steps)
	require.Equal(t, "1", vm.Metadata()["epoch"])
}

func TestANewSolverThatIsGivenToANewMachineStartsAnotherTrial(t *testing.T) {
	n := newRamp(t, tensor.Float32, 0, 1e6)
	for range 2 {
		vm := tape(n, true, fp16)
		solver := given(vm, adam())
		require.Equal(t, ampgorgonia.Stats{Scale: 65536}, vm.Stats())
		n.train(t, vm, solver, 3)
		require.NoError(t, vm.Close())
	}
}

func TestTheSkipsOfAnEarlierTrialDoNotCountAgainstTheNext(t *testing.T) {
	warnings(t)
	n := newRamp(t, tensor.Float32, 0, math.NaN())
	for range 3 {
		vm := tape(n, true, ampgorgonia.WithMaxSkips(3))
		n.train(t, vm, fused(adam()), 2)
		require.NoError(t, vm.Close())
	}
}
