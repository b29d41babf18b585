package wide

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// tiny is lost beside 1 in fp32, and bigInt in float64.
const tiny, bigInt = 0x1p-40, 1<<53 + 1

// operand gives the elements a new slot.
func operand[T any](slots *kernel.Slots, t mem.Type, elements []T) kernel.Operand {
	*slots = append(*slots, mem.Of(t, elements).Data)
	return kernel.Operand{Slot: len(*slots) - 1, Type: t, Layout: mem.Dense(len(elements))}
}

func runAlone(step *kernel.Wide, slots kernel.Slots) error {
	alone := func(task Task) func(int) {
		return func(parts int) {
			for i := range parts {
				task(new(Scratch), i)
			}
		}
	}
	return Prepare(step, &simd.Available()[0].Double, alone)(slots)
}

func run(t *testing.T, slots kernel.Slots, step kernel.Step) {
	t.Helper()
	require.NoError(t, runAlone(&kernel.Wide{Step: step}, slots))
}

func row(cols int, code ...kernel.Instr) *kernel.Fused {
	return &kernel.Fused{Rows: 1, Cols: cols, Code: code}
}

func TestArithmeticHasTheRangeAndTheDigitsOfFloat64(t *testing.T) {
	var s kernel.Slots
	got, total := make([]float64, 3), []float64{1, 1, 1}
	step := row(3,
		kernel.Instr{Op: kernel.Load, At: operand(&s, mem.F64, []float64{1, 2, -0x1p200})},
		kernel.Instr{Op: kernel.Constant, Value: 1, Exact: 1 + tiny},
		kernel.Instr{Op: kernel.Map, Fn: pw.Sub, X: 0, Y: 1},
		kernel.Instr{Op: kernel.Map, Fn: pw.Neg, X: 2},
		kernel.Instr{Op: kernel.Store, X: 3, At: operand(&s, mem.F64, got)},
		kernel.Instr{Op: kernel.AddTo, X: 3, At: operand(&s, mem.F64, total)})
	run(t, s, step)
	require.Equal(t, []float64{tiny, tiny - 1, 0x1p200}, got)
	require.Equal(t, []float64{1 + tiny, tiny, 0x1p200}, total)
}

func TestOperandsFollowTheirLayouts(t *testing.T) {
	var s kernel.Slots
	got := []float64{-1, -1, -1, -1, -1, -1, -1}
	from, to := operand(&s, mem.F32, []float32{1, 2, 3, 4}), operand(&s, mem.F64, got)
	from.Layout = mem.Dense(2, 2).Reversed()
	to.Layout = mem.Layout{Shape: []int{2, 2}, Strides: []int{3, 1}, Offset: 1}
	run(t, s, row(4, kernel.Instr{Op: kernel.Load, At: from}, kernel.Instr{Op: kernel.Store, At: to}))
	require.Equal(t, []float64{-1, 1, 3, -1, 2, 4, -1}, got)
}

// Each number is just above a tie. By way of fp32 it would become the tie, and then go down.
func TestNumbersAreRoundedOnce(t *testing.T) {
	for format, step := range map[mem.Type]float64{mem.F32: 0x1p-23, mem.BF16: 0x1p-7, mem.F16: 0x1p-10, mem.E4M3: 0x1p-3, mem.E5M2: 0x1p-2} {
		var s kernel.Slots
		tie := 1 + step/2
		rounded, loaded := make([]float64, 3), make([]float64, 3)
		narrow := operand(&s, mem.F32, make([]float32, 3))
		narrow.Type = format
		code := row(3,
			kernel.Instr{Op: kernel.Load, At: operand(&s, mem.F64, []float64{tie + tiny, tie, -tie - tiny})},
			kernel.Instr{Op: kernel.Round, At: kernel.Operand{Type: format}},
			kernel.Instr{Op: kernel.Store, X: 1, At: operand(&s, mem.F64, rounded)},
			kernel.Instr{Op: kernel.Store, X: 0, At: narrow},
			kernel.Instr{Op: kernel.Load, At: narrow},
			kernel.Instr{Op: kernel.Store, X: 4, At: operand(&s, mem.F64, loaded)})
		run(t, s, code)
		want := []float64{1 + step, 1, -1 - step}
		require.Equal(t, want, rounded, format)
		require.Equal(t, want, loaded, format)
	}
}

func TestIntegersAndBooleansConvert(t *testing.T) {
	var s kernel.Slots
	integers, truths, sums := make([]int, 3), make([]bool, 3), make([]float64, 3)
	asInt, asBool := operand(&s, mem.Int, integers), operand(&s, mem.Bool, truths)
	step := row(3,
		kernel.Instr{Op: kernel.Load, At: operand(&s, mem.F64, []float64{-2.75, 0, 0.5})},
		kernel.Instr{Op: kernel.Store, At: asInt},
		kernel.Instr{Op: kernel.Store, At: asBool},
		kernel.Instr{Op: kernel.Load, At: asInt},
		kernel.Instr{Op: kernel.Load, At: asBool},
		kernel.Instr{Op: kernel.Map, Fn: pw.Add, X: 3, Y: 4},
		kernel.Instr{Op: kernel.Store, X: 5, At: operand(&s, mem.F64, sums)})
	run(t, s, step)
	require.Equal(t, []int{-2, 0, 0}, integers)
	require.Equal(t, []bool{true, false, true}, truths)
	require.Equal(t, []float64{-1, 0, 1}, sums)
}

func TestReductions(t *testing.T) {
	var s kernel.Slots
	maxima, spread, columns := make([]float64, 4), make([]float64, 12), make([]float64, 6)
	grid := operand(&s, mem.F64, []float64{
		1, 2, 3,
		tiny, 20, 10,
		-5, -4, -6,
		9, 8, 7,
	})
	step := &kernel.Fused{Rows: 4, Cols: 3, Segment: 2, Code: []kernel.Instr{
		{Op: kernel.Load, At: grid},
		{Op: kernel.ReduceRows, Fn: pw.Max, PerRow: true},
		{Op: kernel.Map, Fn: pw.Neg, X: 1, PerRow: true},
		{Op: kernel.Spread, X: 2},
		{Op: kernel.Store, X: 1, PerRow: true, At: operand(&s, mem.F64, maxima)},
		{Op: kernel.Store, X: 3, At: operand(&s, mem.F64, spread)},
		{Op: kernel.ReduceColumns, Fn: pw.Add, At: operand(&s, mem.F64, columns)},
	}}
	run(t, s, step)
	require.Equal(t, []float64{3, 20, -4, 9}, maxima)
	require.Equal(t, []float64{-3, -3, -3, -20, -20, -20, 4, 4, 4, -9, -9, -9}, spread)
	require.Equal(t, []float64{1 + tiny, 22, 13, 4, 4, 1}, columns)
}

func TestAProductSumsItsTermsForEachOfABatch(t *testing.T) {
	var s kernel.Slots
	got := make([]float64, 6)
	product := &kernel.Product{Batch: 2, M: 1, N: 3, Terms: []kernel.Term{
		{K: 2, A: operand(&s, mem.F64, []float64{1, 10, 2, 20}), B: operand(&s, mem.F32, []float32{1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 2, 1})},
		{K: 1, A: operand(&s, mem.F64, []float64{tiny, -1}), B: operand(&s, mem.F32, []float32{1, 0, 0, 0, 0, 4})},
	}}
	code := []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Store, At: operand(&s, mem.F64, got)}}
	run(t, s, &kernel.Fused{Rows: 2, Cols: 3, Product: product, Code: code})
	require.Equal(t, []float64{41 + tiny, 52, 63, 60, 42, 20}, got)
}

func TestRandomNumbersAreThoseOfEveryDevice(t *testing.T) {
	var s kernel.Slots
	key, got := [2]uint32{5, 6}, make([]float32, 4)
	code := []kernel.Instr{
		{Op: kernel.Uniform, Stream: 7, At: operand(&s, mem.F32, key[:])},
		{Op: kernel.Store, At: operand(&s, mem.F32, got)},
	}
	run(t, s, &kernel.Fused{Rows: 2, Cols: 2, Code: code})
	for i, x := range got {
		require.Equal(t, kernel.Random(key, 7, uint32(i)), x)
	}
}

func TestChecksAddToTheFlags(t *testing.T) {
	for _, c := range []struct {
		x            float64
		before, want uint32
	}{
		{math.MaxFloat64, 0, 0},
		{math.Inf(-1), 0, kernel.SawInf},
		{math.NaN(), 0, kernel.SawNaN},
		{math.Inf(1), kernel.SawNaN, kernel.SawInf | kernel.SawNaN},
	} {
		var s kernel.Slots
		flags := []uint32{c.before}
		step := row(3,
			kernel.Instr{Op: kernel.Load, At: operand(&s, mem.F64, []float64{0, c.x, 1})},
			kernel.Instr{Op: kernel.Check, At: operand(&s, mem.F32, flags)})
		run(t, s, step)
		require.Equal(t, c.want, flags[0], c.x)
	}
}

// lookup picks from two tables of three rows of two elements.
func lookup[T any](s *kernel.Slots, t mem.Type, table, picked []T, indices ...int) *kernel.Gather {
	return &kernel.Gather{Outer: 2, Size: 3, Inner: 2, Table: operand(s, t, table), Picked: operand(s, t, picked), Indices: operand(s, mem.Int, indices)}
}

func TestGather(t *testing.T) {
	var s kernel.Slots
	picked := make([]float64, 8)
	step := lookup(&s, mem.F64, []float64{1 + tiny, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, picked, 2, 0)
	run(t, s, step)
	require.Equal(t, []float64{5, 6, 1 + tiny, 2, 11, 12, 7, 8}, picked)

	integers := make([]int, 8)
	step = lookup(&s, mem.Int, []int{bigInt, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, integers, 2, 0)
	require.NoError(t, runAlone(&kernel.Wide{Step: step, Integer: true}, s))
	require.Equal(t, []int{5, 6, bigInt, 2, 11, 12, 7, 8}, integers)
}

func TestAScatterSumsEqualIndices(t *testing.T) {
	var s kernel.Slots
	table := []float64{9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9}
	step := lookup(&s, mem.F64, table, []float64{1, 2, tiny, 4, 5, 6, 7, 8}, 1, 1)
	step.Reversed = true
	run(t, s, step)
	require.Equal(t, []float64{0, 0, 1 + tiny, 6, 0, 0, 0, 0, 12, 14, 0, 0}, table)

	step.Accumulate = true
	run(t, s, step)
	require.Equal(t, []float64{0, 0, 2 + 2*tiny, 12, 0, 0, 0, 0, 24, 28, 0, 0}, table)
}

func TestAnIndexOutsideTheTableIsAnError(t *testing.T) {
	for _, integer := range []bool{false, true} {
		for _, index := range []int{-1, 3} {
			var s kernel.Slots
			step := lookup(&s, mem.Int, make([]int, 12), make([]int, 8), 0, index)
			require.ErrorContains(t, runAlone(&kernel.Wide{Step: step, Integer: integer}, s), "at position 1, is outside an axis of size 3")
		}
	}
}

func mapIntegers[T any](fn pw.Fn, x, y []int, t mem.Type) ([]T, error) {
	var s kernel.Slots
	got := make([]T, len(x))
	step := row(len(x),
		kernel.Instr{Op: kernel.Load, At: operand(&s, mem.Int, x)},
		kernel.Instr{Op: kernel.Load, At: operand(&s, mem.Int, y)},
		kernel.Instr{Op: kernel.Map, Fn: fn, X: 0, Y: 1},
		kernel.Instr{Op: kernel.Store, X: 2, At: operand(&s, t, got)})
	return got, runAlone(&kernel.Wide{Step: step, Integer: true}, s)
}

func TestArithmeticOnIntegersIsExact(t *testing.T) {
	for fn, want := range map[pw.Fn][]int{
		pw.Add: {bigInt + 2, -5}, pw.Sub: {bigInt - 2, -9}, pw.Mul: {2 * bigInt, -14}, pw.Div: {1 << 52, -3},
	} {
		got, err := mapIntegers[int](fn, []int{bigInt, -7}, []int{2, 2}, mem.Int)
		require.NoError(t, err)
		require.Equal(t, want, got, fn)
	}
	_, err := mapIntegers[int](pw.Div, []int{1, 1}, []int{1, 0}, mem.Int)
	require.EqualError(t, err, "an integer is divided by zero")
}

func TestComparisonsOfIntegersAreExact(t *testing.T) {
	for fn, want := range map[pw.Fn][]bool{
		pw.Lt: {true, false, false}, pw.Le: {true, true, false}, pw.Eq: {false, true, false},
		pw.Ge: {false, true, true}, pw.Gt: {false, false, true}, pw.Ne: {true, false, true},
	} {
		got, err := mapIntegers[bool](fn, []int{bigInt - 1, bigInt, bigInt}, []int{bigInt, bigInt, bigInt - 1}, mem.Bool)
		require.NoError(t, err)
		require.Equal(t, want, got, fn)
	}
}
