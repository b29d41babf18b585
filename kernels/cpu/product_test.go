package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
)

func eachBackend(t *testing.T, test func(t *testing.T, b *backend)) {
	for _, b := range available() {
		t.Run(b.Name(), func(t *testing.T) { test(t, b) })
	}
}

func rounded(t mem.Type, x float64) float64 {
	switch t {
	case mem.BF16:
		return float64(half.FromBF16(half.ToBF16(float32(x))))
	case mem.F16:
		return float64(half.FromF16(half.ToF16(float32(x))))
	}
	return float64(float32(x))
}

var unitRoundoff = map[mem.Type]float64{mem.F32: 0x1p-24, mem.F64: 0x1p-24, mem.BF16: 0x1p-8, mem.F16: 0x1p-11}

// bench holds the operands of a step under test.
type bench struct {
	t       *rapid.T
	backend *backend
	rng     *rand.Rand
	slots   kernel.Slots
	buffers []mem.Buffer
}

func newBench(t *rapid.T, b *backend) *bench {
	return &bench{t: t, backend: b, rng: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))}
}

func (b *bench) floatType() mem.Type { return mem.Type(b.rng.IntN(4)) }

// operand returns random numbers of the given shape between guard pages. Its axes may be cut in
// two, and lie in any order, with gaps.
func (b *bench) operand(t mem.Type, shape ...int) kernel.Operand {
	var l mem.Layout
	for _, size := range shape {
		if factor := 2 + b.rng.IntN(6); size%factor == 0 && b.rng.IntN(2) == 0 {
			l.Shape, size = append(l.Shape, factor), size/factor
		}
		l.Shape = append(l.Shape, size)
	}
	order := b.rng.Perm(len(l.Shape))
	if b.rng.IntN(2) == 0 {
		slices.Sort(order)
	}
	l.Strides = make([]int, len(order))
	stride := 1 + b.rng.IntN(8)/7
	for _, axis := range slices.Backward(order) {
		l.Strides[axis] = stride
		stride = stride*l.Shape[axis] + b.rng.IntN(2)*b.rng.IntN(4)
	}
	n := l.At(l.Count()-1) + 1
	numbers := make([]float32, n)
	for i := range numbers {
		numbers[i] = float32(b.rng.NormFloat64())
	}
	buffer := mem.Of(t, guard.Slice[byte](b.t, n*t.Size(), b.rng.IntN(4) > 0))
	buffer.Len = n
	b.backend.Copy(buffer.Whole(), mem.Of(mem.F32, numbers).Whole())
	return b.add(buffer, l)
}

func (b *bench) add(buffer mem.Buffer, l mem.Layout) kernel.Operand {
	b.slots, b.buffers = append(b.slots, buffer.Data), append(b.buffers, buffer)
	return kernel.Operand{Slot: len(b.slots) - 1, Type: buffer.Type, Layout: l}
}

func (b *bench) values(o kernel.Operand) []float64 {
	all, out := make([]float64, b.buffers[o.Slot].Len), make([]float64, o.Layout.Count())
	b.backend.Copy(mem.Of(mem.F64, all).Whole(), b.buffers[o.Slot].Whole())
	for i := range out {
		out[i] = all[o.Layout.At(i)]
	}
	return out
}

// run runs the step on one thread and on several, requires the same bits, and returns the results.
func (b *bench) run(step kernel.Step, results ...kernel.Operand) (values [][]float64) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	var before [][]byte
	for _, buffer := range b.buffers {
		before = append(before, slices.Clone(mem.As[byte](buffer)))
	}
	for _, threads := range []int{1, 5} {
		for i, buffer := range b.buffers {
			copy(mem.As[byte](buffer), before[i])
		}
		runtime.GOMAXPROCS(threads)
		require.NoError(b.t, b.backend.prepare(step, nil)(b.slots))
		for i, result := range results {
			if threads == 1 {
				values = append(values, b.values(result))
			} else if !slices.Equal(values[i], b.values(result)) {
				b.t.Fatal("the result depends on the number of threads")
			}
		}
	}
	return values
}

func (b *bench) size(limit int) int {
	return 1 + b.rng.IntN([]int{4, 20, 70, limit}[b.rng.IntN(4)])
}

func TestProduct(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend *backend) {
		rapid.Check(t, func(t *rapid.T) {
			for range 3 {
				checkProduct(newBench(t, backend))
			}
		})
	})
}

func checkProduct(b *bench) {
	p := &kernel.Product{Batch: 1 + b.rng.IntN(2)*b.rng.IntN(4), M: b.size(150), N: b.size(400), Round: mem.Type(b.rng.IntN(3))}
	c := b.operand(b.floatType(), p.Batch, p.M, p.N)
	step := &kernel.Fused{Rows: p.Batch * p.M, Cols: p.N, Product: p, Code: []kernel.Instr{{Op: kernel.Result}}}
	want, bound := make([]float64, c.Layout.Count()), make([]float64, c.Layout.Count())
	if b.rng.IntN(2) == 0 {
		want = b.values(c)
		step.Code = append(step.Code, kernel.Instr{Op: kernel.Load, At: c}, kernel.Instr{Op: kernel.Map, Fn: pointwise.Add, Y: 1})
	}
	step.Code = append(step.Code, kernel.Instr{Op: kernel.Store, X: len(step.Code) - 1, At: c})
	for range 1 + b.rng.IntN(2) {
		k := b.size(1100)
		term := kernel.Term{K: k, A: b.operand(b.floatType(), p.Batch, p.M, k), B: b.operand(b.floatType(), p.Batch, k, p.N)}
		x, y := b.values(term.A), b.values(term.B)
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
		if p.Batch == 1 && b.rng.IntN(3) == 0 {
			size := b.backend.PackedSize(k, p.N, p.Round)
			packed := b.add(mem.Of(mem.Bytes, guard.Slice[byte](b.t, size, true)), mem.Dense(size))
			b.run(&kernel.Pack{K: k, N: p.N, Round: p.Round, Dst: packed, Src: term.B})
			term.B, term.Packed = packed, true
		}
		p.Terms = append(p.Terms, term)
	}
	for i, got := range b.run(step, c)[0] {
		if !(math.Abs(got-want[i]) <= 2*bound[i]+2*unitRoundoff[c.Type]*math.Abs(want[i])+1e-7) {
			b.t.Fatalf("element %d of %+v: got %v, want %v", i, p, got, want[i])
		}
	}
}

// plainProduct multiplies dense matrices of one type.
func plainProduct(b *backend, t mem.Type, m, k, n int, x, y []float32) (run func() error, c mem.Buffer) {
	left, right, c := mem.Alloc(t, m*k), mem.Alloc(t, k*n), mem.Alloc(t, m*n)
	b.Copy(left.Whole(), mem.Of(mem.F32, x).Whole())
	b.Copy(right.Whole(), mem.Of(mem.F32, y).Whole())
	operand := func(slot, n int) kernel.Operand { return kernel.Operand{Slot: slot, Type: t, Layout: mem.Dense(n)} }
	step := b.prepare(&kernel.Fused{
		Rows: m, Cols: n,
		Product: &kernel.Product{Batch: 1, M: m, N: n, Round: t, Terms: []kernel.Term{{K: k, A: operand(0, m*k), B: operand(1, k*n)}}},
		Code:    []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Store, At: operand(2, m*n)}},
	}, nil)
	slots := kernel.Slots{left.Data, right.Data, c.Data}
	return func() error { return step(slots) }, c
}

func TestProductAccumulatesInFP32AndKeepsNaN(t *testing.T) {
	eachBackend(t, func(t *testing.T, b *backend) {
		for _, typ := range []mem.Type{mem.F32, mem.BF16, mem.F16} {
			for _, m := range []int{2, 9} {
				const k = 4096
				x, y := slices.Repeat([]float32{1}, m*k), slices.Repeat([]float32{1}, 2*k)
				x[0], y[1] = 0, float32(math.Inf(1))
				run, c := plainProduct(b, typ, m, k, 2, x, y)
				require.NoError(t, run())
				got := make([]float32, 2*m)
				b.Copy(mem.Of(mem.F32, got).Whole(), c.Whole())
				require.EqualValues(t, k, got[2])
				require.True(t, got[1] != got[1], "0 times Inf must be NaN")
			}
		}
	})
}

func BenchmarkProduct(bench *testing.B) {
	for _, b := range available() {
		for _, t := range []mem.Type{mem.F32, mem.BF16, mem.F16} {
			for _, n := range []int{512, 1024, 2048} {
				bench.Run(fmt.Sprint(b.Name(), "/", t, "/", n), func(bench *testing.B) {
					x := make([]float32, n*n)
					for i := range x {
						x[i] = float32(rand.NormFloat64())
					}
					run, _ := plainProduct(b, t, n, n, n, x, x)
					for bench.Loop() {
						require.NoError(bench, run())
					}
					bench.ReportMetric(float64(2*n*n*n*bench.N)/float64(bench.Elapsed()), "GFLOP/s")
				})
			}
		}
	}
}
