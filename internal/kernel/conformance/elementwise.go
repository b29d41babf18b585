package conformance

import (
	"math"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func checkFunctions(r *rig) {
	n := r.size(300)
	x, y := r.operand(r.floatType(), n), r.operand(r.floatType(), n)
	xs, ys := r.values(x), r.values(y)
	code := []kernel.Instr{{Op: kernel.Load, At: x}, {Op: kernel.Load, At: y}}
	var results []kernel.Operand
	for fn := range pointwise.Count {
		results = append(results, r.operand(mem.F32, n))
		code = append(code, kernel.Instr{Op: kernel.Map, Fn: fn, Y: 1}, kernel.Instr{Op: kernel.Store, X: len(code), At: results[fn]})
	}
	for number, got := range r.run(&kernel.Fused{Rows: 1, Cols: n, Code: code}, results...) {
		fn := pointwise.Fn(number)
		for i := range got {
			want := float64(float32(fn.Eval(xs[i], ys[i])))
			same := got[i] == want || math.IsNaN(got[i]) && math.IsNaN(want)
			if !same && !(math.Abs(got[i]-want) <= 0x1p-21*max(1, math.Abs(want))) {
				r.t.Fatalf("%v of %v and %v: got %v, want %v", fn, xs[i], ys[i], got[i], want)
			}
		}
	}
}

func checkRounding(r *rig) {
	n, t := r.size(2500), mem.Type(1+r.rng.IntN(2))
	x, stored, kept := r.operand(mem.F32, n), r.operand(t, n), r.operand(mem.F32, n)
	want := r.values(x)
	for i := range want {
		want[i] = rounded(t, want[i])
	}
	got := r.run(&kernel.Fused{Rows: 1, Cols: n, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Store, At: stored}, {Op: kernel.Round, At: kernel.Operand{Type: t}}, {Op: kernel.Store, X: 2, At: kept},
	}}, stored, kept)
	require.Equal(r.t, [][]float64{want, want}, got)
}

// checkFP8 stores numbers of all sizes, ties among them, and loads them again in the same step.
func checkFP8(r *rig) {
	n, t := r.size(2500), mem.E4M3+mem.Type(r.rng.IntN(2))
	narrow, widen := half.ToE4M3, half.FromE4M3
	if t == mem.E5M2 {
		narrow, widen = half.ToE5M2, half.FromE5M2
	}
	numbers, wantBytes, want := make([]float64, n), make([]byte, n), make([]float64, n)
	for i := range numbers {
		numbers[i] = math.Ldexp(float64(r.rng.IntN(129)-64), r.rng.IntN(40)-26)
		wantBytes[i] = narrow(float32(numbers[i]))
		want[i] = float64(widen(wantBytes[i]))
	}
	stored, back := r.dense(t, make([]float64, n)...), r.operand(mem.F32, n)
	got := r.run(&kernel.Fused{Rows: 1, Cols: n, Code: []kernel.Instr{
		{Op: kernel.Load, At: r.dense(mem.F32, numbers...)}, {Op: kernel.Store, At: stored}, {Op: kernel.Load, At: stored}, {Op: kernel.Store, X: 2, At: back},
	}}, back)
	require.Equal(r.t, wantBytes, mem.As[byte](r.fetch(stored.Slot)))
	require.Equal(r.t, want, got[0])
}

func checkFlags(r *rig) {
	numbers, want := make([]float64, 2*r.size(2500)), uint32(r.rng.IntN(4))
	if want&kernel.SawInf != 0 {
		numbers[2*r.rng.IntN(len(numbers)/2)] = math.Inf(-1)
	}
	if want&kernel.SawNaN != 0 {
		numbers[2*r.rng.IntN(len(numbers)/2)+1] = math.NaN()
	}
	x, flag := r.dense(r.floatType(), numbers...), r.dense(mem.F32, 0, 0, 0)
	flag.Layout = mem.Join(1, mem.Dense(1))
	r.run(&kernel.Fused{Rows: 2, Cols: len(numbers) / 2, Code: []kernel.Instr{{Op: kernel.Load, At: x}, {Op: kernel.Check, At: flag}}})
	require.Equal(r.t, []uint32{0, want, 0}, mem.As[uint32](r.fetch(flag.Slot)))
}

// checkInPlace overwrites x, and uses its old value before the store or after it.
func checkInPlace(r *rig) {
	n := r.size(40000)
	x, y := r.operand(mem.F32, n), r.operand(mem.F32, n)
	factor := r.dense(mem.F32, 7, -2)
	factor.Layout = mem.Layout{Shape: []int{n}, Strides: []int{0}, Offset: 1}
	code := []kernel.Instr{{Op: kernel.Load, At: x}, {Op: kernel.Load, At: factor}, {Op: kernel.Map, Fn: pointwise.Mul, Y: 1}}
	store, use := kernel.Instr{Op: kernel.Store, X: 2, At: x}, kernel.Instr{Op: kernel.Map, Fn: pointwise.Add, Y: 2}
	if r.rng.IntN(2) == 0 {
		code = append(code, use, store, kernel.Instr{Op: kernel.Store, X: 3, At: y})
	} else {
		code = append(code, store, use, kernel.Instr{Op: kernel.Store, X: 4, At: y})
	}
	old := r.values(x)
	got := r.run(&kernel.Fused{Rows: 1, Cols: n, Code: code}, x, y)
	for i := range old {
		if got[0][i] != -2*old[i] || got[1][i] != -old[i] {
			r.t.Fatalf("element %d was %v, and gave %v and %v", i, old[i], got[0][i], got[1][i])
		}
	}
}

func checkAddTo(r *rig) {
	rows, cols := r.size(100), r.size(300)
	sum, x := r.operand(mem.F64, rows, cols), r.operand(mem.F32, rows, cols)
	want := r.values(sum)
	for i, term := range r.values(x) {
		want[i] += term * 0x1p-40
	}
	got := r.run(&kernel.Fused{Rows: rows, Cols: cols, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Constant, Value: 0x1p-40}, {Op: kernel.Map, Fn: pointwise.Mul, Y: 1}, {Op: kernel.AddTo, X: 2, At: sum},
	}}, sum)
	require.Equal(r.t, want, got[0])
}

func checkUniform(r *rig) {
	rows, cols := r.size(40), r.size(1000)+1000*r.rng.IntN(3) // most are wider than a tile
	key, stream := [2]uint32{r.rng.Uint32(), r.rng.Uint32()}, r.rng.Uint32N(9)
	keyAt, elements, perRow := r.send(mem.Of(mem.F32, key[:])), r.operand(mem.F32, rows, cols), r.operand(mem.F32, rows)
	step := &kernel.Fused{Rows: rows, Cols: cols, Code: []kernel.Instr{{Op: kernel.Uniform, At: keyAt, Stream: stream}, {Op: kernel.Store, At: elements}}}
	results := []kernel.Operand{elements}
	if r.rng.IntN(3) == 0 {
		step.Code = append(step.Code, kernel.Instr{Op: kernel.Uniform, At: keyAt, Stream: stream, PerRow: true}, kernel.Instr{Op: kernel.Store, X: 2, At: perRow, PerRow: true})
		results = append(results, perRow)
	}
	for _, got := range r.run(step, results...) {
		for i, x := range got {
			if want := float64(kernel.Random(key, stream, uint32(i))); x != want {
				r.t.Fatalf("element %d of %d×%d: got %v, want %v", i, rows, cols, x, want)
			}
		}
	}
}

// checkWide needs more range and more digits than fp32 has.
func checkWide(r *rig) {
	n := r.size(300)
	x, y := r.operand(r.floatType(), n), r.operand(mem.F64, n)
	want := r.values(x)
	for i := range want {
		want[i] *= 1.1e100
	}
	got := r.run(&kernel.Wide{Step: &kernel.Fused{Rows: 1, Cols: n, Code: []kernel.Instr{
		{Op: kernel.Load, At: x}, {Op: kernel.Constant, Exact: 1.1e100}, {Op: kernel.Map, Fn: pointwise.Mul, Y: 1}, {Op: kernel.Store, X: 2, At: y},
	}}}, y)
	require.Equal(r.t, want, got[0])
}
