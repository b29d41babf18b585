package cpu

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// lookup finds the indices that fall in some rows of a grid.
type lookup struct {
	indices []int
	values  mem.Buffer
	// order is the positions of the indices, by row and then as they came. Those of row r start at starts[r].
	order, starts []int
}

func (l *lookup) bind(slots kernel.Slots, spec kernel.Lookup, rows, cols int) error {
	l.indices, l.values = mem.As[int](slots.Buffer(spec.Indices)), slots.Buffer(spec.Values)
	if err := kernel.CheckIndices(l.indices, rows*cols); err != nil {
		return err
	}
	if l.order == nil {
		l.order, l.starts = make([]int, len(l.indices)), make([]int, rows+1)
	}
	clear(l.starts)
	for _, index := range l.indices {
		l.starts[index/cols]++
	}
	for r := range rows {
		l.starts[r+1] += l.starts[r]
	}
	for position, index := range slices.Backward(l.indices) {
		l.starts[index/cols]--
		l.order[l.starts[index/cols]] = position
	}
	return nil
}

// in returns the positions of the indices that lie in a block of whole rows.
func (l *lookup) in(b block) []int { return l.order[l.starts[b.row]:l.starts[b.row+b.rows]] }

func (l *lookup) pick(set *simd.Set, x []float32, b block) {
	for _, position := range l.in(b) {
		narrow(set, l.values.Slice(position, 1), x[l.indices[position]-b.row*b.cols:])
	}
}

func (l *lookup) scatter(set *simd.Set, s *scratch, dst []float32, b block) {
	clear(dst)
	for _, position := range l.in(b) {
		dst[l.indices[position]-b.row*b.cols] += widen(set, s.column.floats(1), l.values.Slice(position, 1))[0]
	}
}
