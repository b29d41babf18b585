package cpu

import (
	"cmp"

	"github.com/ampgorgonia/amp/internal/kernel"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 8 * tileSize
	// maxBands bounds the partial results of a column reduction.
	maxBands = 64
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
	s := &sweep{code: newCode(b, f), segment: cmp.Or(f.Segment, f.Rows)}
	s.segments, s.strips = f.Rows/s.segment, ceilDiv(s.cols, s.tileCols)
	s.bands = ceilDiv(s.segment, max(ceilDiv(taskSize, s.tileCols), ceilDiv(s.segment, maxBands)))
	s.band = ceilDiv(s.segment, s.bands)
	s.bands = ceilDiv(s.segment, s.band)
	s.sums = newColumns(&s.code, s.segments, s.bands)
	return s
}

func (s *sweep) run(slots kernel.Slots) error {
	s.bind(slots)
	s.parallel(s, s.segments*s.bands*s.strips)
	s.sums.join()
	return nil
}

func (s *sweep) task(w *scratch, index int) {
	band, col := index/s.strips, index%s.strips*s.tileCols
	segment, first := band/s.bands, band%s.bands*s.band
	b := block{segment*s.segment + first, min(s.band, s.segment-first), col, min(s.tileCols, s.cols-col)}
	s.code.run(frame{scratch: w, sums: s.sums.band(band)}, b)
}
