package conformance

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// wideType is mostly float64, which has the fast paths.
func (r *rig) wideType() mem.Type { return max(r.floatType(), mem.F64*mem.Type(r.rng.IntN(2))) }

// checkWideProduct adds to a product, and sums its columns and maybe its rows.
func checkWideProduct(r *rig) {
	p := &kernel.Product{Batch: 1 + r.rng.IntN(2)*r.rng.IntN(3), M: r.size(300), N: r.size(400)}
	rows := p.Batch * p.M
	c, ofColumns, ofRows := r.operand(mem.F64, p.Batch, p.M, p.N), r.operand(mem.F64, p.N), r.operand(mem.F64, rows)
	want := r.values(c)
	for range 1 + r.rng.IntN(2) {
		k := r.size(300)
		term := kernel.Term{K: k, A: r.operand(r.wideType(), p.Batch, p.M, k), B: r.operand(r.wideType(), p.Batch, k, p.N)}
		x, y := r.values(term.A), r.values(term.B)
		for i := range want {
			row, col := i/p.N, i%p.N
			for j := range k {
				want[i] += x[row*k+j] * y[(row/p.M*k+j)*p.N+col]
			}
		}
		p.Terms = append(p.Terms, term)
	}
	wantOfColumns, wantOfRows := make([]float64, p.N), make([]float64, rows)
	for i, x := range want {
		wantOfColumns[i%p.N] += x
		wantOfRows[i/p.N] += x
	}
	step := &kernel.Fused{Rows: rows, Cols: p.N, Segment: rows, Product: p, Code: []kernel.Instr{
		{Op: kernel.Result}, {Op: kernel.Load, At: c}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1}, {Op: kernel.Store, X: 2, At: c},
		{Op: kernel.ReduceColumns, Fn: pointwise.Add, X: 2, At: ofColumns},
	}}
	if r.rng.IntN(2) == 0 {
		wantOfRows = r.values(ofRows)
	} else {
		step.Code = append(step.Code, kernel.Instr{Op: kernel.ReduceRows, Fn: pointwise.Add, X: 2, PerRow: true}, kernel.Instr{Op: kernel.Store, X: 5, At: ofRows, PerRow: true})
	}
	got := r.run(&kernel.Wide{Step: step}, c, ofColumns, ofRows)
	for i, want := range [][]float64{want, wantOfColumns, wantOfRows} {
		r.requireClose(want, got[i], mem.F64, 1e-10)
	}
}

// checkWideSweep reduces columns, rows, both or neither.
func checkWideSweep(r *rig) {
	segments, segment, cols := 1+r.rng.IntN(3), r.size(200), r.size(1500)
	rows, key := segments*segment, [2]uint32{r.rng.Uint32(), r.rng.Uint32()}
	x, y, maxima := r.operand(r.wideType(), cols, rows), r.operand(mem.F64, rows, cols), r.operand(mem.F64, segments, cols)
	want, wantMaxima := r.values(x), r.values(maxima)
	for i := range want {
		want[i] += float64(kernel.Random(key, 3, uint32(i)))
	}
	step := &kernel.Fused{Rows: rows, Cols: cols, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Uniform, Stream: 3, At: r.send(mem.Of(mem.F32, key[:]))}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1},
	}}
	if r.rng.IntN(2) == 0 {
		step.Code = append(step.Code, kernel.Instr{Op: kernel.ReduceRows, Fn: pointwise.Max, X: 2, PerRow: true},
			kernel.Instr{Op: kernel.Spread, X: 3}, kernel.Instr{Op: kernel.Map, Fn: pointwise.Sub, X: 2, Y: 4})
		for row := range slices.Chunk(want, cols) {
			largest := slices.Max(row)
			for i := range row {
				row[i] -= largest
			}
		}
	}
	last := len(step.Code) - 1
	step.Code = append(step.Code, kernel.Instr{Op: kernel.Store, X: last, At: y})
	if r.rng.IntN(2) == 0 {
		step.Segment, step.Code = segment, append(step.Code, kernel.Instr{Op: kernel.ReduceColumns, Fn: pointwise.Max, X: last, At: maxima})
		wantMaxima = slices.Repeat([]float64{math.Inf(-1)}, len(wantMaxima))
		for i, value := range want {
			at := i/cols/segment*cols + i%cols
			wantMaxima[at] = max(wantMaxima[at], value)
		}
	}
	require.Equal(r.t, [][]float64{want, wantMaxima}, r.run(&kernel.Wide{Step: step}, y, maxima))
}
