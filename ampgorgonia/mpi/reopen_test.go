package mpi_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// family is graphs that train together. Unless it closes, its machines only count as closed.
type family struct {
	rank
	closes bool
	nets   []*net
	closed map[*net]bool
	solver G.Solver
	path   string
	// seen is all that the program has read.
	seen []float64
}

func (r rank) family(stage int, closes bool) *family {
	f := &family{rank: r, closes: closes, closed: map[*net]bool{}, solver: adam(), path: filepath.Join(r.TempDir(), "file")}
	f.nets = append(f.nets, r.net(spec{stage: stage}).wrap(f.solver, fp32))
	for range 2 {
		n := r.net(spec{stage: stage})
		var err error
		n.vm, err = f.nets[0].vm.Share(n.g, n.params)
		require.NoError(r, err)
		f.nets = append(f.nets, n)
	}
	require.NoError(r, ampgorgonia.SaveWeights(f.path, r.alone().net(spec{}).params, tensor.Float32))
	return f
}

func (f *family) open(n *net) *net {
	if f.closed[n] && f.closes {
		n.wrap(f.solver, fp32)
	}
	f.closed[n] = false
	return n
}

func (f *family) act(choices *rand.Rand) {
	n := f.nets[choices.IntN(len(f.nets))]
	p := n.params[choices.IntN(len(n.params))]
	value := wave(tensor.Float32, choices.IntN(1000), p.Shape()...)
	switch choices.IntN(8) {
	case 0, 1:
		if f.closed[n] = true; f.closes {
			require.NoError(f, n.vm.Close())
		}
	case 2:
		f.open(n)
	case 3:
		require.NoError(f, f.open(n).vm.Let(p, value))
	case 4:
		f.open(n)
		require.NoError(f, G.Let(p, value))
		f.train(f.nets[choices.IntN(len(f.nets))])
	case 5:
		require.NoError(f, ampgorgonia.LoadWeights(f.path, n.params))
	case 6:
		f.train(n)
		f.save(f.nets[choices.IntN(len(f.nets))])
	default:
		f.train(n)
	}
}

func (f *family) train(n *net) {
	f.open(n).train(1)
	f.seen = append(f.seen, float64(n.cost.Value().Data().(float32)), float64(n.vm.Stats().Steps))
}

func (f *family) save(n *net) {
	loaded := f.alone().net(spec{})
	require.NoError(f, ampgorgonia.SaveWeights(f.path, n.params, tensor.Float32))
	require.NoError(f, ampgorgonia.LoadWeights(f.path, loaded.params))
	for _, p := range loaded.params {
		f.seen = append(f.seen, numbers(p.Value())...)
	}
}

func (f *family) play(seed uint64) []float64 {
	choices := rand.New(rand.NewPCG(seed, 0))
	for range 16 {
		f.act(choices)
	}
	for _, n := range f.nets {
		f.train(n)
	}
	for _, n := range f.nets {
		require.NoError(f, n.vm.Close())
	}
	return f.seen
}

func TestClosingAndReopeningSharedMachinesChangesNothing(t *testing.T) {
	on(t, 2, func(r rank) {
		for seed := range uint64(seeded.Size(6, 20)) {
			want := r.family(1, false).play(seed)
			for _, stage := range []int{1, 3} {
				require.InDeltaSlice(r, want, r.family(stage, true).play(seed), 1e-5, fmt.Sprint("seed ", seed, ", stage ", stage))
			}
		}
	})
}

func TestANewSolverStartsAnotherTrialOnAllRanks(t *testing.T) {
	on(t, 2, func(r rank) {
		for stage := 1; stage <= 3; stage++ {
			n := r.net(spec{middle: dropout, stage: stage})
			trial := func(opts ...ampgorgonia.Option) []float64 {
				for i, p := range n.params {
					require.NoError(r, G.Let(p, wave(tensor.Float32, 100*i, p.Shape()...)))
				}
				n.vm, n.batches = ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...), ampgorgonia.VMOpt(n.options(opts...)...)), 0
				n.vm.Solver(adam())
				weights := n.train(1, 1).weights()
				require.Equal(r, 2, n.vm.Stats().Steps)
				require.NoError(r, errors.Join(n.tryRun(), n.tryStep(), n.vm.Close()))
				return weights
			}
			require.Equal(r, trial(ampgorgonia.WithSeed(1)), trial(ampgorgonia.WithSeed(1)))
			r.requireSame(trial())
		}
	})
}

func TestAReopenedGraphNeedsTheClusterOfThoseThatItTrainsWith(t *testing.T) {
	on(t, 2, func(r rank) {
		f := r.family(1, true)
		n := f.nets[1].train(1)
		require.NoError(r, n.vm.Close())
		_, err := ampgorgonia.Wrap(n.g, f.solver, fp32)
		require.ErrorContains(r, err, "the same WithCluster")
		require.Equal(r, 2, n.wrap(f.solver, fp32).train(1).vm.Stats().Steps)
		require.NoError(r, f.nets[2].vm.Close())
	})
}
