package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// A tile is taller for wider operands, since each tile passes over them all.
	minTileRows, maxTileRows = 64, 256
	// maxPrivateWorkspace is the most bytes that each thread may take for a batch element of its own.
	maxPrivateWorkspace = 16 << 20
	// A batch smaller than manyTasks has its elements cut into parts, of at least minPartTiles.
	minPartTiles = 4
	// With up to mostSharingTasks, threads that would be idle had better share each tile.
	mostSharingTasks = 4
)

// tiled runs a kernel.Tiled. Its tiles depend on the shape alone, and go in order, so the bits do not
// depend on the threads.
type tiled struct {
	*kernel.Tiled
	code *code
	workspaceLayout
	sources []source
	sinks   []sink
	lookups []lookup
	// kept sees each kept tile as a matrix.
	kept []matrix
	// maskable is the instruction whose very low values may show a mask, or -1.
	maskable int
	masks
	wave wave
	// memory is the step's workspace. Where each thread needs one, the first to come is its user.
	memory []float32
	user   atomic.Pointer[scratch]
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

func newTiled(b *backend, step *kernel.Tiled) *tiled {
	t := &tiled{Tiled: step, workspaceLayout: b.layOut(step), lookups: make([]lookup, len(step.Lookups)), maskable: findMaskable(step)}
	instrs := slices.Clone(t.Code)
	for i, in := range instrs {
		if in.Op == kernel.Keep {
			instrs[i].At.Type = t.Kept[in.Index]
		}
	}
	t.code = newCode(b, &kernel.Fused{Rows: t.Batch * t.M, Cols: t.N, Code: instrs}, block{rows: t.tileRows, cols: t.N})
	t.findMasks()
	reductions := 0
	for i := range t.code.instrs {
		if in := &t.code.instrs[i]; in.Op == kernel.ReduceRows {
			in.number = reductions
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

func (t *tiled) run(w *worker, slots kernel.Slots) error {
	defer t.unbind()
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
	t.memory = floatsAt((*byte)(slots[t.Workspace.Slot]), t.words)
	if t.guesses != nil {
		w.parallel((*guesser)(t), len(t.guesses))
	}
	// isLevel reports whether so many tasks keep all threads busy to nearly the end.
	isLevel := func(tasks int) bool { return 8*roundUp(tasks, w.threads) <= 9*tasks }
	switch tasks := t.Batch * t.parts; {
	// Sharing a small tile moves it from one core's cache to another's, and takes up to twice as long.
	case w.threads == 1 || 4*t.words > maxPrivateWorkspace || tasks <= min(w.threads/2, mostSharingTasks):
		t.shared.tiled, t.shared.threads, t.shared.owner, t.shared.workspace = t, w.threads, w, t.memory
		for batch := range t.Batch {
			t.shared.compute(batch, 0, t.parts)
		}
	case t.parts == 1 || isLevel(t.Batch):
		w.parallel(t, t.Batch)
	default:
		t.runParts(w)
	}
	return nil
}

func (t *tiled) unbind() {
	t.code.unbind()
	for i := range t.sources {
		t.sources[i].a.base, t.sources[i].b.base = nil, nil
	}
	for i := range t.sinks {
		t.sinks[i].other.base, t.sinks[i].result.base = nil, nil
	}
	for i := range t.lookups {
		t.lookups[i].indices, t.lookups[i].values = nil, mem.Buffer{}
	}
	t.memory, t.shared.workspace, t.shared.owner = nil, nil, nil
	t.user.Store(nil)
}

// result is that of a sink that sums rows.
func (t *tiled) result(sink, batch int) []float32 {
	return floatsAt(t.sinks[sink].result.of(batch), t.Sinks[sink].Width*t.N)
}

// task computes a batch element on one thread.
func (t *tiled) task(s *scratch, batch int) { t.computeAlone(s, t.words, batch, 0, t.parts) }

func (t *tiled) computeAlone(s *scratch, words, batch, firstPart, endPart int) {
	l := &s.lane
	l.tiled, l.threads, l.workspace, l.alone = t, 1, t.memory, s
	if t.user.CompareAndSwap(nil, s); t.user.Load() != s {
		borrowed := borrowCommon(words)
		defer giveBackCommon(borrowed)
		l.workspace = borrowed
	}
	l.compute(batch, firstPart, endPart)
	l.tiled, l.workspace = nil, nil
}
