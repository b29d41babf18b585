package wide

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

func prepareGather(g *kernel.Gather, set *simd.Double, threads Threads) func(kernel.Slots) error {
	var table, picked mem.Buffer
	var indices []int
	// A task has columns of its own, so that repeated indices are summed in their order.
	strips := ceilDiv(g.Inner, tileSize)
	start := threads(func(s *Scratch, index int) {
		outer, col := index/strips, index%strips*tileSize
		width := min(tileSize, g.Inner-col)
		row, sum := s.a.take(width), s.b.take(width)
		for i, from := range indices {
			inTable := table.Slice((outer*g.Size+from)*g.Inner+col, width).Data
			inPicked := picked.Slice((outer*len(indices)+i)*g.Inner+col, width).Data
			if !g.Reversed {
				load(row, table.Type, inTable, 1)
				store(row, picked.Type, inPicked, 1)
				continue
			}
			load(row, picked.Type, inPicked, 1)
			load(sum, table.Type, inTable, 1)
			set.Map[pointwise.Add](sum, sum, row)
			store(sum, table.Type, inTable, 1)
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
		start(g.Outer * strips)
		return nil
	}
}
