package cpu

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
)

// summedRows is the most rows that a sweep adds up one after the other.
const summedRows = 128

// columns holds the column reductions of a step. Each band of rows has a partial result, and the
// bands depend on the shape alone, which keeps the order of a sum the same for any number of threads.
type columns struct {
	code       *code
	reductions []*instr
	bands      int       // in a segment
	partials   []float32 // by segment, band, reduction and column
	strips     strips
}

func newColumns(c *code, segments, bands int) columns {
	sums := columns{code: c, bands: bands}
	for i := range c.instrs {
		if in := &c.instrs[i]; in.Op == kernel.ReduceColumns {
			in.number, sums.reductions = len(sums.reductions), append(sums.reductions, in)
		}
	}
	const narrowest = 64
	sums.strips = newStrips(c.cols, max(ceilDiv(c.cols, maxStrip), bands*sums.width()/taskSize), narrowest)
	sums.partials = make([]float32, segments*bands*sums.width())
	return sums
}

func (c *columns) width() int { return len(c.reductions) * c.code.cols }

// band returns where a band, counted across all segments, leaves its partial results.
func (c *columns) band(index int) []float32 { return c.partials[index*c.width():][:c.width()] }

// of returns one reduction's share of partial results, in the columns of a block.
func (c *columns) of(partials []float32, in *instr, b block) []float32 {
	return partials[in.number*c.code.cols+b.col:][:b.cols]
}

// start makes partial results those of no rows, and returns them.
func (c *columns) start(partials []float32, b block) []float32 {
	for _, in := range c.reductions {
		c.code.set.Spread(c.of(partials, in, b), loop.Identity(in.Fn), b.cols)
	}
	return partials
}

func (c *columns) add(totals, partials []float32, b block) {
	for _, in := range c.reductions {
		total := c.of(totals, in, b)
		c.code.set.Binary[in.Fn](total, total, c.of(partials, in, b))
	}
}

// join combines the partial results, and stores them.
func (c *columns) join(w *worker) {
	if len(c.reductions) > 0 {
		w.parallel(c, len(c.partials)/c.width()/c.bands*c.strips.count)
	}
}

func (c *columns) task(s *scratch, index int) {
	b := block{row: index / c.strips.count, rows: 1}
	b.col, b.cols = c.strips.part(index % c.strips.count)
	totals := c.band(b.row * c.bands)
	for band := 1; band < c.bands; band++ {
		c.add(totals, c.band(b.row*c.bands+band), b)
	}
	for _, in := range c.reductions {
		in.matrix.store(s, in.base, b, c.of(totals, in, b))
	}
}
