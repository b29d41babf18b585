package mpi_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/optim"
	"github.com/ampgorgonia/amp/scaler"
)

var laterStages = []int{2, 3}

// tiedLayers has two nodes with one tensor, and uses one of them twice.
func tiedLayers(n *net, h *G.Node) *G.Node {
	first := n.param("first", 31, 31)
	second := G.NewMatrix(n.g, first.Dtype(), G.WithShape(31, 31), G.WithName("second"), G.WithValue(first.Value()))
	n.params = append(n.params, second)
	for _, w := range []*G.Node{first, second, must(G.Transpose(first))} {
		h = must(G.Tanh(must(G.Mul(h, w))))
	}
	return h
}

func deep(n *net, h *G.Node) *G.Node {
	for i := range 8 {
		h = must(G.Tanh(must(G.Mul(h, n.param(fmt.Sprint("layer", i), 31, 31)))))
	}
	return h
}

func TestLaterStagesFollowTheFirst(t *testing.T) {
	clipped := func() G.Solver { return adam(optim.WithClipNorm(0.05)) }
	lean := func() G.Solver { return adam(optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)) }
	stock := func() G.Solver { return G.NewMomentum(G.WithLearnRate(0.05)) }
	checked, bf16 := ampgorgonia.WithTolerance(0.5), ampgorgonia.WithPrecision(dtypes.BFloat16)
	cases := []struct {
		name string
		spec
		solver  func() G.Solver
		options []ampgorgonia.Option
		off     float64
	}{
		{"clipped", spec{middle: deep}, clipped, []ampgorgonia.Option{fp32}, 2e-6},
		{"float64", spec{dtype: tensor.Float64}, clipped, []ampgorgonia.Option{ampgorgonia.WithPrecision(tensor.Float64)}, 1e-12},
		{"float64 in fp32", spec{dtype: tensor.Float64}, stock, []ampgorgonia.Option{fp32}, 2e-6},
		{"tied", spec{middle: tiedLayers}, clipped, []ampgorgonia.Option{fp32}, 2e-6},
		{"checked", spec{middle: dropout}, stock, []ampgorgonia.Option{bf16, checked, ampgorgonia.WithSeed(1)}, 1e-4},
		{"scaled", spec{}, clipped, []ampgorgonia.Option{fp16}, 1e-4},
		// These are a few roundings of a weight of 0.4.
		{"fp16 weights", spec{params: dtypes.Float16}, clipped, []ampgorgonia.Option{fp16}, 1e-3},
		{"lean", spec{params: dtypes.BFloat16}, lean, []ampgorgonia.Option{bf16}, 8e-3},
	}
	for size := 2; size <= 4; size++ {
		on(t, size, func(r rank) {
			for _, c := range cases {
				windows := []int{1, 1, 3, 3, 2, 1}
				c.stage = 1
				want := r.net(c.spec).wrap(c.solver(), c.options...).train(windows...)
				for _, c.stage = range laterStages {
					got := r.net(c.spec).wrap(c.solver(), c.options...).train(windows...)
					require.InDeltaSlice(r, want.weights(), got.weights(), c.off, "%s at stage %d", c.name, c.stage)
					require.InEpsilon(r, want.vm.GradientNorm(), got.vm.GradientNorm(), 20*c.off, c.name)
					require.Equal(r, want.vm.Stats(), got.vm.Stats())
					r.requireSame(got.weights())
				}
			}
		})
	}
}

func TestWithoutAccumulationTheStagesHaveTheSameBits(t *testing.T) {
	on(t, 3, func(r rank) {
		trained := func(stage int) []float64 {
			return r.net(spec{params: dtypes.BFloat16, middle: deep, stage: stage}).wrap(adam(), fp32).train(1, 1, 1).weights()
		}
		require.Equal(r, trained(1), trained(2))
		require.Equal(r, trained(1), trained(3))
	})
}

func TestSmallGradientsAreNotLostInAHalfShard(t *testing.T) {
	on(t, 2, func(r rank) {
		norm := func(runs int) float64 {
			n := r.net(spec{params: dtypes.BFloat16, stage: 2}).wrap(adam(), fp32)
			n.feed()
			for range runs {
				require.NoError(r, n.tryRun())
			}
			require.NoError(r, n.tryStep())
			return n.vm.GradientNorm()
		}
		require.InEpsilon(r, 600*norm(1), norm(600), 0.01) // a sum in bf16 would stall at 256 times
	})
}

func TestATapeMachineAtEachStage(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(stage int) []float64 {
			n, solver := r.net(spec{stage: stage}), G.NewAdamSolver(G.WithLearnRate(0.01), G.WithEps(1e-3))
			n.vm = ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...), ampgorgonia.VMOpt(n.options(fp32)...))
			defer func() { require.NoError(r, n.vm.Close()) }()
			for range 3 {
				n.run(2)
				grad, _ := n.params[0].Grad()
				require.Equal(r, stage > 1, grad == nil)
				require.NoError(r, ampgorgonia.Step(solver, G.NodesToValueGrads(n.params)))
				require.Equal(r, stage == 3, n.params[0].Value() == nil)
			}
			return n.weights()
		}
		require.InDeltaSlice(r, trained(1), trained(2), 2e-6)
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)
	})
}

func TestANaNOnOneRankAtTheLaterStages(t *testing.T) {
	for size := 2; size <= 4; size++ {
		on(t, size, func(r rank) {
			for _, stage := range laterStages {
				n := r.net(spec{stage: stage}).wrap(adam(), fp16, ampgorgonia.WithMaxSkips(2)).train(2, 2)
				clean := r.net(spec{stage: stage}).wrap(adam(), fp16).train(2, 2)
				n.runWith(1, nan)
				n.train(1).runWith(1, nan)
				require.ErrorContains(r, n.tryStep(), `NaN first appeared at node "x" on rank 1, in an input`)
				require.Equal(r, 2, n.vm.Stats().Skipped)
				clean.batches = n.batches
				require.Equal(r, clean.train(1).weights(), n.train(1).weights())
			}
		})
	}
}

func TestAnOverflowAndItsCureAtTheLaterStages(t *testing.T) {
	on(t, 3, func(r rank) {
		for _, stage := range laterStages {
			n := r.net(spec{stage: stage}).wrap(adam(), fp16, ampgorgonia.WithScaler(tooLargeScale())).train(1)
			require.Equal(r, ampgorgonia.Stats{Scale: 0x1p25, Steps: 1, Skipped: 1, LastSkipped: true}, n.vm.Stats())

			// The run that is healed has sent gradients that are not finite.
			n = r.net(spec{stage: stage}).wrap(adam(), fp16, ampgorgonia.WithHealing(nil), ampgorgonia.WithScaler(scaler.None())).train(1)
			before := n.weights()
			for _, skipped := range []bool{true, false} {
				n.runWith(2, 1e6)
				require.NoError(r, n.tryStep())
				require.Equal(r, skipped, n.vm.Stats().LastSkipped)
				require.Equal(r, skipped, slices.Equal(before, n.weights()))
			}
		}
	})
}

func TestACheckOnOneRankSendsItsGradientsOnce(t *testing.T) {
	on(t, 3, func(r rank) {
		trained := func(stage int) []float64 {
			half := ampgorgonia.WithPolicy(casting.Policy{Ops: map[string]casting.Class{"matmul": casting.Half}})
			n := r.net(spec{stage: stage}).wrap(G.NewVanillaSolver(G.WithLearnRate(1e-3)), half).train(2)
			n.feed()
			if x := n.x.Value().Data().([]float32); r.Rank() == 1 {
				for i := range x {
					x[i] = 0.3 + x[i]/1000
				}
				n.y.Value().Data().([]float32)[0] = 100
			}
			require.NoError(r, errors.Join(n.tryRun(), n.tryStep()))
			plan, err := n.vm.Explain()
			require.NoError(r, err)
			require.NotEmpty(r, plan.Moved)
			require.Zero(r, n.vm.Stats().Skipped)
			return n.weights()
		}
		require.InDeltaSlice(r, trained(1), trained(2), 1e-6)
		require.InDeltaSlice(r, trained(1), trained(3), 1e-6)
	})
}

func TestShardedRanksMayTakeDifferentNumbersOfRuns(t *testing.T) {
	on(t, 3, func(r rank) {
		trained := func(stage int) []float64 {
			n := r.net(spec{stage: stage}).wrap(adam(), fp32).train(1)
			for _, runs := range [][]int{{1, 3, 2}, {2, 0, 1}, {1, 1, 1}} {
				n.train(runs[r.Rank()])
			}
			return n.weights()
		}
		require.InDeltaSlice(r, trained(1), trained(2), 2e-6)
		require.InDeltaSlice(r, trained(1), trained(3), 2e-6)
	})
}

func TestARunThatFailsOnOneRankLeavesNothingInTheShards(t *testing.T) {
	on(t, 2, func(r rank) {
		for _, stage := range laterStages {
			clean := r.net(spec{stage: stage}).wrap(adam(), fp32).train(1)
			n := r.net(spec{stage: stage}).wrap(adam(), fp32, ampgorgonia.WithVMOptions(G.WithNaNWatch())).train(1)
			n.feed()
			if r.Rank() == 1 {
				n.x.Value().Data().([]float32)[0] = nan
			}
			require.ErrorContains(r, n.tryRun(), `NaN first appeared at node "x"`)
			clean.batches = n.batches
			require.InDeltaSlice(r, clean.train(1).weights(), n.train(1).weights(), 2e-6)
		}
	})
}

func TestABudgetAtStage3KeepsTheBits(t *testing.T) {
	on(t, 2, func(r rank) {
		tall := func(n *net, h *G.Node) *G.Node {
			rows := h.Shape()[0]
			h = deep(n, must(G.Concat(0, slices.Repeat(G.Nodes{h}, 32)...)))
			return must(G.Mean(must(G.Reshape(h, tensor.Shape{32, rows, 31})), 0))
		}
		free := r.net(spec{middle: tall, stage: 3}).wrap(adam(), fp32, ampgorgonia.WithPublished())
		budget := free.memory().Activations * 4 / 5
		bounded := r.net(spec{middle: tall, stage: 3}).wrap(adam(), fp32, ampgorgonia.WithPublished(), ampgorgonia.WithMemoryBudget(budget))
		require.LessOrEqual(r, bounded.memory().Activations, budget)
		require.Equal(r, free.train(1, 2).weights(), bounded.train(1, 2).weights())
	})
}

func (n *net) memory() ampgorgonia.Memory {
	plan, err := n.vm.Explain()
	require.NoError(n, err)
	return plan.Memory
}

func TestOnlyAFewWeightsAndGradientsAreWholeAtATime(t *testing.T) {
	on(t, 4, func(r rank) {
		const layer = 4 * 31 * 31
		memory := func(stage int) ampgorgonia.Memory {
			return r.net(spec{middle: deep, stage: stage}).wrap(adam(), fp32, ampgorgonia.WithPublished()).memory()
		}
		first, second, third := memory(1), memory(2), memory(3)
		require.Equal(r, first.Weights, second.Weights)
		require.InDelta(r, first.Gradients/4, second.Gradients, 120)
		require.Equal(r, second.Gradients, third.Weights)
		require.LessOrEqual(r, second.Activations, first.Activations+2*layer)
		require.LessOrEqual(r, third.Activations, first.Activations+3*layer)
	})
}

// The manual's calculation rests on this.
func TestTheBytesThatEachStageSends(t *testing.T) {
	for stage, times := range map[int]float64{1: 3, 2: 2, 3: 3} {
		clustertest.Run(4, func(c *clustertest.Rank) {
			c.Group().BucketSize = 1 << 16
			wide := func(n *net, h *G.Node) *G.Node {
				return must(G.Mul(must(G.Tanh(must(G.Mul(h, n.param("up", 31, 8192))))), n.param("down", 8192, 31)))
			}
			n := rank{t, c}.net(spec{middle: wide, stage: stage}).wrap(adam(), fp32).train(1)
			c.Sent.Store(0)
			n.train(1)
			require.InEpsilon(t, times*3/4*(2*4*31*8192), c.Sent.Load(), 0.03, "stage %d", stage)
		})
	}
}

func TestAGradientThatAwaitsItsStepIsNotLostToSharding(t *testing.T) {
	on(t, 2, func(r rank) {
		n := r.net(spec{})
		plain, err := ampgorgonia.Wrap(n.g, adam(), fp32)
		require.NoError(r, err)
		require.NoError(r, errors.Join(plain.RunAll(), plain.Close()))
		_, err = ampgorgonia.Wrap(n.g, adam(), n.options(fp32, ampgorgonia.WithSharding(2))...)
		require.ErrorContains(r, err, `"w1" has a gradient that awaits its step`)
	})
}

func TestWhatShardingRefuses(t *testing.T) {
	on(t, 2, func(r rank) {
		n := r.net(spec{stage: 2})
		tape := ampgorgonia.NewTapeMachine(n.g, ampgorgonia.VMOpt(n.options()...))
		require.ErrorContains(r, tape.RunAll(), "needs G.BindDualValues")

		solver := adam()
		n = r.net(spec{stage: 2}).wrap(solver)
		n.run(1)
		model := G.NodesToValueGrads(n.params)
		require.ErrorContains(r, solver.Step(model), "step it with ampgorgonia.Step")
		require.ErrorContains(r, ampgorgonia.Step(struct{ G.Solver }{G.NewMomentum()}, model), "needs whole gradients")
		_, err := ampgorgonia.Wrap(n.g, adam())
		require.ErrorContains(r, err, `"w1" is sharded at stage 2`)
		require.NoError(r, n.tryStep())

		require.ErrorContains(r, r.net(spec{stage: 2 + r.Rank()}).wrap(adam()).tryRun(), "rank 1 has sharding at stage 3")
		_, err = ampgorgonia.Wrap(n.g, nil, ampgorgonia.WithSharding(4))
		require.ErrorContains(r, err, "must be 1, 2 or 3")

		turned := func(n *net, h *G.Node) *G.Node {
			first := n.param("first", 31, 31)
			view := first.Value().(*tensor.Dense).ShallowClone()
			require.NoError(r, view.T())
			second := G.NewMatrix(n.g, first.Dtype(), G.WithShape(31, 31), G.WithName("second"), G.WithValue(view))
			n.params = append(n.params, second)
			return must(G.Mul(must(G.Mul(h, first)), second))
		}
		require.ErrorContains(r, r.net(spec{middle: turned, stage: 3}).wrap(adam()).tryRun(), "different views of the same elements")
	})
}
