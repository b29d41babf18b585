package wide

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

const (
	// taskSize is about the fewest elements that are worth handing to another thread.
	taskSize = 16 * tileSize
	// maxBands bounds the partial results of a reduction of columns.
	maxBands = 64
)

// sweep runs a fused step that has no product.
type sweep struct {
	code
	start func(parts int)
	count int
	// flat says that nothing is reduced, so that the grid can be cut anywhere.
	flat bool
	// A block is a strip of the columns of a band. A task is a group of blocks.
	segment, band, strip  int
	strips, blocks, group int
}

func newSweep(f *kernel.Fused, set *simd.Double, threads Threads) *sweep {
	s := &sweep{code: newCode(f, set), count: f.Rows * f.Cols, segment: cmp.Or(f.Segment, f.Rows), strip: f.Cols}
	s.flat = !s.wholeRows && !slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.Op == kernel.ReduceColumns })
	if s.flat {
		s.cols, s.blocks, s.group = min(s.count, tileSize), ceilDiv(s.count, taskSize), 1
		s.start = threads(s.flatTask)
		s.cutColumns(1, 1)
		return s
	}
	if !s.wholeRows {
		s.strip = min(f.Cols, tileSize)
	}
	s.band = min(s.segment, max(ceilDiv(taskSize, s.strip), ceilDiv(s.segment, maxBands)))
	s.cutColumns(f.Rows/s.segment, ceilDiv(s.segment, s.band))
	s.strips = ceilDiv(f.Cols, s.strip)
	s.blocks, s.group = s.columns.segments*s.columns.bands*s.strips, max(1, taskSize/(s.band*s.strip))
	s.start = threads(s.task)
	return s
}

func (s *sweep) run(slots kernel.Slots) error {
	s.slots = slots
	s.start(ceilDiv(s.blocks, s.group))
	s.columns.join(s.set, slots)
	s.slots = nil
	return nil
}

// flatTask takes the elements for rows of one tile each, and a last one that is shorter.
func (s *sweep) flatTask(w *Scratch, index int) {
	first := index * taskSize
	count := min(taskSize, s.count-first)
	row, rows := first/s.cols, count/s.cols
	if rows > 0 {
		s.code.run(w, block{row, rows, 0, s.cols}, 0, nil, 0)
	}
	if rest := count % s.cols; rest > 0 {
		s.code.run(w, block{row + rows, 1, 0, rest}, 0, nil, 0)
	}
}

func (s *sweep) task(w *Scratch, index int) {
	for i := index * s.group; i < min((index+1)*s.group, s.blocks); i++ {
		band, col := i/s.strips, i%s.strips*s.strip
		segment, first := band/s.columns.bands, band%s.columns.bands*s.band
		s.code.run(w, block{segment*s.segment + first, min(s.band, s.segment-first), col, min(s.strip, s.cols-col)}, band, nil, 0)
	}
}
