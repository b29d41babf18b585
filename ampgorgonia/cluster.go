package ampgorgonia

import (
	"errors"
	"fmt"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Cluster is the processes that train one model together: an *mpi.World.
type Cluster interface {
	Rank() int
	Size() int
	Group() *cluster.Group
}

// WithCluster trains together with the machines of the other ranks, each on its own data. All begin
// from the weights and the seed of rank 0, and draw different random numbers. Their gradients are
// averaged, and each keeps and updates its share of the solver's state. A step that one must skip, all skip.
//
// Every rank must then call Step, SaveCheckpoint and LoadCheckpoint, from one goroutine and in the same
// order; otherwise all get an error. A machine that only evaluates needs no other rank.
func WithCluster(c Cluster) Option {
	return func(config *config) error {
		if tensors.IsNil(c) {
			return errors.New("the cluster is nil")
		}
		config.group = nil
		if c.Size() > 1 {
			config.group = c.Group()
		}
		return nil
	}
}

// WithSharding says how much of the model the ranks of [WithCluster] divide between them, by ZeRO's stages. At 1, the
// default, that is the solver's state. Stage 2 adds the gradients, whose nodes then have no Grad. Stage 3 adds the
// weights: their nodes have no Value, and tensors of theirs that the program has kept hold NaN. Without other ranks it does nothing.
//
// At stage 3, [Machine.Let] and [LoadWeights] shard one tensor at a time, so all ranks must call them alike. Any rank may
// evaluate, [SaveWeights] or [Machine.Download] by itself, for as long as the cluster is open.
func WithSharding(stage int) Option {
	return func(c *config) error {
		if stage < 1 || stage > 3 {
			return fmt.Errorf("the stage of sharding is %d, but must be 1, 2 or 3", stage)
		}
		c.stage = stage
		return nil
	}
}
