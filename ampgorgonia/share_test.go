//go:build !oldgorgonia

package ampgorgonia_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// sized is one model at some batch size. Each has other initial weights.
type sized struct {
	net
	op *G.BatchNormOp
}

func newSized(t *testing.T, rows int, trains bool) *sized {
	g, dt, phase := G.NewGraph(), tensor.Float32, float64(rows)
	n := &sized{net: net{g: g, x: named(g, "x", dense(dt, wave(rows*3, phase, 1), rows, 3))}}
	n.params = G.Nodes{named(g, "w", dense(dt, wave(6, phase, 1), 3, 2)), named(g, "gain", dense(dt, wave(2, phase, 1), 1, 2)), named(g, "shift", dense(dt, wave(2, -phase, 1), 1, 2))}
	var err error
	n.logits, _, _, n.op, err = G.BatchNorm(must(G.Mul(n.x, n.params[0])), n.params[1], n.params[2], 0.25, 1e-5)
	require.NoError(t, err)
	if trains {
		n.cost = weighed(must(G.Tanh(n.logits)))
		differentiate(t, n.cost, n.params...)
	}
	return n
}

func (n *sized) share(t *testing.T, vm *ampgorgonia.Machine, opts ...ampgorgonia.Option) *ampgorgonia.Machine {
	shared, err := vm.Share(n.g, n.params, opts...)
	require.NoError(t, err)
	return shared
}

func (n *sized) state() []float64 { return append(values(n.params...), statistics(n.op)...) }

// Checkpoints carry the same state from graph to graph, by another way.
func TestSharedGraphsAreOneModel(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		sizes := []int{8, 5}
		wanted, nets := []*sized{newSized(t, 8, true), newSized(t, 5, true)}, []*sized{newSized(t, 8, true), newSized(t, 5, true)}
		apart := []*ampgorgonia.Machine{wrap(t, wanted[0].g, adam(), precision), wrap(t, wanted[1].g, adam(), precision)}
		vms := []*ampgorgonia.Machine{wrap(t, nets[0].g, adam(), precision)}
		vms = append(vms, nets[1].share(t, vms[0]))
		judged, path := newSized(t, 3, false), temporary(t)
		judge := judged.share(t, vms[0], evalMode)
		require.NoError(t, apart[0].SaveCheckpoint(path))
		for turn := range 15 {
			i := turn % len(sizes)
			require.NoError(t, apart[i].LoadCheckpoint(path))
			if turn == 7 {
				for _, n := range []*sized{wanted[i], nets[1-i]} {
					require.NoError(t, G.Let(n.params[0], dense(tensor.Float32, wave(6, 0.5, 1), 3, 2)))
				}
			}
			run(t, apart[i])
			run(t, vms[i])
			if turn%3 != 0 { // or else the two graphs add up to one step
				wanted[i].step(t, apart[i])
				nets[1-i].step(t, vms[i])
			}
			require.NoError(t, apart[i].SaveCheckpoint(path))
			run(t, judge)
			for _, n := range append(nets, judged) {
				require.Equal(t, wanted[i].state(), n.state(), "turn %d", turn)
			}
			require.Equal(t, apart[i].Stats(), vms[1-i].Stats())
		}
		again := temporary(t)
		require.NoError(t, vms[0].Close())
		require.NoError(t, vms[1].SaveCheckpoint(again))
		require.Equal(t, read(t, path), read(t, again))
		require.ErrorIs(t, judge.SaveCheckpoint(again), ampgorgonia.ErrIncomplete)
	})
}

func TestABadBatchInOneGraphSkipsTheStepOfAll(t *testing.T) {
	full, last := newSized(t, 8, true), newSized(t, 5, true)
	vm := wrap(t, full.g, adam())
	lastVM := last.share(t, vm)
	full.train(t, vm, vm, 1)
	before := full.state()
	last.x.Value().Data().([]float32)[0] = nan
	run(t, vm)
	run(t, lastVM)
	full.step(t, vm)
	require.Equal(t, before, full.state())
	require.Equal(t, make([]float64, 6), gradient(t, full.params[0]))
}

func TestSavingSeesAWeightThatWasBoundInAnotherGraph(t *testing.T) {
	full, judged, path := newSized(t, 8, true), newSized(t, 3, false), temporary(t)
	judge := judged.share(t, wrap(t, full.g, adam()), evalMode)
	require.NoError(t, G.Let(full.params[2], dense(tensor.Float32, []float64{7, 8}, 1, 2)))
	require.NoError(t, ampgorgonia.SaveWeights(path, judged.params, tensor.Float32))
	require.Equal(t, []float64{7, 8}, values(judged.params[2]))
	require.NoError(t, judge.Close())
}

func TestBadSharingChangesNothing(t *testing.T) {
	full, other := newSized(t, 8, true), newSized(t, 5, true)
	vm, before := wrap(t, full.g, adam()), other.state()
	stranger := input(other.g, []float64{1, 2}, 2)
	for want, weights := range map[string]G.Nodes{
		"no weights": nil, "0 inputs named": {other.params[0], stranger}, `"x" is fp32(5, 3), but the machine's is fp32(8, 3)`: {other.params[0], other.x},
		"another graph": full.params, "not a floating-point input": {other.logits}, "is nil": {nil},
	} {
		_, err := vm.Share(other.g, weights)
		require.ErrorContains(t, err, want)
	}
	_, err := vm.Share(other.g, other.params, fp16)
	require.ErrorContains(t, err, "one precision")
	require.Equal(t, before, other.state())
}

func TestGraphsThatShareFollowTheFirstIntoAnotherModel(t *testing.T) {
	nets := []*sized{newSized(t, 8, true)}
	vm := wrap(t, nets[0].g, adam())
	for rows := 9; rows < 30; rows++ { // each shares with the one before it
		nets = append(nets, newSized(t, rows, false))
		vm = nets[len(nets)-1].share(t, vm, evalMode)
	}
	trained := newSized(t, 5, true)
	trainer := wrap(t, trained.g, adam())
	trained.train(t, trainer, trainer, 1)
	nets[0].share(t, trainer, evalMode)
	run(t, vm)
	for _, n := range nets {
		require.Equal(t, trained.state(), n.state())
	}
}

func TestEachGraphHealsItsOwnNodes(t *testing.T) {
	warnings(t)
	large, small := newOverflowing(t), newOverflowing(t)
	require.NoError(t, G.Let(small.x, dense(tensor.Float32, wave(48, 0, 1), 8, 6)))
	vm := wrap(t, small.g, G.NewAdamSolver(G.WithLearnRate(0)), fp16, ampgorgonia.WithHealing(nil))
	largeVM, err := vm.Share(large.g, large.params)
	require.NoError(t, err)
	before := small.train(t, vm, vm, 1)
	large.train(t, largeVM, largeVM, 40)
	require.False(t, largeVM.Stats().LastSkipped)
	require.Equal(t, before, small.train(t, vm, vm, 1))
}

func TestTapeMachinesShareToo(t *testing.T) {
	var states [][]float64
	for _, start := range []func(n *sized) *ampgorgonia.Machine{
		func(n *sized) *ampgorgonia.Machine { return byDefault(t, n.g, nil) },
		func(n *sized) *ampgorgonia.Machine { return tape(&n.net, false) },
		func(n *sized) *ampgorgonia.Machine { return tape(&n.net, true) },
	} {
		full, last := newSized(t, 8, true), newSized(t, 5, true)
		vm := start(full)
		solver := given(vm, adam())
		lastVM := last.share(t, vm)
		for range 3 {
			full.train(t, vm, solver, 2)
			last.train(t, lastVM, solver, 1)
		}
		states = append(states, full.state())
	}
	require.Equal(t, states[0], states[1])
	require.Equal(t, states[0], states[2])
}

func TestANewMachineOnASharedGraphSharesAgain(t *testing.T) {
	trained := func(reopened ...int) ([]float64, ampgorgonia.Stats) {
		nets, judged, solver := []*sized{newSized(t, 8, true), newSized(t, 5, true)}, newSized(t, 3, false), adam()
		vms := []*ampgorgonia.Machine{wrap(t, nets[0].g, solver)}
		vms = append(vms, nets[1].share(t, vms[0]), judged.share(t, vms[0], evalMode))
		nets[0].train(t, vms[0], vms[0], 1)
		for _, i := range reopened {
			require.NoError(t, vms[i].Close())
		}
		for _, i := range reopened {
			if i < len(nets) {
				vms[i] = wrap(t, nets[i].g, solver)
			} else {
				vms[i] = wrap(t, judged.g, nil, evalMode)
			}
		}
		require.NoError(t, G.Let(nets[0].params[0], dense(tensor.Float32, wave(6, 0.5, 1), 3, 2)))
		nets[1].train(t, vms[1], vms[1], 1)
		nets[0].x.Value().Data().([]float32)[0] = nan
		run(t, vms[0])
		nets[1].train(t, vms[1], vms[1], 2)
		run(t, vms[2])
		return judged.state(), vms[0].Stats()
	}
	want, counts := trained()
	require.Equal(t, 1, counts.Skipped)
	for _, reopened := range [][]int{{0}, {1}, {2}, {0, 1}, {0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		got, gotCounts := trained(reopened...)
		require.Equal(t, want, got, reopened)
		require.Equal(t, counts, gotCounts, reopened)
	}
}

func TestEveryMachineOnASharedGraphSeesALetInAnother(t *testing.T) {
	trained, judged := newSized(t, 8, true), newSized(t, 3, false)
	vm := wrap(t, trained.g, adam())
	earlier := wrap(t, judged.g, nil, evalMode)
	judged.share(t, vm, evalMode)
	for i, judge := range []*ampgorgonia.Machine{earlier, wrap(t, judged.g, nil, evalMode)} {
		bound := wave(6, float64(i), 1)
		require.NoError(t, G.Let(trained.params[0], dense(tensor.Float32, bound, 3, 2)))
		run(t, judge)
		require.InDeltaSlice(t, bound, values(judged.params[0]), 1e-7)
	}
}

func TestAClosedGraphThatIsSharedWithAnotherModelLeavesTheFirst(t *testing.T) {
	first, second, judged := newSized(t, 8, true), newSized(t, 8, true), newSized(t, 3, false)
	firstVM, secondVM := wrap(t, first.g, adam()), wrap(t, second.g, adam())
	second.train(t, secondVM, secondVM, 1)
	require.NoError(t, judged.share(t, firstVM, evalMode).Close())
	before := values(first.params...)
	judge := judged.share(t, secondVM, evalMode)
	run(t, firstVM)
	run(t, judge)
	require.Equal(t, before, values(first.params...))
	require.Equal(t, values(second.params...), values(judged.params...))
}

func TestAClosedGraphThatGetsOtherWeightsIsAnotherModel(t *testing.T) {
	full, last := newSized(t, 8, true), newSized(t, 5, true)
	vm := wrap(t, full.g, adam())
	require.NoError(t, last.share(t, vm).Close())
	own := wave(6, 0.5, 1)
	require.NoError(t, G.Let(last.params[0], dense(tensor.Float32, own, 3, 2)))
	run(t, vm)
	run(t, wrap(t, last.g, nil))
	run(t, vm)
	require.InDeltaSlice(t, own, values(last.params[0]), 1e-7)
	require.NotEqual(t, values(last.params[0]), values(full.params[0]))
}

func TestAClosedGraphThatGetsClonesIsASnapshot(t *testing.T) {
	trained, best := newSized(t, 8, true), newSized(t, 3, false)
	vm := wrap(t, trained.g, adam())
	trained.train(t, vm, vm, 2)
	require.NoError(t, best.share(t, vm, evalMode).Close())
	trained.train(t, vm, vm, 1)
	want := trained.state()
	for _, p := range best.params {
		require.NoError(t, G.Let(p, p.Value().(*tensor.Dense).Clone()))
	}
	trained.train(t, vm, vm, 2)
	run(t, wrap(t, best.g, nil, evalMode))
	require.Equal(t, want, best.state())
	require.NotEqual(t, want, trained.state())
}

func TestAStepIsSkippedIfAFailedRunHasLostEarlierGradients(t *testing.T) {
	for earlierRuns, skipped := range []bool{false, true} {
		n := newSized(t, 8, true)
		vm := wrap(t, n.g, adam(), ampgorgonia.WithVMOptions(G.WithNaNWatch()))
		for range earlierRuns {
			run(t, vm)
		}
		before, x := values(n.params...), n.x.Value().Data().([]float32)
		x[0] = nan
		vm.Reset()
		require.Equal(t, skipped, strings.Contains(vm.RunAll().Error(), "skips the next"))
		x[0] = 1
		n.train(t, vm, vm, 1)
		require.Equal(t, skipped, vm.Stats().LastSkipped)
		require.Equal(t, skipped, slices.Equal(before, values(n.params...)))
	}
}
