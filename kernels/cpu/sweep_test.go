package cpu

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func (b *bench) requireClose(want, got []float64, t mem.Type, slack float64) {
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= unitRoundoff[t]*math.Abs(want[i])+slack) {
			b.t.Fatalf("element %d: got %v, want %v", i, got[i], want[i])
		}
	}
}

func TestSweepSumsColumns(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend *backend) {
		rapid.Check(t, func(t *rapid.T) {
			b := newBench(t, backend)
			segments, segment, cols := 1+b.rng.IntN(3), b.size(200), b.size(2500)
			// x is laid out under another shape, which often does not split at cols.
			x, y := b.operand(b.floatType(), cols, segments*segment), b.operand(b.floatType(), cols)
			y.Layout = mem.Join(0, mem.Layout{Shape: []int{segments * segment}, Strides: []int{0}}, y.Layout)
			products, sums := b.operand(b.floatType(), segments*segment, cols), b.operand(b.floatType(), segments, cols)
			want, wantSums := b.values(x), make([]float64, segments*cols)
			for i, factor := range b.values(y) {
				want[i] *= factor
				wantSums[i/cols/segment*cols+i%cols] += want[i]
			}
			got := b.run(&kernel.Fused{Rows: segments * segment, Cols: cols, Segment: segment, Code: []kernel.Instr{
				{Op: kernel.Load, At: x}, {Op: kernel.Load, At: y}, {Op: kernel.Map, Fn: pointwise.Mul, Y: 1},
				{Op: kernel.ReduceColumns, Fn: pointwise.Add, X: 2, At: sums}, {Op: kernel.Store, X: 2, At: products},
			}}, products, sums)
			b.requireClose(want, got[0], products.Type, 1e-6)
			b.requireClose(wantSums, got[1], sums.Type, 1e-6*float64(segment))
		})
	})
}

func TestSweepComputesSoftmax(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend *backend) {
		rapid.Check(t, func(t *rapid.T) {
			b := newBench(t, backend)
			rows, cols := b.size(200), b.size(2500)
			x, y, maxima := b.operand(b.floatType(), rows, cols), b.operand(b.floatType(), rows, cols), b.operand(mem.F32, rows)
			want := b.values(x)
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
			got := b.run(&kernel.Fused{Rows: rows, Cols: cols, Code: []kernel.Instr{
				{Op: kernel.Load, At: x}, {Op: kernel.ReduceRows, Fn: pointwise.Max, PerRow: true}, {Op: kernel.Spread, X: 1},
				{Op: kernel.Map, Fn: pointwise.Sub, Y: 2}, {Op: kernel.Map, Fn: pointwise.Exp, X: 3},
				{Op: kernel.ReduceRows, Fn: pointwise.Add, X: 4, PerRow: true}, {Op: kernel.Spread, X: 5},
				{Op: kernel.Map, Fn: pointwise.Div, X: 4, Y: 6}, {Op: kernel.Store, X: 7, At: y},
				{Op: kernel.Store, X: 1, At: maxima, PerRow: true},
			}}, y, maxima)
			b.requireClose(want, got[0], y.Type, 3e-7)
			require.Equal(t, wantMaxima, got[1])
		})
	})
}

func TestEveryTaskRunsOnceFromManyGoroutines(t *testing.T) {
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for tasks := 1; tasks < 300; tasks++ {
				counts := make([]atomic.Int32, tasks)
				available()[0].parallel(taskFunc(func(_ *scratch, i int) { counts[i].Add(1) }), tasks)
				for i := range counts {
					assert.EqualValues(t, 1, counts[i].Load())
				}
			}
		})
	}
	callers.Wait()
}

func TestCallersKeepTheirSubnormals(t *testing.T) {
	tiny := []float32{0x1p-126}
	available()[0].parallel(taskFunc(func(*scratch, int) {}), 8)
	require.NotZero(t, tiny[0]/4)
}

func TestUnknownKernelsAreRefused(t *testing.T) {
	t.Setenv("AMP_KERNELS", "mmx")
	_, err := Backend()
	require.ErrorContains(t, err, `AMP_KERNELS is "mmx"`)
}
