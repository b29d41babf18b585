package conformance

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func checkColumnSums(r *rig) {
	segments, segment, cols := 1+r.rng.IntN(3), r.size(200), r.size(2500)
	// x is laid out under another shape, which often does not split at cols.
	x, y := r.operand(r.floatType(), cols, segments*segment), r.operand(r.floatType(), cols)
	y.Layout = mem.Join(0, mem.Layout{Shape: []int{segments * segment}, Strides: []int{0}}, y.Layout)
	products, sums := r.operand(r.floatType(), segments*segment, cols), r.operand(r.floatType(), segments, cols)
	want, wantSums := r.values(x), make([]float64, segments*cols)
	for i, factor := range r.values(y) {
		want[i] *= factor
		wantSums[i/cols/segment*cols+i%cols] += want[i]
	}
	got := r.run(&kernel.Fused{Rows: segments * segment, Cols: cols, Segment: segment, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Load, At: y}, {Op: kernel.Map, Fn: pointwise.Mul, Y: 1},
		{Op: kernel.ReduceColumns, Fn: pointwise.Add, X: 2, At: sums}, {Op: kernel.Store, X: 2, At: products},
	}}, products, sums)
	r.requireClose(want, got[0], products.Type, 1e-6)
	r.requireClose(wantSums, got[1], sums.Type, 1e-6*float64(segment))
}

func checkSoftmax(r *rig) {
	rows, cols := r.size(200), r.size(2500)
	x, y, maxima := r.operand(r.floatType(), rows, cols), r.operand(r.floatType(), rows, cols), r.operand(mem.F32, rows)
	want := r.values(x)
	var wantMaxima []float64
	for row := range slices.Chunk(want, cols) {
		wantMaxima = append(wantMaxima, slices.Max(row))
		sum := 0.0
		for _, v := range row {
			sum += math.Exp(v)
		}
		for i, v := range row {
			row[i] = math.Exp(v) / sum
		}
	}
	got := r.run(&kernel.Fused{Rows: rows, Cols: cols, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.ReduceRows, Fn: pointwise.Max, PerRow: true}, {Op: kernel.Spread, X: 1},
		{Op: kernel.Map, Fn: pointwise.Sub, Y: 2}, {Op: kernel.Map, Fn: pointwise.Exp, X: 3},
		{Op: kernel.ReduceRows, Fn: pointwise.Add, X: 4, PerRow: true}, {Op: kernel.Spread, X: 5},
		{Op: kernel.Map, Fn: pointwise.Div, X: 4, Y: 6}, {Op: kernel.Store, X: 7, At: y},
		{Op: kernel.Store, X: 1, At: maxima, PerRow: true},
	}}, y, maxima)
	r.requireClose(want, got[0], y.Type, 3e-7)
	require.Equal(r.t, wantMaxima, got[1])
}
