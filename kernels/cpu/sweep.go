package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 8 * tileSize
	// maxBands bounds the partial results of a column reduction.
	maxBands = 64
)

// sweep runs a fused step that has no product. Its tasks depend on the shape alone, which keeps
// the order of every sum the same for any number of threads.
type sweep struct {
	code
	segments, segment int // how many, and the rows in one
	bands, band       int // how many in a segment, and the rows in one
	strips            int // of tileCols columns
	reductions        []*instr
	partials          []float32 // by segment, band, reduction and column
}

func newSweep(set *simd.Set, f *kernel.Fused) *sweep {
	s := &sweep{code: newCode(set, f), segment: f.Rows}
	for i := range s.instrs {
		if in := &s.instrs[i]; in.Op == kernel.ReduceColumns {
			in.sum, s.segment = len(s.reductions), f.Segment
			s.reductions = append(s.reductions, in)
		}
	}
	s.segments, s.strips = f.Rows/s.segment, ceilDiv(s.cols, s.tileCols)
	s.band = max(ceilDiv(taskSize, s.tileCols), ceilDiv(s.segment, maxBands))
	s.bands = ceilDiv(s.segment, s.band)
	s.band = ceilDiv(s.segment, s.bands)
	if s.bands > 1 {
		s.partials = make([]float32, s.segments*s.bands*len(s.reductions)*s.cols)
	}
	return s
}

func (s *sweep) run(slots kernel.Slots) error {
	s.bind(slots)
	parallel(s, s.segments*s.bands*s.strips)
	if len(s.partials) > 0 {
		parallel((*joinBands)(s), s.segments)
	}
	return nil
}

func (s *sweep) task(w *scratch, index int) {
	strip, band := index%s.strips, index/s.strips
	segment, first := band/s.bands, band%s.bands*s.band
	col := strip * s.tileCols
	b := block{segment*s.segment + first, min(s.band, s.segment-first), col, min(s.tileCols, s.cols-col)}
	width := len(s.reductions) * s.cols
	if s.bands > 1 {
		s.code.run(frame{scratch: w, sums: s.partials[band*width:]}, b)
		return
	}
	sums := w.sums.floats(width)
	s.code.run(frame{scratch: w, sums: sums}, b)
	for i, in := range s.reductions {
		in.matrix.store(in.base, block{segment, 1, b.col, b.cols}, sums[i*s.cols+b.col:])
	}
}

// joinBands is the job that combines the partial results of a sweep, in order.
type joinBands sweep

func (s *joinBands) task(_ *scratch, segment int) {
	width := len(s.reductions) * s.cols
	for i, in := range s.reductions {
		partials := s.partials[segment*s.bands*width+i*s.cols:]
		total := partials[:s.cols]
		for band := 1; band < s.bands; band++ {
			s.set.Binary[in.Fn](total, total, partials[band*width:])
		}
		in.matrix.store(in.base, block{segment, 1, 0, s.cols}, total)
	}
}
