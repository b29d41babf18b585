package wide

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// Each segment is long enough to be cut into bands. The numbers are whole, so that their order does not show.
func TestLongSegmentsAreReducedApart(t *testing.T) {
	const segments, segment, cols = 3, 2000, 37
	rng, grid := seeded.Rand(1), make([]float64, segments*segment*cols)
	wantSums, wantMaxima := make([]float64, segments*cols), make([]float64, segments*cols)
	for i := range grid {
		grid[i] = float64(rng.IntN(1 << 30))
		at := i/cols/segment*cols + i%cols
		wantSums[at], wantMaxima[at] = wantSums[at]+grid[i], max(wantMaxima[at], grid[i])
	}
	var s kernel.Slots
	sums, maxima := make([]float64, segments*cols), make([]float64, segments*cols)
	step := &kernel.Fused{Rows: segments * segment, Cols: cols, Segment: segment, Code: []kernel.Instr{
		{Op: kernel.Load, At: operand(&s, mem.F64, grid)},
		{Op: kernel.ReduceColumns, Fn: pw.Add, At: operand(&s, mem.F64, sums)},
		{Op: kernel.ReduceColumns, Fn: pw.Max, At: operand(&s, mem.F64, maxima)},
	}}
	run(t, s, step)
	require.Equal(t, wantSums, sums)
	require.Equal(t, wantMaxima, maxima)
}
