package mpi_test

import (
	"errors"
	"hash"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/optim"
	"github.com/ampgorgonia/amp/scaler"
)

func TestRanksFollowOneProcessWithTheWholeBatch(t *testing.T) {
	solvers := map[string]func() G.Solver{
		"clipped": func() G.Solver { return adam(optim.WithClipNorm(0.05)) },
		"RMSProp": func() G.Solver { return G.NewRMSPropSolver(G.WithEps(1e-4)) },
		"plain":   func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(0.1)) },
		"foreign": func() G.Solver { return struct{ G.Solver }{G.NewMomentum(G.WithLearnRate(0.1))} },
	}
	for size := 2; size <= 4; size++ {
		on(t, size, func(r rank) {
			for _, name := range slices.Sorted(maps.Keys(solvers)) {
				for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
					windows := []int{1, 1, 3, 3, 2, 1}
					want := r.alone().net(spec{dtype: dt}).wrap(solvers[name](), fp32).train(windows...)
					got := r.net(spec{dtype: dt}).wrap(solvers[name](), fp32).train(windows...)
					require.InDeltaSlice(r, r.all(want.weights())[0], got.weights(), 2e-6, name)
					require.InEpsilon(r, want.vm.GradientNorm(), got.vm.GradientNorm(), 1e-5)
					r.requireSame(got.weights())
				}
			}
		})
	}
}

func TestHalfPrecisionAndLeanState(t *testing.T) {
	on(t, 3, func(r rank) {
		lean := []optim.Option{optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false)}
		for _, c := range []struct {
			params  tensor.Dtype
			options []optim.Option
			machine ampgorgonia.Option
			// off is a few roundings of a weight of 0.4.
			off float64
		}{
			{tensor.Float32, nil, fp16, 1e-3}, {tensor.Float32, lean, ampgorgonia.WithMemoryBudget(1 << 20), 4e-3},
			{dtypes.Float16, nil, fp16, 1e-3}, {dtypes.BFloat16, nil, fp32, 4e-3}, {dtypes.BFloat16, lean, fp32, 12e-3},
		} {
			want := r.alone().net(spec{params: c.params}).wrap(adam(c.options...), c.machine).train(1, 1, 2, 2)
			got := r.net(spec{params: c.params}).wrap(adam(c.options...), c.machine).train(1, 1, 2, 2)
			require.InDeltaSlice(r, want.weights(), got.weights(), c.off, c.params)
			require.Equal(r, want.vm.Stats(), got.vm.Stats())
			r.requireSame(got.weights())
		}
	})
}

func TestGradShowsTheMeanAfterARun(t *testing.T) {
	on(t, 2, func(r rank) {
		for _, solver := range []func() G.Solver{func() G.Solver { return adam() }, func() G.Solver { return nil }} {
			want, got := r.alone().net(spec{}).wrap(solver(), fp32), r.net(spec{}).wrap(solver(), fp32)
			for range 2 {
				want.run(1)
				got.run(1)
				require.InDeltaSlice(r, want.gradients(), got.gradients(), 1e-6)
				r.requireSame(got.gradients())
			}
		}
	})
}

func TestATapeMachineWithTheProgramsOwnSolver(t *testing.T) {
	on(t, 3, func(r rank) {
		for _, duals := range []bool{false, true} {
			trained := func(n *net) []float64 {
				opts := []G.VMOpt{ampgorgonia.VMOpt(n.options(fp16, ampgorgonia.WithScaler(tooLargeScale()))...)}
				if duals {
					opts = append(opts, G.BindDualValues(n.params...))
				}
				n.vm = ampgorgonia.NewTapeMachine(n.g, opts...)
				solver := G.NewVanillaSolver(G.WithLearnRate(0.1))
				stepper := solver.Step
				for step := range 6 {
					if step == 3 {
						stepper = n.vm.Solver(solver).Step
					}
					n.run(1)
					require.NoError(r, stepper(G.NodesToValueGrads(n.params)))
					n.requireSame([]float64{n.vm.Stats().Scale})
				}
				defer func() { require.NoError(r, n.vm.Close()) }()
				return n.weights()
			}
			got := trained(r.net(spec{}))
			require.InDeltaSlice(r, trained(r.alone().net(spec{})), got, 2e-4)
			r.requireSame(got)
		}
	})
}

func tooLargeScale() *scaler.Scaler {
	s, _ := scaler.Dynamic(scaler.WithInitialScale(0x1p26))
	return s
}

func TestRunsThatAccumulateAreExchangedOnce(t *testing.T) {
	clustertest.Run(2, func(c *clustertest.Rank) {
		n := rank{t, c}.net(spec{}).wrap(adam()).train(1)
		once := c.Scattered.Load()
		n.train(4)
		c.Scattered.Store(0)
		n.train(4, 4, 3)
		require.Equal(t, 3*once, c.Scattered.Load())
	})
}

func TestBucketsLeaveDuringTheBackwardPass(t *testing.T) {
	if *withGPU {
		t.Skip("a device's gradients are exchanged after the run")
	}
	clustertest.Run(2, func(c *clustertest.Rank) {
		hold := &gate{calls: new(int), open: func() bool { return c.Scattered.Load() > 0 }}
		n := rank{t, c}.net(spec{middle: func(n *net, h *G.Node) *G.Node {
			return must(G.Mul(must(G.ApplyOp(hold, h)), n.param("late", 31, 31)))
		}})
		n.wrap(adam()).train(1)
		require.Equal(t, 2, *hold.calls)
	})
}

// gate is the identity. Its backward pass fails unless open comes true.
type gate struct {
	calls *int
	open  func() bool
}

func (*gate) Arity() int                                        { return 1 }
func (*gate) ReturnsPtr() bool                                  { return false }
func (*gate) CallsExtern() bool                                 { return false }
func (*gate) OverwritesInput() int                              { return -1 }
func (*gate) WriteHash(h hash.Hash)                             { _, _ = h.Write([]byte("gate")) }
func (*gate) Hashcode() uint32                                  { return 1 }
func (*gate) String() string                                    { return "gate" }
func (*gate) DiffWRT(int) []bool                                { return []bool{true} }
func (*gate) Type() hm.Type                                     { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }
func (*gate) InferShape(in ...G.DimSizer) (tensor.Shape, error) { return in[0].(tensor.Shape), nil }

func (g *gate) SymDiff(_ G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	n, err := G.ApplyOp(g, grad)
	return G.Nodes{n}, err
}

func (g *gate) Do(in ...G.Value) (G.Value, error) {
	*g.calls++
	for deadline := time.Now().Add(time.Minute); *g.calls%2 == 0 && !g.open(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return nil, errors.New("the gate stayed shut")
		}
	}
	return G.CloneValue(in[0])
}

func TestRanksMayTakeDifferentNumbersOfRuns(t *testing.T) {
	on(t, 3, func(r rank) {
		n := r.net(spec{}).wrap(G.NewVanillaSolver(G.WithLearnRate(0.1)), fp32).train(1)
		for _, runs := range [][]int{{1, 3, 2}, {2, 0, 1}, {1, 1, 1}} {
			// A machine of its own gives this rank's gradient.
			own := r.net(spec{})
			own.Cluster = new(mpi.World)
			before := n.weights()
			for i, p := range n.params {
				require.NoError(r, G.Let(own.params[i], p.Value()))
			}
			own.wrap(nil, fp32)
			for range runs[r.Rank()] {
				n.run(1)
				require.NoError(r, errors.Join(G.Let(own.x, n.x.Value()), G.Let(own.y, n.y.Value()), own.tryRun()))
			}
			require.NoError(r, n.tryStep())
			var gradient []float64
			if runs[r.Rank()] > 0 {
				gradient = own.gradients()
			}
			for _, gradient := range r.all(gradient) {
				for i, g := range gradient {
					before[i] -= 0.1 * g / 3
				}
			}
			require.InDeltaSlice(r, before, n.weights(), 1e-6)
			r.requireSame(append(n.weights(), float64(n.vm.Stats().Steps)))
		}
	})
}

func TestRanksDrawDifferentMasks(t *testing.T) {
	on(t, 4, func(r rank) {
		var dropped *G.Node
		n := r.net(spec{middle: func(n *net, h *G.Node) *G.Node { dropped = dropout(n, h); return dropped }})
		n.wrap(adam(), ampgorgonia.WithPublished(dropped), ampgorgonia.WithSeed(uint64(r.Rank()))).run(1)
		mask := numbers(dropped.Value())
		for i, x := range mask {
			mask[i] = math.Ceil(math.Abs(x) / 2)
		}
		for other, theirs := range r.all(mask) {
			require.Equal(r, other == r.Rank(), slices.Equal(mask, theirs))
		}
	})
}

func TestEachRankKeepsItsShareOfTheState(t *testing.T) {
	on(t, 4, func(r rank) {
		plan, err := r.net(spec{params: dtypes.BFloat16}).wrap(adam()).vm.Explain()
		require.NoError(r, err)
		const params = width*31 + 31 + 31*2 + 2
		require.Equal(r, 4*params, plan.Memory.Weights+plan.Memory.Gradients)
		moments := slices.Concat(r.all([]float64{float64(plan.Memory.Moments)})...)
		require.InDelta(r, 12*params/4, slices.Max(moments), 12*4)
		require.EqualValues(r, 12*params, moments[0]+moments[1]+moments[2]+moments[3])
	})
}

func TestASolverThatHasSteppedAloneIsSharded(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(later rank) (*net, G.Solver) {
			solver := adam()
			first := r.alone().net(spec{}).wrap(solver, fp32).train(1, 1)
			require.NoError(r, first.vm.Close())
			n := later.net(spec{})
			for i, p := range first.params {
				require.NoError(r, G.Let(n.params[i], p.Value()))
			}
			return n.wrap(solver, fp32).train(1, 1), solver
		}
		want, _ := trained(r.alone())
		got, solver := trained(r)
		require.InDeltaSlice(r, want.weights(), got.weights(), 1e-6)
		require.ErrorContains(r, solver.Step(G.NodesToValueGrads(got.params)), "only one rank's share")
	})
}

// penalised has a cost that reads the gradient of its input.
func (r rank) penalised() *net {
	building.Lock()
	defer building.Unlock()
	n := &net{rank: r, spec: spec{dtype: tensor.Float32}, g: G.NewGraph()}
	n.x, n.y = n.input("x", n.dtype, 0, batch/r.Size(), width), n.input("y", n.dtype, 0, batch/r.Size(), width)
	slopes, err := G.Grad(must(G.Sum(must(G.Sin(must(G.Mul(n.x, n.param("w", width, 5))))))), n.x)
	require.NoError(r, err)
	_, err = G.Grad(must(G.Mean(must(G.Square(must(G.Sub(slopes[0], n.y)))))), n.params...)
	require.NoError(r, err)
	return n
}

func TestTheInputOfAGradientPenaltyStaysTheRanksOwn(t *testing.T) {
	on(t, 2, func(r rank) {
		trained := func(r rank) []float64 { return r.penalised().wrap(adam(), fp32).train(1, 1, 1).weights() }
		require.InDeltaSlice(r, trained(r.alone()), trained(r), 2e-6)
	})
}
