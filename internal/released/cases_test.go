//go:build !oldgorgonia

package released

import (
	"log/slog"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/optim"
	"github.com/ampgorgonia/amp/scaler"
)

// The tolerances. Where a value is rounded to half precision, another kernel may round it the other way.
const (
	inFP32 = 1e-4
	inFP16 = 4e-3
	inBF16 = 2e-2
)

var (
	fp32 = ampgorgonia.WithPrecision(tensor.Float32)
	fp16 = ampgorgonia.WithPrecision(dtypes.Float16)
	rate = G.WithLearnRate(0.05)

	bf16Moments = optim.WithMoments(dtypes.BFloat16)
)

var checkpoints = map[string]checkpoint{
	"moved-by-a-check": {
		begin: movedByACheck, tolerance: inFP16,
		holds: []string{"healed", "widened", "checks", "amp/adam/0/mean/w1 F64"},
	},
	"adam": {
		begin: fused(func() G.Solver { return G.NewAdamSolver(rate) }), tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/w1 F32", "amp/adam/0/square/w1 F32", "amp/running/mean/gain F32"},
	},
	"adamw": {
		begin: fused(func() G.Solver { return G.NewAdamW(rate) }), tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/w1 F32"},
	},
	"rmsprop": {
		begin: fused(func() G.Solver { return G.NewRMSPropSolver(G.WithLearnRate(0.002)) }), tolerance: inFP32,
		holds: []string{"amp/rmsprop/0/square/w1 F32"},
	},
	"momentum": {
		begin: fused(func() G.Solver { return G.NewMomentum(rate) }), tolerance: inFP32,
		holds: []string{"amp/momentum/0/velocity/w1 F32"},
	},
	"adagrad": {
		begin: fused(func() G.Solver { return G.NewAdaGradSolver(rate) }), tolerance: inFP32,
		holds: []string{"amp/adagrad/0/square/w1 F32"},
	},
	"plain": {
		begin: fused(func() G.Solver { return G.NewVanillaSolver(rate) }), tolerance: inFP32,
		holds: []string{"w1 F32", "steps"},
	},
	"optim-adam": {
		begin: withGroups, tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/gain F32"},
	},
	"two-solvers": {
		begin: twoSolvers, tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/w1 F32", "amp/momentum/1/velocity/w2 F32", "carried F32", "metadata"},
	},
	"defaults": {
		begin: withDefaults, tolerance: inBF16,
		holds: []string{"amp/adam/0/mean/w1 F32"},
	},
	"dropout": {
		begin: withDropout, tolerance: inFP32,
		holds: []string{"seed", "draws"},
	},
	"float64-graph": {
		begin: inFloat64, tolerance: inFP32, // in which the updates were recorded
		holds: []string{"w1 F64", "amp/running/mean/gain F64"},
	},

	"bf16-moments": {
		begin: narrow(tensor.Float32, bf16Moments), tolerance: inBF16,
		holds: []string{"w1 F32", "amp/adam/0/mean/w1 BF16"},
	},
	"bf16-moments-with-masters": {
		begin: narrow(dtypes.BFloat16, bf16Moments), tolerance: inBF16,
		holds: []string{"w1 BF16", "amp/adam/0/mean/w1 BF16", "amp/adam/0/master/w1 F32"},
	},
	"bf16-moments-without-masters": {
		begin: narrow(dtypes.BFloat16, bf16Moments, optim.WithMasterCopies(false)), tolerance: inBF16,
		holds: []string{"w1 BF16", "amp/adam/0/mean/w1 BF16"},
	},
	"bf16-parameters": {
		begin: narrow(dtypes.BFloat16), tolerance: inBF16,
		holds: []string{"w1 BF16", "amp/adam/0/mean/w1 F32", "amp/adam/0/master/w1 F32"},
	},
	"fp16-parameters": {
		begin: narrow(dtypes.Float16), tolerance: inFP16,
		holds: []string{"w1 F16", "amp/adam/0/mean/w1 F32", "amp/adam/0/master/w1 F32"},
	},

	"mid-window": {
		begin: midWindow, tolerance: inFP32,
		holds: []string{"amp/gradient/w1 F32", "amp/undo/mean/gain F32", "open"},
	},
	"overflow-before-its-step": {
		begin: overflowBeforeItsStep, tolerance: inFP16,
		holds: []string{"amp/undo/mean/gain F32", "open", "overflow", "too_large", "scaler"},
	},
	"after-a-bad-batch": {
		begin: afterABadBatch, tolerance: inFP32,
		holds: []string{"skipped", "last_skipped", "streak"},
	},
	"growing-scale": {
		begin: growingScale, tolerance: inFP16,
		holds: []string{"scaler"},
	},

	"healed": {
		begin: healed, tolerance: inFP16,
		holds: []string{"healed"},
	},
	"healed-in-a-second-graph": {
		begin: healedInASecondGraph, tolerance: inFP16,
		holds: []string{"healed"},
	},
	"moved-to-float64": {
		begin: movedToFloat64, tolerance: inFP32,
		holds: []string{"widened"},
	},

	"tape-machine": {
		begin: tapeMachine, tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/w1 F32", "seed"},
	},
	"tape-machine-without-a-solver": {
		begin: tapeMachineWithoutASolver, tolerance: inFP32,
		holds: []string{"w1 F32", "steps", "seed"},
	},

	"two-ranks": {
		ranks: 2, begin: onRanks(0), tolerance: inFP32,
		holds: []string{"amp/adam/0/mean/w1 F32", "usual_runs"},
	},
	"two-ranks-mid-window": {
		ranks: 2, begin: onRanks(1), tolerance: inFP32,
		holds: []string{"amp/gradient/w1 F32", "usual_runs", "window_runs"},
	},
}

func adam() G.Solver { return G.NewAdamSolver(rate) }

func fused(solver func() G.Solver) beginning {
	return func(t *testing.T, _ ampgorgonia.Cluster) *training {
		return wrap(plain.build(t), solver(), fp32)
	}
}

func withGroups(t *testing.T, _ ampgorgonia.Cluster) *training {
	n := plain.build(t)
	norms := optim.WithGroup(n.params[1:3], optim.WithWeightDecay(0), optim.WithLearnRate(0.02))
	solver, err := optim.NewAdamW(optim.WithLearnRate(0.05), optim.WithWeightDecay(0.1), optim.WithClipNorm(0.3), norms)
	require.NoError(t, err)
	return wrap(n, solver, fp32)
}

// twoSolvers also has metadata, and an input that is state.
func twoSolvers(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := wrap(plain.build(t), adam(), fp32)
	second := r.vm.Solver(G.NewMomentum(rate))
	r.others = G.Nodes{r.carried}
	r.step = func() {
		require.NoError(t, r.vm.Step(G.NodesToValueGrads(r.params[:2])))
		require.NoError(t, second.Step(G.NodesToValueGrads(r.params[2:])))
	}
	r.before = func() {
		r.train(3)
		r.let(r.carried, wave(t, tensor.Float32, 5, 0.5, 8, 4))
		require.NoError(t, r.vm.SetMetadata(map[string]string{"epoch": "3", "note": "größer <&>"}))
	}
	return r
}

func withDefaults(t *testing.T, _ ampgorgonia.Cluster) *training {
	return wrap(plain.build(t), adam())
}

func withDropout(t *testing.T, _ ampgorgonia.Cluster) *training {
	model := plain
	model.dropout = true
	return wrap(model.build(t), adam(), fp32, ampgorgonia.WithSeed(math.MaxUint64-6))
}

func inFloat64(t *testing.T, _ ampgorgonia.Cluster) *training {
	model := regression{graph: tensor.Float64, params: tensor.Float64}
	return wrap(model.build(t), adam(), ampgorgonia.WithPrecision(tensor.Float64))
}

// narrow keeps the parameters or the moments in half precision, and computes in fp32.
func narrow(params tensor.Dtype, opts ...optim.Option) beginning {
	return func(t *testing.T, _ ampgorgonia.Cluster) *training {
		solver, err := optim.NewAdam(append([]optim.Option{optim.WithLearnRate(0.05)}, opts...)...)
		require.NoError(t, err)
		model := regression{graph: tensor.Float32, params: params}
		return wrap(model.build(t), solver, fp32, ampgorgonia.WithSeed(7))
	}
}

func midWindow(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := wrap(plain.build(t), adam(), fp32)
	r.before = func() {
		r.train(3)
		r.run()
		r.run()
	}
	return r
}

// overflowBeforeItsStep goes on with the step, which must be skipped, lower the scale and take the statistics back.
func overflowBeforeItsStep(t *testing.T, _ ampgorgonia.Cluster) *training {
	scaling, err := scaler.Dynamic(scaler.WithInitialScale(1024))
	require.NoError(t, err)
	r := wrap(plain.build(t), adam(), fp16, ampgorgonia.WithScaler(scaling))
	r.before = func() {
		r.train(3)
		r.run() // a clean run of the same window
		r.let(r.y, wave(t, tensor.Float32, 0, 5000, 8, 3))
		r.runAsFed()
	}
	r.after = func() {
		r.step()
		r.train(5)
	}
	return r
}

func afterABadBatch(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := wrap(plain.build(t), adam(), fp32)
	r.before = func() {
		r.train(3)
		r.let(r.y, wave(t, tensor.Float32, 0, math.NaN(), 8, 3))
		r.runAsFed()
		r.step()
	}
	return r
}

// growingScale doubles its scale twice after the checkpoint, but only once if the count of clean steps is lost.
func growingScale(t *testing.T, _ ampgorgonia.Cluster) *training {
	scaling, err := scaler.Dynamic(scaler.WithInitialScale(64), scaler.WithGrowthInterval(4))
	require.NoError(t, err)
	r := wrap(plain.build(t), adam(), fp16, ampgorgonia.WithScaler(scaling))
	r.before = func() { r.train(7) }
	return r
}

// healing returns a training whose scale is too low to overflow, so that only healing skips steps.
func healing(n *net) *training {
	scaling, err := scaler.Fixed(8)
	require.NoError(n.t, err)
	solver := G.NewAdamSolver(G.WithLearnRate(5e-7))
	return wrap(n, solver, fp16, ampgorgonia.WithScaler(scaling), ampgorgonia.WithHealing(slog.Default()))
}

// healed would skip steps again, if the moves were lost.
func healed(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := healing(newOverflowing(t, 8, 1000))
	r.before = func() { r.train(5) }
	return r
}

func healedInASecondGraph(t *testing.T, _ ampgorgonia.Cluster) *training {
	first := healing(newOverflowing(t, 8, 10))
	n := newOverflowing(t, 5, 1000)
	vm, err := first.vm.Share(n.g, n.params)
	require.NoError(t, err)
	second := newTraining(n, vm)
	first.before = func() {
		first.train(1)
		second.train(5)
	}
	first.after = func() {
		second.batch = first.batch
		second.train(4)
		first.train(1)
	}
	return first
}

func movedToFloat64(t *testing.T, _ ampgorgonia.Cluster) *training {
	return wrap(newSaturating(t), G.NewAdamSolver(G.WithLearnRate(1e-3)), fp32)
}

func newTape(t *testing.T) *training {
	n := plain.build(t)
	return newTraining(n, ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...), ampgorgonia.VMOpt(fp32)))
}

func tapeMachine(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := newTape(t)
	solver := r.vm.Solver(adam())
	r.step = func() { require.NoError(t, solver.Step(G.NodesToValueGrads(r.params))) }
	return r
}

// tapeMachineWithoutASolver leaves the step to a solver that the machine never sees.
func tapeMachineWithoutASolver(t *testing.T, _ ampgorgonia.Cluster) *training {
	r := newTape(t)
	solver := G.NewVanillaSolver(rate)
	r.step = func() { require.NoError(t, solver.Step(G.NodesToValueGrads(r.params))) }
	return r
}

// onRanks takes steps of two runs, and saves after so many runs of the next.
func onRanks(runs int) beginning {
	return func(t *testing.T, c ampgorgonia.Cluster) *training {
		model := plain
		model.rank = c.Rank()
		r := wrap(model.build(t), adam(), fp32, ampgorgonia.WithCluster(c))
		r.before = func() {
			for range 3 {
				r.run()
				r.train(1)
			}
			for range runs {
				r.run()
			}
		}
		return r
	}
}
