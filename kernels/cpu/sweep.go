package cpu

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 8192
	// maxBands bounds the partial results of a column reduction.
	maxBands = 64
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
	strips            strips
}

func newSweep(b *backend, f *kernel.Fused) *sweep {
	f = regridded(b.set, f)
	s := &sweep{segment: cmp.Or(f.Segment, f.Rows), strips: newStrips(f.Cols, ceilDiv(f.Cols, maxStrip), turnedCols)}
	s.code = newCode(b, f, block{rows: s.segment, cols: min(f.Cols, s.strips.width)})
	isTurned := func(in instr) bool { return in.Op != kernel.ReduceColumns && in.matrix.isTurned() }
	switch {
	case s.perRow:
		s.strips = strips{f.Cols, f.Cols, 1}
	case slices.ContainsFunc(s.instrs, isTurned):
		s.strips = newStrips(f.Cols, ceilDiv(f.Cols, turnedCols), turnedCols)
		s.tileRows = taskSize / min(f.Cols, turnedCols)
	}
	s.segments = f.Rows / s.segment
	s.bands = ceilDiv(s.segment, max(ceilDiv(taskSize, min(f.Cols, s.strips.width)), ceilDiv(s.segment, maxBands)))
	s.band = ceilDiv(s.segment, s.bands)
	s.bands = ceilDiv(s.segment, s.band)
	s.sums = newColumns(s.code, s.segments, s.bands)
	return s
}

func (s *sweep) run(slots kernel.Slots) error {
	s.bind(slots)
	s.parallel(s, s.segments*s.bands*s.strips.count)
	s.sums.join()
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
