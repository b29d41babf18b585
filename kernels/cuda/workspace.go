package cuda

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/compile/plan"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// workspace holds the temporaries of all a device's sequences, since those take turns on its stream.
type workspace struct {
	buffer mem.Buffer
	needs  map[*sequence]int
}

// reserve may move the workspace.
func (d *device) reserve(s *sequence, size int) (err error) {
	w := &d.workspace
	if w.needs == nil {
		w.needs = map[*sequence]int{}
	}
	if w.needs[s] = size; size <= w.buffer.Len {
		return nil
	}
	d.Free(w.buffer)
	if w.buffer, err = d.allocUncleared(mem.Bytes, w.largestNeed()); err != nil {
		return fmt.Errorf("the workspace: %w", err)
	}
	return nil
}

// unreserve frees the workspace if no other sequence needs so much. Those then make a smaller one.
func (d *device) unreserve(s *sequence) {
	w := &d.workspace
	if delete(w.needs, s); w.largestNeed() < w.buffer.Len {
		d.Free(w.buffer)
		w.buffer = mem.Buffer{}
	}
}

func (w *workspace) largestNeed() (size int) {
	for _, need := range w.needs {
		size = max(size, need)
	}
	return size
}

// Workspace implements kernel.Stager. It is 0 for steps that cannot run, since their run says why.
func (d *device) Workspace(steps []kernel.Step, addresses []int) int {
	s, err := d.newSequence(steps, nil)
	if err != nil {
		return 0
	}
	s.order.Place(addresses)
	p, err := s.plan(misalignmentsOf(addresses))
	if err != nil {
		return 0
	}
	_, size := plan.Offsets(p.temporaries)
	return size + len(p.tabled)*mem.Int.Size()
}
