package binding

import (
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/state"
)

// Status is how far training has come.
type Status struct {
	state.Counts
	state.Latest
	Scale    float64
	Metadata map[string]string
	History  []state.Sample
	Shard    cluster.Shard
}

// Status returns copies, and works after Close too.
func (m *Machine) Status(withLists bool) Status {
	t := m.training
	t.Scaling = m.Config.Scaling
	s := Status{Counts: t.Counts(), Latest: t.Latest, Scale: t.Scale()}
	if group := m.group(); group != nil {
		s.Shard = group.Shard()
	}
	if withLists {
		t.Progress.Lock()
		defer t.Progress.Unlock()
		s.Metadata, s.History = maps.Clone(t.Progress.Metadata), slices.Clone(t.Progress.History.Samples)
	}
	return s
}

// SetMetadata gives checkpoints text to carry.
func (m *Machine) SetMetadata(metadata map[string]string) {
	p := m.training.Progress
	p.Lock()
	defer p.Unlock()
	p.Metadata = maps.Clone(metadata)
}
