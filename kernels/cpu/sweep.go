package cpu

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 8192
	// manyTasks is what a step is cut into, if its work allows, where the cut decides the order of a sum.
	manyTasks = 64
	// A tile of this width, as large as a task, reads long runs both along its rows and down its columns.
	turnedCols = 64
	// maxStrip is the most columns in a task, unless it needs whole rows.
	maxStrip = 4096
)

// sweep runs a fused step that has no product.
type sweep struct {
	*code
	sums              columns
	segments, segment int // how many, and the rows in one
	bands, band       int // how many in a segment, and the rows in one
	// leastRows is the height of a band that is worth a task.
	leastRows int
	strips    strips
}

func newSweep(b *backend, f *kernel.Fused) *sweep {
	// A long list of instructions needs fewer elements for a task.
	const shortCode, leastSize = 10, 1024
	f = regridded(b.set, f)
	size := max(leastSize, taskSize*shortCode/max(shortCode, len(f.Code)))
	wanted := min(manyTasks, f.Rows*f.Cols/size) / f.Rows
	s := &sweep{segment: cmp.Or(f.Segment, f.Rows), strips: newStrips(f.Cols, max(ceilDiv(f.Cols, maxStrip), wanted), turnedCols)}
	s.code = newCode(b, f, block{rows: s.segment, cols: min(f.Cols, s.strips.width)})
	isTurned := func(in instr) bool { return in.Op != kernel.ReduceColumns && in.matrix.isTurned() }
	switch {
	case s.perRow:
		s.strips = strips{f.Cols, f.Cols, 1}
	case slices.ContainsFunc(s.instrs, isTurned):
		s.strips = newStrips(f.Cols, ceilDiv(f.Cols, turnedCols), turnedCols)
		s.tileRows = taskSize / min(f.Cols, turnedCols)
	}
	if slices.ContainsFunc(s.instrs, func(in instr) bool { return in.PerRow || in.reach == byElement }) {
		size = max(leastSize, size/4) // since those take several passes
	}
	s.segments, s.leastRows = f.Rows/s.segment, ceilDiv(size, min(f.Cols, s.strips.width))
	s.cutBands(manyTasks)
	s.sums = newColumns(s.code, s.segments, s.bands)
	return s
}

func (s *sweep) cutBands(most int) {
	s.band = ceilDiv(s.segment, min(most, ceilDiv(s.segment, s.leastRows)))
	s.bands = ceilDiv(s.segment, s.band)
}

func (s *sweep) run(w *worker, slots kernel.Slots) error {
	if len(s.sums.reductions) == 0 { // so that no order depends on the bands
		const tasksEach = 8
		s.cutBands(ceilDiv(tasksEach*w.threads, s.segments*s.strips.count))
	}
	s.bind(slots)
	w.parallel(s, s.segments*s.bands*s.strips.count)
	s.sums.join(w)
	s.unbind()
	return nil
}

func (s *sweep) task(w *scratch, index int) {
	band := index / s.strips.count
	segment, first := band/s.bands, band%s.bands*s.band
	b := block{row: segment*s.segment + first, rows: min(s.band, s.segment-first)}
	b.col, b.cols = s.strips.part(index % s.strips.count)
	sums := s.sums.start(s.sums.band(band), b)
	// Short sums keep their rounding errors small, and short calls let the garbage collector in.
	height := max(summedRows, s.tileRows)
	if len(sums) == 0 {
		height = max(height, taskSize/b.cols)
	}
	for end := b.row + b.rows; b.row < end; b.row += height {
		b.rows = min(height, end-b.row)
		part := s.sums.start(w.sums.floats(len(sums)), b)
		s.code.run(frame{scratch: w, sums: part}, b)
		s.sums.add(sums, part, b)
	}
}
