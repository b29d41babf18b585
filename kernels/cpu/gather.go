package cpu

import (
	"math/bits"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// gather runs a lookup or its reverse. A task has a strip of columns, and some of the indices: a run
// of them, or in reverse all those of some rows of the table. So equal indices are summed in their order.
type gather struct {
	*backend
	*kernel.Gather
	strips strips

	// These belong to a run.
	table, picked mem.Buffer
	indices       []int
	parts         int
}

func newGather(b *backend, g *kernel.Gather) *gather {
	const widest = 1024
	return &gather{backend: b, Gather: g, strips: newStrips(g.Inner, ceilDiv(g.Inner, widest), 16)}
}

func (g *gather) run(slots kernel.Slots) error {
	g.table, g.picked, g.indices = slots.Buffer(g.Table), slots.Buffer(g.Picked), mem.As[int](slots.Buffer(g.Indices))
	defer func() { g.table, g.picked, g.indices = mem.Buffer{}, mem.Buffer{}, nil }()
	if err := kernel.CheckIndices(g.indices, g.Size); err != nil {
		return err
	}
	const rowCost = 64 // in elements
	tasks := g.Outer * g.strips.count
	g.parts = min(len(g.indices), ceilDiv(len(g.indices)*(min(g.Inner, g.strips.width)+rowCost), taskSize))
	if g.Reversed {
		// Each part reads all indices, so there are few. A power of two picks them without a division.
		g.parts = 1 << bits.Len(uint(min(g.parts, ceilDiv(g.threadCount(), tasks))-1))
	}
	if g.Reversed && !g.Accumulate {
		g.eachChunk(g.table.Len, func(_ *scratch, first, n int) { g.table.Slice(first, n).Clear() })
	}
	g.parallel(g, tasks*g.parts)
	return nil
}

// positions returns those of a part's indices.
func (g *gather) positions(s *scratch, part int) []int {
	s.positions = s.positions[:0]
	if !g.Reversed {
		for i := part * len(g.indices) / g.parts; i < (part+1)*len(g.indices)/g.parts; i++ {
			s.positions = append(s.positions, i)
		}
		return s.positions
	}
	// Rows that share a cache line go to one part.
	shift := bits.Len(uint((mem.Alignment/4 - 1) / g.Inner))
	for i, index := range g.indices {
		if index>>shift&(g.parts-1) == part {
			s.positions = append(s.positions, i)
		}
	}
	return s.positions
}

func (g *gather) task(s *scratch, index int) {
	outer := index / g.parts / g.strips.count
	col, cols := g.strips.part(index / g.parts % g.strips.count)
	inTable := func(position int) mem.Buffer {
		return g.table.Slice((outer*g.Size+g.indices[position])*g.Inner+col, cols)
	}
	row, positions := s.registers.floats(cols), g.positions(s, index%g.parts)
	for i, position := range positions {
		const rowsAhead = 8 // which no prefetcher of the hardware's can guess
		if i+rowsAhead < len(positions) {
			next := inTable(positions[i+rowsAhead])
			simd.Prefetch((*byte)(next.Data), next.Size())
		}
		inPicked := g.picked.Slice((outer*len(g.indices)+position)*g.Inner+col, cols)
		if g.Reversed {
			sum := mem.As[float32](inTable(position))
			g.set.Binary[pointwise.Add](sum, sum, widen(g.set, row, inPicked))
		} else {
			narrow(g.set, inPicked, widen(g.set, row, inTable(position)))
		}
	}
}
