package conformance

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func checkProduct(r *rig) {
	p := &kernel.Product{Batch: 1 + r.rng.IntN(2)*r.rng.IntN(4), M: r.size(150), N: r.size(400), Round: mem.Type(r.rng.IntN(3))}
	c := r.operand(r.floatType(), p.Batch, p.M, p.N)
	step := &kernel.Fused{Rows: p.Batch * p.M, Cols: p.N, Product: p, Code: []kernel.Instr{{Op: kernel.Result}}}
	want, bound := make([]float64, c.Layout.Count()), make([]float64, c.Layout.Count())
	if r.rng.IntN(2) == 0 {
		want = r.values(c)
		step.Code = append(step.Code, kernel.Instr{Op: kernel.Load, At: c}, kernel.Instr{Op: kernel.Map, Fn: pointwise.Add, Y: 1})
	}
	step.Code = append(step.Code, kernel.Instr{Op: kernel.Store, X: len(step.Code) - 1, At: c})
	for range 1 + r.rng.IntN(2) {
		k := r.size(1100)
		term := kernel.Term{K: k, A: r.operand(r.floatType(), p.Batch, p.M, k), B: r.operand(r.floatType(), p.Batch, k, p.N)}
		x, y := r.values(term.A), r.values(term.B)
		for _, values := range [][]float64{x, y} {
			for i, v := range values {
				values[i] = rounded(p.Round, v)
			}
		}
		for i := range want {
			row, col := i/p.N, i%p.N
			for j := range k {
				term := x[row*k+j] * y[(row/p.M*k+j)*p.N+col]
				want[i] += term
				bound[i] += math.Abs(term) * 0x1p-24 * (2 + math.Sqrt(float64(k)))
			}
		}
		if p.Batch == 1 && r.rng.IntN(3) == 0 {
			term.Frozen = r.rng.IntN(2) == 0
			packed := r.send(mem.Alloc(mem.Bytes, r.Device.PackedSize(k, p.N, p.Round, term.Frozen)))
			r.run(&kernel.Pack{K: k, N: p.N, Round: p.Round, Dst: packed, Src: term.B, Frozen: term.Frozen})
			term.B, term.Packed = packed, true
		}
		p.Terms = append(p.Terms, term)
	}
	for i, got := range r.run(step, c)[0] {
		if !(math.Abs(got-want[i]) <= 2*bound[i]+2*unitRoundoff[c.Type]*math.Abs(want[i])+1e-7) {
			r.t.Fatalf("element %d of %+v: got %v, want %v", i, p, got, want[i])
		}
	}
}

// A sum in half precision would stop at 256 or 2048. Overflow is only seen if 0 times Inf is NaN.
func checkSumsOfOnes(r *rig) {
	const k = 4096
	t, m := mem.Type(r.rng.IntN(3)), 2+r.rng.IntN(9)
	x, y := slices.Repeat([]float64{1}, m*k), slices.Repeat([]float64{1}, 2*k)
	x[0], y[1] = 0, math.Inf(1)
	p := &kernel.Product{Batch: 1, M: m, N: 2, Round: t, Terms: []kernel.Term{{K: k, A: r.dense(t, x...), B: r.dense(t, y...)}}}
	c := r.operand(t, m, 2)
	got := r.run(&kernel.Fused{Rows: m, Cols: 2, Product: p, Code: []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Store, At: c}}}, c)[0]
	require.EqualValues(r.t, k, got[2])
	require.True(r.t, math.IsNaN(got[1]))
}
