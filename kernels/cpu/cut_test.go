package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// randomProduct stores its result in slot 0, and may write its columns' sums after that. It may first take off its rows' maxima.
func randomProduct(b *backend, rng *rand.Rand) (*kernel.Fused, kernel.Slots) {
	side := func() int { return 1 + rng.IntN([]int{20, 300}[min(1, rng.IntN(4))]) }
	p := &kernel.Product{Batch: 1 + rng.IntN(2), M: side(), N: side(), Round: []mem.Type{mem.F32, mem.BF16, mem.BF16, mem.F16}[rng.IntN(4)]}
	slots := kernel.Slots{nil}
	operand := func(rows, cols int) kernel.Operand {
		numbers, l := make([]float32, p.Batch*rows*cols), mem.Dense(p.Batch, rows, cols)
		for i := range numbers {
			numbers[i] = rng.Float32() - 0.5
		}
		if rng.IntN(2) == 0 {
			l = mem.Dense(p.Batch, cols, rows).Permute([]int{0, 2, 1})
		}
		stored := mem.Alloc([]mem.Type{mem.F32, p.Round}[rng.IntN(2)], len(numbers))
		b.Copy(stored.Whole(), mem.Of(mem.F32, numbers).Whole())
		slots = append(slots, stored.Data)
		return kernel.Operand{Slot: len(slots) - 1, Type: stored.Type, Layout: l}
	}
	for range 1 + rng.IntN(2) {
		k := 1 + rng.IntN(700)
		p.Terms = append(p.Terms, kernel.Term{K: k, A: operand(p.M, k), B: operand(k, p.N)})
	}
	f := &kernel.Fused{Rows: p.Batch * p.M, Cols: p.N, Segment: p.Batch * p.M, Product: p, Code: []kernel.Instr{{Op: kernel.Result}}}
	if rng.IntN(2) == 0 {
		f.Code = append(f.Code, kernel.Instr{Op: kernel.ReduceRows, Fn: pointwise.Max, PerRow: true}, kernel.Instr{Op: kernel.Spread, X: 1}, kernel.Instr{Op: kernel.Map, Fn: pointwise.Sub, Y: 2})
	}
	last := len(f.Code) - 1
	f.Code = append(f.Code, kernel.Instr{Op: kernel.Store, X: last, At: denseIn(0, 0, f.Rows*f.Cols)})
	if rng.IntN(2) == 0 {
		f.Code = append(f.Code, kernel.Instr{Op: kernel.ReduceColumns, Fn: pointwise.Add, X: last, At: denseIn(0, f.Rows*f.Cols, f.Cols)})
	}
	return f, slots
}

func TestEveryCutOfAProductHasTheSameBits(t *testing.T) {
	seeded.FewerChecks(t, 25)
	for _, b := range available() {
		t.Run(b.Name(), func(t *testing.T) {
			var sharedA, sharedB bool
			rapid.Check(t, func(t *rapid.T) {
				f, slots := randomProduct(b, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)))
				p := newProduct(b, f)
				var want []float32
				for _, threads := range []int{1, 2, 7, 16, 64} {
					got := make([]float32, (f.Rows+1)*f.Cols)
					slots[0] = mem.Of(mem.F32, got).Data
					stop := cores.Pretend(threads)
					err := runAlone(b, p.run, slots)
					stop()
					require.NoError(t, err)
					if threads == 1 {
						want = got
					}
					require.True(t, slices.Equal(bitsOf(want), bitsOf(got)), "%+v of %+v", p.cut, f.Product)
					sharedA, sharedB = sharedA || p.sharesA, sharedB || p.sharesB
				}
			})
			require.True(t, sharedA && sharedB, "no sample shares its packing")
		})
	}
}

// A task's time follows from its shape, so counting the tasks needs no clock.
func TestLargeStepsHaveATaskForEachOfManyThreads(t *testing.T) {
	const threads, side = 64, 1024
	whole := func(slot int) kernel.Operand { return denseIn(slot, 0, side*side) }
	columnSums := kernel.Instr{Op: kernel.ReduceColumns, Fn: pointwise.Add, At: denseIn(2, 0, side)}
	rowMaxima := []kernel.Instr{{Op: kernel.ReduceRows, Fn: pointwise.Max, PerRow: true}, {Op: kernel.Store, X: 1, PerRow: true, At: denseIn(2, side, side)}}
	indices := kernel.Operand{Slot: 3, Type: mem.Int, Layout: mem.Dense(8 * side)}
	for name, step := range map[string]kernel.Step{
		"column sums": &kernel.Fused{Rows: side, Cols: side, Segment: side, Code: []kernel.Instr{{Op: kernel.Load, At: whole(0)}, columnSums}},
		"a product with sums of both kinds": &kernel.Fused{
			Rows: side, Cols: side, Segment: side, Code: slices.Concat([]kernel.Instr{{Op: kernel.Result}}, rowMaxima, []kernel.Instr{columnSums}),
			Product: &kernel.Product{Batch: 1, M: side, N: side, Terms: []kernel.Term{{K: 64, A: denseIn(0, 0, 64*side), B: denseIn(1, 0, 64*side)}}},
		},
		"a lookup's gradient": &kernel.Gather{Outer: 1, Size: 8 * side, Inner: 128, Reversed: true, Accumulate: true, Table: whole(0), Indices: indices, Picked: whole(1)},
	} {
		b := available()[0]
		loaded, err := b.Load([]kernel.Step{step}, 4, nil)
		require.NoError(t, err)
		slots := kernel.Slots{mem.Alloc(mem.F32, side*side).Data, mem.Alloc(mem.F32, side*side).Data, mem.Alloc(mem.F32, 2*side).Data, mem.Alloc(mem.Int, 8*side).Data}
		trace, err := b.Record(threads, func() error { return loaded.Run(slots) })
		require.NoError(t, err)
		most := 0
		for _, tasks := range trace.Runs[0][0].Jobs {
			most = max(most, len(tasks))
		}
		require.GreaterOrEqual(t, most, threads, name)
	}
}
