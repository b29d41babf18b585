//go:build linux

package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// runStep sends a buffer for each slot to the GPU, and brings all back after the step.
func runStep(t *testing.T, step kernel.Step, buffers ...mem.Buffer) {
	gpu, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	copies, slots := make([]mem.Buffer, len(buffers)), make(kernel.Slots, len(buffers))
	for i, b := range buffers {
		copies[i], err = gpu.Alloc(b.Type, b.Len)
		require.NoError(t, err)
		gpu.Upload(copies[i], b)
		slots[i] = copies[i].Data
	}
	sequence, err := gpu.Load([]kernel.Step{step}, len(slots), nil)
	require.NoError(t, err)
	require.NoError(t, sequence.Run(slots))
	for i, b := range buffers {
		gpu.Download(b, copies[i])
		gpu.Free(copies[i])
	}
	sequence.Close()
	require.NoError(t, errors.Join(gpu.Wait(), gpu.Close()))
}

// wholeNumbers returns small ones, which every order of a sum gives alike.
func wholeNumbers(n int, seed uint64) []float32 {
	rng, numbers := seeded.Rand(seed), make([]float32, n)
	for i := range numbers {
		numbers[i] = float32(rng.IntN(19) - 9)
	}
	return numbers
}

// Each term multiplies the windows of one signal by another, as where convolutions share a filter.
func TestTermsInBandsAddUp(t *testing.T) {
	needGPU(t)
	t.Setenv("AMP_DEBUG", "tiles")
	const length, cols = 256, 3
	for name, c := range map[string]struct{ rows, depth int }{"cut along the rows": {200, 8}, "cut along the sum": {8, 200}} {
		signals, factors := wholeNumbers(2*length, 1), wholeNumbers(2*c.depth*cols, 2)
		want, got := make([]float32, c.rows*cols), make([]float32, c.rows*cols)
		product := &kernel.Product{Batch: 1, M: c.rows, N: cols, Round: mem.F32}
		for term := range 2 {
			windows := mem.Layout{Shape: []int{c.rows, c.depth}, Strides: []int{1, 1}, Offset: term * length}
			matrix := mem.Layout{Shape: []int{c.depth, cols}, Strides: []int{cols, 1}, Offset: term * c.depth * cols}
			product.Terms = append(product.Terms, kernel.Term{K: c.depth, A: kernel.Operand{Layout: windows}, B: kernel.Operand{Slot: 1, Layout: matrix}})
			for i := range want {
				for k := range c.depth {
					want[i] += signals[windows.Offset+i/cols+k] * factors[matrix.Offset+k*cols+i%cols]
				}
			}
		}
		code := []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Store, At: kernel.Operand{Slot: 2, Layout: mem.Dense(c.rows, cols)}}}
		runStep(t, &kernel.Fused{Rows: c.rows, Cols: cols, Product: product, Code: code}, mem.Of(mem.F32, signals), mem.Of(mem.F32, factors), mem.Of(mem.F32, got))
		require.Equal(t, want, got, name)
	}
}

// cuBLAS can add to the result only what that already holds.
func TestAProductIsAddedToAnotherMatrixThanItsResult(t *testing.T) {
	needGPU(t)
	matrix := func(slot int) kernel.Operand { return kernel.Operand{Slot: slot, Layout: mem.Dense(2, 2)} }
	step := &kernel.Fused{
		Rows: 2, Cols: 2, Product: &kernel.Product{Batch: 1, M: 2, N: 2, Round: mem.F32, Terms: []kernel.Term{{K: 2, A: matrix(0), B: matrix(0)}}},
		Code: []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Load, At: matrix(1)}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1}, {Op: kernel.Store, X: 2, At: matrix(2)}},
	}
	got := []float32{-1, -1, -1, -1}
	runStep(t, step, mem.Of(mem.F32, []float32{1, 2, 3, 4}), mem.Of(mem.F32, []float32{100, 200, 300, 400}), mem.Of(mem.F32, got))
	require.Equal(t, []float32{107, 210, 315, 422}, got)
}

// A tile has room for two of the three members. The buffers have a fourth, which must stay as it is.
func TestTheLastTileTakesWhatIsLeftOfTheBatch(t *testing.T) {
	needGPU(t)
	t.Setenv("AMP_DEBUG", "tiles")
	const batch, size = 3, 40
	x, y := wholeNumbers((batch+1)*size, 1), wholeNumbers((batch+1)*size, 2)
	want, got := make([]float32, len(x)), make([]float32, len(x))
	for i := range batch * size {
		for _, factor := range y[i/size*size:][:size] {
			want[i] += x[i] * factor * factor
		}
	}
	vectors := func(slot int) kernel.Operand { return kernel.Operand{Slot: slot, Layout: mem.Dense(batch, size)} }
	step := &kernel.Tiled{
		Batch: batch, M: size, N: size, Sources: []kernel.Source{{K: 1, Round: mem.F32, A: vectors(0), B: vectors(1)}},
		Kept: []mem.Type{mem.F32}, Code: []kernel.Instr{{Op: kernel.Multiplied}, {Op: kernel.Keep}},
		Sinks: []kernel.Sink{{Width: 1, Other: vectors(1), Result: vectors(2)}},
	}
	runStep(t, step, mem.Of(mem.F32, x), mem.Of(mem.F32, y), mem.Of(mem.F32, got))
	require.Equal(t, want, got)
}
