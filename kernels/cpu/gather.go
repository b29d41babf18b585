package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func (b *backend) prepareGather(g *kernel.Gather) func(kernel.Slots) error {
	set := b.set
	var table, picked mem.Buffer
	var indices []int
	// A task has columns of its own, so that repeated indices are summed in their order.
	const width = 256
	strips := ceilDiv(g.Inner, width)
	task := taskFunc(func(s *scratch, index int) {
		outer, col := index/strips, index%strips*width
		row := s.registers.floats(min(width, g.Inner-col))
		for i, from := range indices {
			inTable := table.Slice((outer*g.Size+from)*g.Inner+col, len(row))
			inPicked := picked.Slice((outer*len(indices)+i)*g.Inner+col, len(row))
			if g.Reversed {
				sum := mem.As[float32](inTable)
				set.Binary[pointwise.Add](sum, sum, widen(set, row, inPicked))
			} else {
				narrow(set, inPicked, widen(set, row, inTable))
			}
		}
	})
	return func(slots kernel.Slots) error {
		table, picked, indices = slots.Buffer(g.Table), slots.Buffer(g.Picked), mem.As[int](slots.Buffer(g.Indices))
		defer func() { table, picked, indices = mem.Buffer{}, mem.Buffer{}, nil }()
		if err := kernel.CheckIndices(indices, g.Size); err != nil {
			return err
		}
		if g.Reversed && !g.Accumulate {
			table.Clear()
		}
		b.parallel(task, g.Outer*strips)
		return nil
	}
}
