//go:build !oldgorgonia

package released

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
)

// checkpoint is a training that releases have saved.
type checkpoint struct {
	// ranks is 0 for a program without a cluster.
	ranks     int
	begin     beginning
	tolerance float64
	// holds is for requireHolds.
	holds []string
}

// beginning builds a training that has not run yet.
type beginning func(t *testing.T, c ampgorgonia.Cluster) *training

// on calls body with a new training on each of so many ranks.
func (c checkpoint) on(t *testing.T, ranks int, body func(r *training, rank int)) {
	clustertest.Run(max(ranks, 1), func(rank *clustertest.Rank) {
		r := c.begin(t, rank)
		body(r, rank.Rank())
	})
}

type training struct {
	*net
	vm     *ampgorgonia.Machine
	others G.Nodes
	step   func()
	// before leads up to the checkpoint, and after goes on from it.
	before, after func()

	batch int
	costs []float64
}

func wrap(n *net, solver G.Solver, opts ...ampgorgonia.Option) *training {
	vm, err := ampgorgonia.Wrap(n.g, solver, opts...)
	require.NoError(n.t, err)
	return newTraining(n, vm)
}

func newTraining(n *net, vm *ampgorgonia.Machine) *training {
	r := &training{net: n, vm: vm}
	r.step = func() { require.NoError(n.t, vm.Step(G.NodesToValueGrads(n.params))) }
	r.before = func() { r.train(3) }
	r.after = func() { r.train(5) }
	return r
}

func (r *training) runAsFed() {
	r.vm.Reset()
	require.NoError(r.t, r.vm.RunAll())
}

func (r *training) run() {
	r.feed(r.batch)
	r.batch++
	r.runAsFed()
}

func (r *training) train(steps int) {
	for range steps {
		r.run()
		r.costs = append(r.costs, numbers(r.t, r.cost.Value())...)
		r.step()
	}
}

// carryOn goes on from the checkpoint, with batches that do not depend on what came before it.
func (r *training) carryOn() sequel {
	r.batch = 100
	r.costs = nil
	r.after()
	stats := r.vm.Stats()
	s := sequel{Close: r.state()}
	s.Close["costs"] = r.costs
	s.Exact = map[string][]float64{"steps": {float64(stats.Steps)}, "skipped": {float64(stats.Skipped)}, "scale": {stats.Scale}}
	return s
}

// writeCheckpoint records the sequel of the machine that saved, so no loading has a part in it.
func writeCheckpoint(t *testing.T, c checkpoint, path string) {
	c.on(t, c.ranks, func(r *training, rank int) {
		r.before()
		require.NoError(t, r.vm.SaveCheckpoint(path, r.others...))
		s := r.carryOn()
		if rank == 0 {
			s.record(t, path)
		}
	})
	requireHolds(t, path, c.holds)
}

func TestCheckpointsOpenWhole(t *testing.T) {
	eachFile(t, "checkpoint", checkpoints, func(t *testing.T, c checkpoint, path string) {
		again := temporary(t)
		c.on(t, c.ranks, func(r *training, _ int) {
			require.NoError(t, r.vm.LoadCheckpoint(path, r.others...))
			require.NoError(t, r.vm.SaveCheckpoint(again, r.others...))
		})
		requireWhole(t, path, again)
	})
}

func TestCheckpointsCarryOn(t *testing.T) {
	eachFile(t, "checkpoint", checkpoints, func(t *testing.T, c checkpoint, path string) {
		var s sequel
		c.on(t, c.ranks, func(r *training, rank int) {
			require.NoError(t, r.vm.LoadCheckpoint(path, r.others...))
			own := r.carryOn()
			if rank == 0 {
				s = own
			}
		})
		s.requireRecorded(t, path, c.tolerance)
	})
}

// Only the tensors are compared, since a single rank has no use for a cluster's counts of runs.
func TestCheckpointsOfTwoRanksOpenOnOtherNumbers(t *testing.T) {
	for _, name := range []string{"two-ranks", "two-ranks-mid-window"} {
		path := "testdata/v2/checkpoint-" + name + ".safetensors"
		for _, ranks := range []int{1, 3} {
			again := temporary(t)
			checkpoints[name].on(t, ranks, func(r *training, _ int) {
				require.NoError(t, r.vm.LoadCheckpoint(path))
				require.NoError(t, r.vm.SaveCheckpoint(again))
			})
			requireTensorsKept(t, read(t, path), read(t, again))
		}
	}
}
