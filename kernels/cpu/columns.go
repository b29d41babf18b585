package cpu

import "github.com/ampgorgonia/amp/internal/kernel"

// columns holds the column reductions of a step. Each band of rows has a partial result, and the
// bands depend on the shape alone, which keeps the order of a sum the same for any number of threads.
type columns struct {
	code       *code
	reductions []*instr
	bands      int       // in a segment
	partials   []float32 // by segment, band, reduction and column
}

func newColumns(c *code, segments, bands int) columns {
	sums := columns{code: c, bands: bands}
	for i := range c.instrs {
		if in := &c.instrs[i]; in.Op == kernel.ReduceColumns {
			in.sum, sums.reductions = len(sums.reductions), append(sums.reductions, in)
		}
	}
	sums.partials = make([]float32, segments*bands*sums.width())
	return sums
}

func (c *columns) width() int { return len(c.reductions) * c.code.cols }

// band returns where a band, counted across all segments, leaves its partial results.
func (c *columns) band(index int) []float32 { return c.partials[index*c.width():] }

// join combines the partial results, and stores them.
func (c *columns) join() {
	if len(c.reductions) > 0 {
		c.code.parallel(c, len(c.partials)/c.width()/c.bands)
	}
}

func (c *columns) task(s *scratch, segment int) {
	cols := c.code.cols
	for i, in := range c.reductions {
		total := c.band(segment * c.bands)[i*cols:][:cols]
		for band := 1; band < c.bands; band++ {
			c.code.set.Binary[in.Fn](total, total, c.band(segment*c.bands + band)[i*cols:])
		}
		in.matrix.store(s, in.base, block{segment, 1, 0, cols}, total)
	}
}
