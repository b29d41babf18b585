package wide

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// foldRow does not use gonum's sum, whose order depends on the address.
func foldRow(fn pointwise.Fn, x []float64) float64 {
	if fn == pointwise.Max {
		return slices.Max(x)
	}
	sum, x := x[0], x[1:]
	for ; len(x) >= 8; x = x[8:] {
		sum += ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]))
	}
	for _, value := range x {
		sum += value
	}
	return sum
}

// foldColumns folds rows into sums, or else starts those with them.
func foldColumns(set *simd.Double, fn pointwise.Fn, sums, rows []float64, begun bool) {
	if !begun {
		rows = rows[copy(sums, rows):]
	}
	for ; len(rows) > 0; rows = rows[len(sums):] {
		set.Map[fn](sums, sums, rows)
	}
}

// columns is the reductions of columns in a step. Each segment of rows is cut into bands, which are folded apart.
type columns struct {
	instrs                []*instr
	segments, bands, cols int
	// partial holds the result of each instruction, segment and band, unless a segment is one band.
	partial []float64
}

func (c *code) cutColumns(segments, bands int) {
	c.columns = columns{segments: segments, bands: bands, cols: c.cols}
	for i := range c.instrs {
		if c.instrs[i].Op == kernel.ReduceColumns {
			c.columns.instrs = append(c.columns.instrs, &c.instrs[i])
		}
	}
	if bands > 1 {
		c.columns.partial = make([]float64, len(c.columns.instrs)*segments*bands*c.cols)
	}
}

// finishBand counts the bands through all segments.
func (c *columns) finishBand(slots kernel.Slots, sums []float64, b block, band int) {
	for i, in := range c.instrs {
		if row := sums[i*b.cols:][:b.cols]; c.bands == 1 {
			move(store, row, slots, &in.At, band*c.cols+b.col)
		} else {
			copy(c.partial[(i*c.segments*c.bands+band)*c.cols+b.col:], row)
		}
	}
}

// join folds the bands, once all are finished.
func (c *columns) join(set *simd.Double, slots kernel.Slots) {
	size := c.bands * c.cols
	for i := range len(c.partial) / size {
		in, bands := c.instrs[i/c.segments], c.partial[i*size:][:size]
		foldColumns(set, in.Fn, bands[:c.cols], bands[c.cols:], true)
		move(store, bands[:c.cols], slots, &in.At, i%c.segments*c.cols)
	}
}
