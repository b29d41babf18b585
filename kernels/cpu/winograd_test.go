package cpu

import (
	"math"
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
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/winograd"
)

// windowProduct is a convolution, or the gradient of its filter. It adds to its result, and sums the columns.
type windowProduct struct {
	step    *kernel.Fused
	buffers []mem.Buffer
	// left and right are the operands as they are multiplied.
	left, right []float32
	// isMask says that they hold only 1, -1 and 0.
	isMask bool
	// isExactAtZero says that a result is zero only where all its terms are.
	isExactAtZero bool
}

const resultSlot, sumsSlot = 2, 3

func newWindowProduct(t *rapid.T, b *backend, rng *rand.Rand) *windowProduct {
	w, round := &windowProduct{isMask: rng.IntN(4) == 0}, mem.Type(rng.IntN(3))
	// So many elements in a row are zeros.
	operand := func(typ mem.Type, l mem.Layout, window int) (kernel.Operand, []float32) {
		numbers := make([]float32, l.End())
		for i := range numbers {
			if numbers[i] = float32(rng.NormFloat64()); w.isMask {
				numbers[i] = float32(1 - 2*rng.IntN(2))
			}
		}
		for at, first := 0, rng.IntN(l.Count()/max(1, window))*window; at < window; at++ {
			numbers[l.At(first+at)] = float32(math.Copysign(0, rng.NormFloat64()))
		}
		if rng.IntN(6) == 0 {
			numbers[l.At(rng.IntN(l.Count()))] = float32([]float64{math.Inf(1), math.NaN()}[rng.IntN(2)])
		}
		buffer := mem.Buffer{Data: mem.Of(typ, guard.Slice[byte](t, len(numbers)*typ.Size(), rng.IntN(4) > 0)).Data, Len: len(numbers), Type: typ}
		b.Copy(buffer.Whole(), mem.Of(mem.F32, numbers).Whole())
		w.buffers = append(w.buffers, buffer)
		rounded, values := mem.Alloc(round, l.Count()), make([]float32, l.Count())
		b.Copy(rounded.Whole(), mem.View{Buffer: buffer, Layout: l})
		b.Copy(mem.Of(mem.F32, values).Whole(), rounded.Whole())
		return kernel.Operand{Slot: len(w.buffers) - 1, Type: typ, Layout: l}, values
	}
	size := func() int { return 1 + rng.IntN([]int{20, 90}[rng.IntN(2)]) }
	batch, images, height, width, channels, outputs := 1+rng.IntN(2), 1+rng.IntN(3), 2+rng.IntN(9), 2+rng.IntN(12), 1+size(), size()
	if rng.IntN(5) == 0 { // a row of more tiles than a block has
		images, height, width = 1, 2+rng.IntN(4), 130+rng.IntN(9)
	}
	padded := mem.Dense(batch, images, height+2, width+2, channels)
	windows := mem.Join(0, padded.Axes(0, 2), mem.Layout{Shape: []int{height, width, 3, 3}, Strides: slices.Repeat(padded.Strides[2:4], 2)}, padded.Axes(4, 5))
	pixels, term := images*height*width, kernel.Term{K: 9 * channels}
	p := &kernel.Product{Batch: batch, M: pixels, N: outputs, Round: round}
	if rng.IntN(2) == 0 {
		term.A, w.left = operand(mem.Type(rng.IntN(3)), windows, term.K)
		term.B, w.right = operand(mem.Type(rng.IntN(3)), mem.Dense(batch, channels, 9, outputs).Permute([]int{0, 2, 1, 3}), 0)
		w.isExactAtZero = true
	} else {
		p.M, p.N, term.K = outputs, term.K, pixels
		gradient := mem.Dense(batch, images, height+rng.IntN(2), width+rng.IntN(2), outputs)
		gradient.Shape[2], gradient.Shape[3] = height, width
		term.A, w.left = operand(mem.Type(rng.IntN(3)), gradient.Permute([]int{0, 4, 1, 2, 3}), 0)
		term.B, w.right = operand(mem.Type(rng.IntN(3)), windows, 0)
	}
	p.Terms = []kernel.Term{term}
	result := kernel.Operand{Slot: resultSlot, Layout: mem.Dense(batch * p.M * p.N)}
	w.step = &kernel.Fused{Rows: batch * p.M, Cols: p.N, Segment: batch * p.M, Product: p, Code: []kernel.Instr{
		{Op: kernel.Result}, {Op: kernel.Load, At: result}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1}, {Op: kernel.Store, X: 2, At: result},
		{Op: kernel.ReduceColumns, Fn: pointwise.Add, At: kernel.Operand{Slot: sumsSlot, Layout: mem.Dense(p.N)}},
	}}
	return w
}

// run returns the result, which starts as ones, and then the sums of the product's columns.
func (w *windowProduct) run(t *rapid.T, b *backend, s *winograd.Scheme) []float32 {
	c, ok := convolutionOf(w.step.Product)
	require.True(t, ok)
	count := w.step.Rows * w.step.Cols
	all := slices.Repeat([]float32{1}, count+w.step.Cols)
	run := transform(newProduct(b, w.step), c, s)
	// A run with another B must leave nothing behind.
	other := mem.Alloc(w.buffers[1].Type, w.buffers[1].Len)
	b.Copy(other.Whole(), mem.Of(mem.F32, slices.Repeat([]float32{3}, other.Len)).Whole())
	for _, right := range []mem.Buffer{other, w.buffers[1]} {
		copy(all, slices.Repeat([]float32{1}, count))
		require.NoError(t, runAlone(b, run, kernel.Slots{w.buffers[0].Data, right.Data, mem.Of(mem.F32, all).Data, mem.Of(mem.F32, all[count:]).Data}))
	}
	return all
}

func (w *windowProduct) exact() []float64 {
	p := w.step.Product
	depth, count := p.Terms[0].K, w.step.Rows*p.N
	all := append(slices.Repeat([]float64{1}, count), make([]float64, p.N)...)
	for row := range w.step.Rows {
		for k, x := range w.left[row*depth:][:depth] {
			for col, y := range w.right[(row/p.M*depth+k)*p.N:][:p.N] {
				all[row*p.N+col] += float64(x) * float64(y)
				all[count+col] += float64(x) * float64(y)
			}
		}
	}
	return all
}

func TestWinogradGivesThePlainProduct(t *testing.T) {
	seeded.FewerChecks(t, 40)
	for _, b := range available()[:len(available())-1] {
		t.Run(b.Name(), func(t *testing.T) {
			interpreting := *b.set
			interpreting.Assembler = nil
			rapid.Check(t, func(t *rapid.T) {
				w := newWindowProduct(t, b, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)))
				want := w.exact()
				defer cores.Pretend(rapid.SampledFrom([]int{2, 7, 16, 64}).Draw(t, "threads"))()
				// The limits are shares of a result's usual size. Half precision's rounding is 5e-4 at least.
				for scheme, limit := range map[*winograd.Scheme]float64{winograd.Small: 3e-6, winograd.Large: 5e-5} {
					if w.isMask {
						limit = 0
					}
					got, interpreted := w.run(t, b, scheme), w.run(t, &backend{&interpreting, 1}, scheme)
					for i, x := range got {
						terms := w.step.Product.Terms[0].K
						if i >= w.step.Rows*w.step.Cols {
							terms *= 16 * w.step.Rows // whose errors are not independent
						}
						if w.isExactAtZero && want[i] == 1 {
							terms = 0
						}
						isSame := float64(x) == want[i] || x != x && math.IsNaN(want[i])
						if !isSame && !(math.Abs(float64(x)-want[i]) <= limit*math.Sqrt(float64(terms))) || x != interpreted[i] && (x == x || interpreted[i] == interpreted[i]) {
							t.Fatalf("tiles of %d, element %d of %+v: got %v, interpreted %v, want %v", scheme.Side, i, w.step.Product, x, interpreted[i], want[i])
						}
					}
				}
			})
		})
	}
}

// With more than manyTasks blocks, a band of sums is as tall as a block, and no task may have only part of one.
func TestTheSumsOfALargeConvolutionHaveTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	const images, side, channels, outputs = 33, 16, 8, 16
	const pixels = images * side * side
	padded, rng := mem.Dense(images, side+2, side+2, channels), rand.New(rand.NewPCG(1, 0))
	windows := mem.Join(0, padded.Axes(0, 1), mem.Layout{Shape: []int{side, side, 3, 3}, Strides: slices.Repeat(padded.Strides[1:3], 2)}, padded.Axes(3, 4))
	filter := kernel.Operand{Slot: 1, Layout: mem.Dense(channels, 9, outputs).Permute([]int{1, 0, 2})}
	step := &kernel.Fused{
		Rows: pixels, Cols: outputs, Segment: pixels,
		Product: &kernel.Product{Batch: 1, M: pixels, N: outputs, Terms: []kernel.Term{{K: 9 * channels, A: kernel.Operand{Layout: windows}, B: filter}}},
		Code:    []kernel.Instr{{Op: kernel.Result}, {Op: kernel.ReduceColumns, Fn: pointwise.Add, At: denseIn(2, 0, outputs)}},
	}
	left, right := randomFloats(rng, padded.Count()), randomFloats(rng, filter.Layout.Count())
	c, ok := convolutionOf(step.Product)
	require.True(t, ok)
	for _, b := range available()[:len(available())-1] {
		run := transform(newProduct(b, step), c, winograd.Small)
		var want []float32
		for _, threads := range []int{1, 2, 7, 16, 64} {
			got := make([]float32, outputs)
			stop := cores.Pretend(threads)
			err := runAlone(b, run, kernel.Slots{left.Data, right.Data, mem.Of(mem.F32, got).Data})
			stop()
			require.NoError(t, err)
			if threads == 1 {
				want = got
			}
			require.Equal(t, bitsOf(want), bitsOf(got), "%s on %d threads", b.Name(), threads)
		}
	}
}

func TestOnlyRoundedOperandsGetTheLargeTiles(t *testing.T) {
	c := convolution{side: kernel.Left, windows: images{starts: mem.Dense(32), channels: 64}, height: 32, width: 32, outputs: 64}
	for _, b := range available()[:len(available())-1] {
		require.Same(t, winograd.Small, c.scheme(b.set, mem.F32), b.Name())
		require.Same(t, winograd.Large, c.scheme(b.set, mem.F16), b.Name())
		// Matrix instructions are faster still.
		require.Equal(t, b.set.Gemm[mem.BF16].Tall != nil, c.scheme(b.set, mem.BF16) == nil, b.Name())
		tiny := convolution{side: kernel.Left, windows: images{starts: mem.Dense(1), channels: 512}, height: 2, width: 2, outputs: 512}
		require.Nil(t, tiny.scheme(b.set, mem.BF16), b.Name())
	}
}
