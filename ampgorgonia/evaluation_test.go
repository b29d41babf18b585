//go:build !oldgorgonia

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

func TestValidationChangesNoTraining(t *testing.T) {
	train := func(t *testing.T, judge func(n *net, solver G.Solver, s *scaler.Scaler) G.VM) []float64 {
		n, solver, s := newStateful(t), adam(), restless(t)
		vm := wrap(t, n.g, solver, fp16, ampgorgonia.WithScaler(s))
		validate := func() {}
		if judge != nil {
			other := judge(n, solver, s)
			validate = func() {
				batch := n.x.Value()
				for _, amplitude := range []float64{math.NaN(), 3} {
					require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(48, 7, amplitude), 8, 6)))
					run(t, other)
				}
				require.NoError(t, G.Let(n.x, batch))
			}
		}
		for range 12 {
			validate()
			run(t, vm)
			validate()
			run(t, vm)
			validate()
			n.step(t, vm)
		}
		require.Less(t, vm.Stats().Skipped, 12)
		return append(values(n.params...), vm.Stats().Scale, float64(vm.Stats().Skipped))
	}
	warnings(t)
	want := train(t, nil)
	for name, judge := range map[string]func(n *net, solver G.Solver, s *scaler.Scaler) G.VM{
		"without a solver": func(n *net, _ G.Solver, _ *scaler.Scaler) G.VM { return wrap(t, n.g, nil, evalMode) },
		"with the solver":  func(n *net, solver G.Solver, _ *scaler.Scaler) G.VM { return wrap(t, n.g, solver, evalMode, fp16) },
		"with the scaler": func(n *net, _ G.Solver, s *scaler.Scaler) G.VM {
			return wrap(t, n.g, nil, evalMode, fp16, ampgorgonia.WithScaler(s))
		},
	} {
		require.Equal(t, want, train(t, judge), name)
	}
}

func TestValidationBesideTheProgramsOwnStep(t *testing.T) {
	for name, trainer := range map[string]func(n *net) G.VM{
		"ours":  func(n *net) G.VM { return wrap(t, n.g, nil, fp32) },
		"stock": func(n *net) G.VM { return G.NewTapeMachine(n.g, G.BindDualValues(n.params...), G.TraceExec()) },
	} {
		var results [2][]float64
		for i := range results {
			n, solver := newRegression(t), G.NewMomentum()
			vm, judge := trainer(n), wrap(t, n.g, nil, evalMode)
			for range 3 {
				run(t, vm)
				for range i {
					run(t, judge)
				}
				n.step(t, solver)
				for range i {
					run(t, judge)
				}
			}
			results[i] = values(n.params...)
		}
		require.Equal(t, results[0], results[1], name)
	}
}

func TestAnEvaluationMachineHasItsOwnGradients(t *testing.T) {
	g := G.NewGraph()
	w, x := input(g, []float64{1, 1}, 2), input(g, []float64{1, 2}, 2)
	n := &net{params: G.Nodes{w}, cost: must(G.Sum(must(G.HadamardProd(w, x))))}
	differentiate(t, n.cost, w)
	plain := func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(1)) }
	trainer, tuner := wrap(t, g, plain()), wrap(t, g, plain(), evalMode)
	runOn := func(vm G.VM, batch ...float64) {
		require.NoError(t, G.Let(x, dense(tensor.Float32, batch, 2)))
		run(t, vm)
	}
	runOn(tuner, 10, 20)
	runOn(tuner, 10, 20)
	require.Equal(t, []float64{20, 40}, gradient(t, w))
	runOn(trainer, 1, 2)
	runOn(tuner, 100, 200)
	require.Equal(t, []float64{1, 2}, gradient(t, w), "that of training is waiting for its step")
	n.step(t, tuner)
	require.Equal(t, []float64{-119, -239, 1, 2}, append(values(w), gradient(t, w)...))
	n.step(t, trainer)
	require.Equal(t, []float64{-120, -241}, values(w))
	runOn(wrap(t, g, nil, evalMode), 5, 6)
	require.Equal(t, []float64{5, 6}, gradient(t, w))
}

func TestValidationBesideATapeMachine(t *testing.T) {
	for _, duals := range []bool{false, true} {
		var results [2][]float64
		for i := range results {
			n, solver := newNet(t, tensor.Float32), G.NewMomentum()
			vm, judge, batch := tape(n, duals), wrap(t, n.g, nil, evalMode), n.x.Value()
			for range 3 {
				run(t, vm)
				for range i {
					require.NoError(t, G.Let(n.x, dense(tensor.Float32, wave(640, 7, 3), 32, 20)))
					run(t, judge)
					require.NoError(t, G.Let(n.x, batch))
				}
				n.step(t, solver)
				for range i {
					run(t, judge)
				}
			}
			results[i] = values(n.params...)
		}
		require.Equal(t, results[0], results[1])
	}
}
