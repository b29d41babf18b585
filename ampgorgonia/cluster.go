package ampgorgonia

import (
	"errors"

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
