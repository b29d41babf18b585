package cpu

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/seeded"
)

func runAlone(b *backend, run runner, slots kernel.Slots) error {
	w := b.join()
	defer w.leave()
	return run(w, slots)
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
	return func() error { return runAlone(b, step.run, slots) }, c
}

func BenchmarkProduct(bench *testing.B) {
	for _, b := range available() {
		for _, t := range []mem.Type{mem.F32, mem.BF16, mem.F16} {
			for _, n := range []int{512, 1024, 2048} {
				bench.Run(fmt.Sprint(b.Name(), "/", t, "/", n), func(bench *testing.B) {
					x, rng := make([]float32, n*n), seeded.Rand(1)
					for i := range x {
						x[i] = float32(rng.NormFloat64())
					}
					run, _ := plainProduct(b, t, n, n, n, x, x)
					bench.ResetTimer()
					for range bench.N {
						require.NoError(bench, run())
					}
					bench.ReportMetric(float64(2*n*n*n*bench.N)/float64(bench.Elapsed()), "GFLOP/s")
				})
			}
		}
	}
}
