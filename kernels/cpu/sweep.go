package cpu

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 8 * tileSize
	// maxBands bounds the partial results of a column reduction.
	maxBands = 64
	// A tile of this width, as large as a task, reads long runs both along its rows and down its columns.
	turnedCols = 64
)

// sweep runs a fused step that has no product.
type sweep struct {
	code
	sums              columns
	segments, segment int // how many, and the rows in one
	bands, band       int // how many in a segment, and the rows in one
	strips            int // of tileCols columns
}

func newSweep(b *backend, f *kernel.Fused) *sweep {
	f = regridded(f)
	s := &sweep{code: newCode(b, f), segment: cmp.Or(f.Segment, f.Rows)}
	if !s.perRow && slices.ContainsFunc(s.instrs, func(in instr) bool { return in.matrix.isTurned() }) {
		s.tileCols = min(s.cols, turnedCols)
		s.tileRows = taskSize / s.tileCols
	}
	s.segments, s.strips = f.Rows/s.segment, ceilDiv(s.cols, s.tileCols)
	s.bands = ceilDiv(s.segment, max(ceilDiv(taskSize, s.tileCols), ceilDiv(s.segment, maxBands)))
	s.band = ceilDiv(s.segment, s.bands)
	s.bands = ceilDiv(s.segment, s.band)
	s.sums = newColumns(&s.code, s.segments, s.bands)
	return s
}

// regridded gives a step that has no reduction the rows down which an operand has its neighbours.
func regridded(f *kernel.Fused) *kernel.Fused {
	if f.Segment != 0 || slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.PerRow }) {
		return f
	}
	count, operands := f.Rows*f.Cols, f.Operands()
	for _, o := range operands {
		l := o.Layout.Simplify()
		axis, last := slices.Index(l.Strides, 1), len(l.Shape)-1
		if axis < 0 || axis == last || l.Strides[last] == 0 || l.Shape[axis] < turnSize {
			continue
		}
		cols := mem.Count(l.Shape[axis+1:])
		straddles := func(other kernel.Operand) bool {
			if other.Layout.Count() != count {
				return false // a flag, or a key
			}
			_, ok := other.Layout.Split(count/cols, cols)
			return !ok
		}
		if !slices.ContainsFunc(operands, straddles) {
			return &kernel.Fused{Rows: count / cols, Cols: cols, Code: f.Code}
		}
	}
	return f
}

func (s *sweep) run(slots kernel.Slots) error {
	s.bind(slots)
	s.parallel(s, s.segments*s.bands*s.strips)
	s.sums.join()
	s.unbind()
	return nil
}

func (s *sweep) task(w *scratch, index int) {
	band, col := index/s.strips, index%s.strips*s.tileCols
	segment, first := band/s.bands, band%s.bands*s.band
	b := block{segment*s.segment + first, min(s.band, s.segment-first), col, min(s.tileCols, s.cols-col)}
	s.code.run(frame{scratch: w, sums: s.sums.band(band)}, b)
}
