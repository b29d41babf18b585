package cpu

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// A tile is taller for wider operands, since each tile passes over them all.
	minTileRows, maxTileRows = 64, 256
	// maxPrivateWorkspace is the most bytes that each thread may take for a batch element of its own.
	maxPrivateWorkspace = 16 << 20
	// maxSharers is about the most threads that one tile of that size keeps busy.
	maxSharers = 8
)

// tiled runs a kernel.Tiled. Its tiles depend on the shape alone, and go in order, so the bits do not
// depend on the threads.
type tiled struct {
	*kernel.Tiled
	code code
	workspaceLayout
	sources []source
	sinks   []sink
	lookups []lookup
	// kept sees each kept tile as a matrix.
	kept []matrix
	// maskable is the instruction whose very low values may show a mask, or -1.
	maskable int
	// masks says which batch elements have the same mask: those that start at one place in each.
	masks     []mem.Layout
	runNumber uint64
	parts     int
	// shared is the lane on which all threads work together.
	shared lane
}

// batched is an operand with a matrix for each batch element.
type batched struct {
	kernel.Operand
	matrix
	starts mem.Layout
	base   *byte
}

func newBatched(b *backend, o kernel.Operand, batch, rows, cols int) batched {
	axes, _ := o.Layout.Split(batch, rows, cols)
	return batched{Operand: o, matrix: matrixOf(b.set, o.Type, axes[1], axes[2]), starts: axes[0]}
}

func (m batched) turned() batched {
	m.matrix = m.transposed()
	return m
}

func (m *batched) bind(slots kernel.Slots) { m.base = address(slots[m.Slot], m.Type, m.Layout.Offset) }

func (m *batched) of(batch int) *byte { return advance(m.base, m.starts.At(batch)*m.size) }

// The operands of sources and sinks have the summed axis as columns.
type (
	source struct {
		packer
		a, b batched
	}
	sink struct {
		packer
		other, result batched
	}
)

// workspaceLayout says where things start in a workspace, in words.
type workspaceLayout struct {
	// tileRows is the height of a tile, and pitch the distance of its rows in elements.
	tileRows, pitch                     int
	sourceTiles, keptTiles              []int
	sourcePanels, sinkPanels, rowValues []int
	words                               int
}

func (b *backend) layOut(t *kernel.Tiled) (w workspaceLayout) {
	w.tileRows = minTileRows
	for _, s := range t.Sources {
		w.tileRows = min(max(w.tileRows, s.K/2), maxTileRows)
	}
	w.tileRows = roundUp(ceilDiv(t.M, ceilDiv(t.M, w.tileRows)), 16)
	// An odd number of cache lines, in half precision, spreads the rows over the cache's sets.
	w.pitch = roundUp(t.N, 32) | 32
	take := func(starts *[]int, bytes int) {
		*starts = append(*starts, w.words)
		w.words += roundUp(bytes, mem.Alignment) / 4
	}
	for _, s := range t.Sources {
		take(&w.sourceTiles, 4*w.tileRows*w.pitch)
		take(&w.sourcePanels, b.PackedSize(s.K, t.N, s.Round, false))
	}
	for _, kept := range t.Kept {
		take(&w.keptTiles, kept.Size()*w.tileRows*w.pitch)
	}
	for _, s := range t.Sinks {
		if s.SumsRows {
			take(&w.sinkPanels, 0)
		} else {
			take(&w.sinkPanels, b.PackedSize(t.N, s.Width, t.Kept[s.Kept], false))
		}
	}
	for _, in := range t.Code {
		if in.Op == kernel.ReduceRows {
			take(&w.rowValues, 4*w.tileRows)
		}
	}
	return w
}

func (b *backend) WorkspaceSize(t *kernel.Tiled) int { return 4 * b.layOut(t).words }

func newTiled(b *backend, step *kernel.Tiled) *tiled {
	t := &tiled{Tiled: step, workspaceLayout: b.layOut(step), lookups: make([]lookup, len(step.Lookups)), maskable: findMaskable(step)}
	t.code = newCode(b, &kernel.Fused{Rows: t.Batch * t.M, Cols: t.N, Code: t.Code})
	t.masks = t.maskStarts()
	reductions := 0
	for i := range t.code.instrs {
		if in := &t.code.instrs[i]; in.Op == kernel.ReduceRows {
			in.sum = reductions
			reductions++
		}
	}
	for _, s := range t.Sources {
		t.sources = append(t.sources, source{newPacker(b.set, s.Round), newBatched(b, s.A, t.Batch, t.M, s.K), newBatched(b, s.B, t.Batch, s.K, t.N).turned()})
	}
	for _, kept := range t.Kept {
		t.kept = append(t.kept, matrixOf(b.set, kept, mem.Layout{Shape: []int{t.tileRows}, Strides: []int{t.pitch}}, mem.Dense(t.N)))
	}
	for _, s := range t.Sinks {
		p := newPacker(b.set, t.Kept[s.Kept])
		if s.SumsRows {
			t.sinks = append(t.sinks, sink{p, newBatched(b, s.Other, t.Batch, s.Width, t.M), newBatched(b, s.Result, t.Batch, s.Width, t.N)})
		} else {
			t.sinks = append(t.sinks, sink{p, newBatched(b, s.Other, t.Batch, t.N, s.Width).turned(), newBatched(b, s.Result, t.Batch, t.M, s.Width)})
		}
	}
	return t
}

func (t *tiled) run(slots kernel.Slots) error {
	t.runNumber = runs.Add(1)
	t.code.bind(slots)
	for i := range t.sources {
		t.sources[i].a.bind(slots)
		t.sources[i].b.bind(slots)
	}
	for i := range t.sinks {
		t.sinks[i].other.bind(slots)
		t.sinks[i].result.bind(slots)
	}
	for i, l := range t.Lookups {
		if err := t.lookups[i].bind(slots, l, t.Batch*t.M, t.N); err != nil {
			return err
		}
	}
	threads := t.code.threadCount()
	if t.parts = t.partsFor(threads); t.parts > 0 {
		t.code.parallel(t, t.Batch*t.parts)
		return nil
	}
	t.parts = 1
	t.shared.tiled, t.shared.threads, t.shared.workspace = t, threads, floatsAt((*byte)(slots[t.Workspace.Slot]), t.words)
	for batch := range t.Batch {
		t.shared.compute(batch, 0)
	}
	return nil
}

// partsFor returns into how many tasks each batch element is cut, or 0 if the threads had better share
// every tile. That moves tiles from one core's cache to another's, and takes about half as long again.
func (t *tiled) partsFor(threads int) int {
	parts := 1
	if !slices.ContainsFunc(t.Sinks, func(s kernel.Sink) bool { return s.SumsRows }) {
		for t.Batch*parts%threads != 0 && t.Batch*parts < 4*threads && parts*t.tileRows < t.M {
			parts++
		}
	}
	tasks := t.Batch * parts
	if threads == 1 || 4*t.words > maxPrivateWorkspace || 2*roundUp(tasks, threads) > 3*tasks && tasks < maxSharers {
		return 0
	}
	return parts
}

// task computes a part of a batch element on one thread.
func (t *tiled) task(s *scratch, index int) {
	l := &s.lane
	l.tiled, l.threads, l.workspace, l.alone = t, 1, s.workspace.floats(t.words), s
	l.compute(index%t.Batch, index/t.Batch)
	l.tiled = nil
}
