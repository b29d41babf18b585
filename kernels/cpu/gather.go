package cpu

import (
	"math/bits"
	"unsafe"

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
	// rowsInLine is the logarithm of the rows of fp32 in a cache line.
	rowsInLine int

	// These belong to a run.
	table, picked mem.Buffer
	indices       []int
	parts         int
}

func newGather(b *backend, g *kernel.Gather) *gather {
	const widest = 1024
	return &gather{backend: b, Gather: g, strips: newStrips(g.Inner, ceilDiv(g.Inner, widest), 16), rowsInLine: bits.Len(uint((mem.Alignment/4 - 1) / g.Inner))}
}

func (g *gather) run(w *worker, slots kernel.Slots) error {
	g.table, g.picked, g.indices = slots.Buffer(g.Table), slots.Buffer(g.Picked), mem.As[int](slots.Buffer(g.Indices))
	defer func() { g.table, g.picked, g.indices = mem.Buffer{}, mem.Buffer{}, nil }()
	if err := kernel.CheckIndices(g.indices, g.Size); err != nil {
		return err
	}
	const rowCost = 16 // in elements
	tasks := g.Outer * g.strips.count
	g.parts = min(len(g.indices), ceilDiv(len(g.indices)*(min(g.Inner, g.strips.width)+rowCost), taskSize))
	if g.Reversed {
		// Each part reads all indices, so there are few. A power of two picks them without a division.
		g.parts = 1 << bits.Len(uint(min(g.parts, ceilDiv(w.threads, tasks))-1))
	}
	if g.Reversed && !g.Accumulate {
		w.eachChunk(g.table.Len, func(_ *scratch, first, n int) { g.table.Slice(first, n).Clear() })
	}
	w.parallel(g, tasks*g.parts)
	return nil
}

// span returns the indices that a part has to look at.
func (g *gather) span(part int) (first, end int) {
	if g.Reversed {
		return 0, len(g.indices)
	}
	return part * len(g.indices) / g.parts, (part + 1) * len(g.indices) / g.parts
}

// owns reports whether a part sums a row of the table. Rows that share a cache line go to one.
func (g *gather) owns(part, index int) bool { return index>>g.rowsInLine&(g.parts-1) == part }

// positions returns those of a part's indices.
func (g *gather) positions(s *scratch, part int) []int {
	first, end := g.span(part)
	s.positions = resized(s.positions, end-first)
	positions, shift, mask, count := s.positions, uint(g.rowsInLine)%64, g.parts-1, 0
	if !g.Reversed {
		mask, part = 0, 0
	}
	// This is owns, with no branch to mispredict.
	for i, index := range g.indices[first:end] {
		positions[count] = first + i
		if index>>shift&mask == part {
			count++
		}
	}
	return positions[:count]
}

// Rows of fewer than shortRow elements are moved one element at a time, and converted many rows at a time.
const shortRow = 8

func (g *gather) shortRows(s *scratch, outer, part int) {
	table, step := g.table.Slice(outer*g.Size*g.Inner, g.Size*g.Inner), tileSize/g.Inner
	for first, end := g.span(part); first < end; first += step {
		indices := g.indices[first:min(end, first+step)]
		picked := g.picked.Slice((outer*len(g.indices)+first)*g.Inner, len(indices)*g.Inner)
		if !g.Reversed {
			rows := mem.Buffer{Data: unsafe.Pointer(s.gathered.bytes(picked.Len * table.Type.Size())), Len: picked.Len, Type: table.Type}
			pickRows(rows, table, indices, g.Inner)
			narrow(g.set, picked, widen(g.set, s.registers.floats(rows.Len), rows))
			continue
		}
		sums, terms := mem.As[float32](table), widen(g.set, s.registers.floats(picked.Len), picked)
		for i, index := range indices {
			if !g.owns(part, index) {
				continue
			}
			for j := range g.Inner {
				sums[index*g.Inner+j] += terms[i*g.Inner+j]
			}
		}
	}
}

func pickRows(dst, table mem.Buffer, indices []int, width int) {
	switch size := table.Type.Size(); size {
	case 1:
		pick(mem.As[uint8](dst), mem.As[uint8](table), indices, width)
	case 2:
		pick(mem.As[uint16](dst), mem.As[uint16](table), indices, width)
	default:
		pick(mem.As[uint32](dst), mem.As[uint32](table), indices, width*size/4)
	}
}

func pick[T any](dst, table []T, indices []int, width int) {
	for j := range width {
		for i, index := range indices {
			dst[i*width+j] = table[index*width+j]
		}
	}
}

func (g *gather) task(s *scratch, index int) {
	outer := index / g.parts / g.strips.count
	if g.Inner < shortRow {
		g.shortRows(s, outer, index%g.parts)
		return
	}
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
