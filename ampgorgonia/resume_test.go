package ampgorgonia_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func TestAnAverageInAnotherGraphIsSavedAndLoaded(t *testing.T) {
	build := func(phase float64) (vm *ampgorgonia.Machine, averages G.Nodes) {
		n, g := newNet(t, tensor.Float32), G.NewGraph()
		for i, p := range n.params {
			averages = append(averages, named(g, p.Name(), dense(tensor.Float32, wave(p.Shape().TotalSize(), phase+float64(i), 1), p.Shape()...)))
		}
		vm = wrap(t, n.g, adam())
		n.train(t, vm, vm, 1)
		return vm, averages
	}
	path := temporary(t)
	vm, averages := build(7)
	require.NoError(t, vm.SaveCheckpoint(path, averages...))
	resumed, loaded := build(11)
	require.NoError(t, resumed.LoadCheckpoint(path, loaded...))
	require.Equal(t, values(averages...), values(loaded...))
}

func TestACheckpointSaysThatItLacksTheProgramsOwnSolver(t *testing.T) {
	n := newNet(t, tensor.Float32)
	vm := tape(n, true)
	n.train(t, vm, adam(), 100)
	require.ErrorIs(t, vm.SaveCheckpoint(temporary(t)), ampgorgonia.ErrIncomplete)
}

func TestTwoLinesResumeAsIfNeverStopped(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n, solver, path := newNet(t, tensor.Float32), fused(adam()), temporary(t)
		vm := tape(n, true, precision)
		n.train(t, vm, solver, 100)
		require.NoError(t, vm.SaveCheckpoint(path))
		resumed := newNet(t, tensor.Float32)
		other := tape(resumed, true, precision)
		require.NoError(t, other.LoadCheckpoint(path))
		require.Equal(t, n.train(t, vm, solver, 5), resumed.train(t, other, fused(adam()), 5))
	})
}

func TestACheckpointThatLacksAFrozenWeightIsNotLoadedBesideAnother(t *testing.T) {
	build := func(frozenPhase float64, trains bool) (n *net, frozen *G.Node) {
		n = &net{g: G.NewGraph()}
		n.x = G.NewMatrix(n.g, tensor.Float32, G.WithShape(4, 3), G.WithName("x"))
		frozen = named(n.g, "frozen", dense(tensor.Float32, wave(9, frozenPhase, 1), 3, 3))
		n.params = G.Nodes{named(n.g, "w", dense(tensor.Float32, wave(6, 2, 1), 3, 2))}
		n.logits = must(G.Mul(must(G.Mul(n.x, frozen)), n.params[0]))
		if trains {
			n.cost = weighed(n.logits)
			differentiate(t, n.cost, n.params...)
		}
		return n, frozen
	}
	output := func(n *net, vm *ampgorgonia.Machine) []float64 {
		require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(12, 0, 1), 4, 3)))
		run(t, vm)
		return values(n.logits)
	}
	n, frozen := build(1, true)
	vm, lacking, whole := wrap(t, n.g, adam(), ampgorgonia.WithPublished(n.logits)), temporary(t), temporary(t)
	first := slices.Clone(elements(frozen))
	clear(elements(frozen))
	output(n, vm) // a trial run, before the weight has its numbers
	copy(elements(frozen), first)
	output(n, vm)
	n.step(t, vm)
	require.NoError(t, vm.SaveCheckpoint(lacking))
	require.NoError(t, vm.SaveCheckpoint(whole, frozen))
	want := output(n, vm)

	other, random := build(5, false)
	evaluator := wrap(t, other.g, nil)
	require.ErrorContains(t, evaluator.LoadCheckpoint(lacking), "frozen")
	require.NoError(t, evaluator.LoadCheckpoint(whole, random))
	require.Equal(t, want, output(other, evaluator))

	same, _ := build(1, false)
	evaluator = wrap(t, same.g, nil)
	require.NoError(t, evaluator.LoadCheckpoint(lacking))
	require.Equal(t, want, output(same, evaluator))
}

func TestANewGraphOfTheSameTensorsSavesAndResumes(t *testing.T) {
	stepAnew := func(n *net, solver G.Solver) []float64 {
		next := newNetOn(t, tensor.Float32, n.weights())
		return next.train(t, tape(next, true), solver, 1)
	}
	n, solver, path := newNet(t, tensor.Float32), fused(adam()), temporary(t)
	n.train(t, tape(n, true), solver, 5)
	require.NoError(t, tape(newNetOn(t, tensor.Float32, n.weights()), true).SaveCheckpoint(path))

	resumed, other := newNet(t, tensor.Float32), fused(adam())
	require.NoError(t, tape(resumed, true).LoadCheckpoint(path))
	for range 3 {
		require.Equal(t, stepAnew(n, solver), stepAnew(resumed, other))
	}
}

func TestTwoModelsOfOneSolverResume(t *testing.T) {
	for _, isGiven := range []bool{false, true} {
		start := func() (nets []*net, vms []*ampgorgonia.Machine, solver G.Solver) {
			nets, solver = []*net{newNet(t, tensor.Float32), newHalfNet(t, tensor.Float32, 8)}, adam()
			for _, n := range nets {
				vms = append(vms, tape(n, true))
				if isGiven {
					vms[len(vms)-1].Solver(solver)
				}
			}
			return nets, vms, fused(solver)
		}
		takeTurns := func(nets []*net, vms []*ampgorgonia.Machine, solver G.Solver) (costs []float64) {
			for turn := range 8 {
				costs = append(costs, nets[turn%2].train(t, vms[turn%2], solver, 1)...)
			}
			return costs
		}
		nets, vms, solver := start()
		takeTurns(nets, vms, solver)
		resumed, others, otherSolver := start()
		for i, vm := range vms {
			path := temporary(t)
			require.NoError(t, vm.SaveCheckpoint(path))
			require.NoError(t, others[i].LoadCheckpoint(path))
		}
		require.Equal(t, takeTurns(nets, vms, solver), takeTurns(resumed, others, otherSolver))
	}
}

func TestTheSolversOwnStepWithoutTheLoadedMomentsIsAnError(t *testing.T) {
	n, solver, path := newNet(t, tensor.Float32), adam(), temporary(t)
	vm := tape(n, true)
	n.train(t, vm, fused(solver), 3)
	require.NoError(t, vm.SaveCheckpoint(path))
	fresh, freshSolver := newNet(t, tensor.Float32), adam()
	for _, c := range []struct {
		n      *net
		vm     *ampgorgonia.Machine
		solver G.Solver
	}{{n, vm, solver}, {fresh, wrap(t, fresh.g, freshSolver), freshSolver}} {
		require.NoError(t, c.vm.LoadCheckpoint(path))
		c.n.train(t, c.vm, c.solver, 1)
		c.vm.Reset()
		require.ErrorContains(t, c.vm.RunAll(), "own Step was called without the moments")
	}
}

// stepEach gives each solver a run and a step of its parameters, in turn.
func (n *net) stepEach(t *testing.T, vm G.VM, solvers []G.Solver, params []G.Nodes) error {
	for i, solver := range solvers {
		run(t, vm)
		if err := ampgorgonia.Step(solver, G.NodesToValueGrads(params[i])); err != nil {
			return err
		}
	}
	return nil
}

func TestTwoSolversGetTheirOwnMomentsOrAnError(t *testing.T) {
	for name, c := range map[string]struct {
		sets       [2][2]int
		givenOrder []int
		failure    string
	}{
		"the same weights":             {sets: [2][2]int{{0, 3}, {0, 3}}, failure: "several like solvers"},
		"the same weights, given":      {sets: [2][2]int{{0, 3}, {0, 3}}, givenOrder: []int{0, 1}},
		"a trunk in common":            {sets: [2][2]int{{0, 2}, {1, 3}}},
		"other weights, given wrongly": {sets: [2][2]int{{0, 1}, {1, 3}}, givenOrder: []int{1, 0}, failure: "in the order"},
	} {
		t.Run(name, func(t *testing.T) {
			setsOf := func(n *net) []G.Nodes {
				return []G.Nodes{n.params[c.sets[0][0]:c.sets[0][1]], n.params[c.sets[1][0]:c.sets[1][1]]}
			}
			n, solvers, path := newNet(t, tensor.Float32), []G.Solver{adam(), adam()}, temporary(t)
			vm := tape(n, false)
			for range 3 {
				require.NoError(t, n.stepEach(t, vm, solvers, setsOf(n)))
			}
			require.NoError(t, vm.SaveCheckpoint(path))
			require.NoError(t, n.stepEach(t, vm, solvers, setsOf(n)))

			resumed, others := newNet(t, tensor.Float32), []G.Solver{adam(), adam()}
			other := tape(resumed, false)
			for _, i := range c.givenOrder {
				other.Solver(others[i])
			}
			require.NoError(t, other.LoadCheckpoint(path))
			err := resumed.stepEach(t, other, others, setsOf(resumed))
			if c.failure != "" {
				require.ErrorContains(t, err, c.failure)
				return
			}
			require.NoError(t, err)
			require.Equal(t, values(n.params...), values(resumed.params...))
		})
	}
}

func TestACheckpointOfTwoSolversThatHaveEachSteppedOnceIsNotMistaken(t *testing.T) {
	n, path := newNet(t, tensor.Float32), temporary(t)
	vm := tape(n, false)
	require.NoError(t, n.stepEach(t, vm, []G.Solver{adam(), adam()}, []G.Nodes{n.params, n.params}))
	require.NoError(t, vm.SaveCheckpoint(path))

	resumed, solvers := newNet(t, tensor.Float32), []G.Solver{adam(), adam()}
	other, sets := tape(resumed, false), []G.Nodes{resumed.params, resumed.params}
	require.NoError(t, other.LoadCheckpoint(path))
	require.NoError(t, resumed.stepEach(t, other, solvers, sets))
	require.ErrorContains(t, resumed.stepEach(t, other, solvers, sets), "take turns")
}
