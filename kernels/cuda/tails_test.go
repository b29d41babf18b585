//go:build linux

package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

func TestMapsOfColumnSumsAreMergedUnlessTheyCrossThreads(t *testing.T) {
	s := needGPU(t)
	const rows, cols = 600, 96
	inOrder := func(slot int) kernel.Operand { return kernel.Operand{Slot: slot, Layout: mem.Dense(cols)} }
	reversed := func(slot int) kernel.Operand {
		return kernel.Operand{Slot: slot, Layout: mem.Layout{Shape: []int{cols}, Strides: []int{-1}, Offset: cols - 1}}
	}
	negate := func(to, from kernel.Operand) kernel.Step {
		return &kernel.Fused{Rows: 1, Cols: cols, Code: []kernel.Instr{{Op: kernel.Load, At: from}, {Op: kernel.Map, Fn: pointwise.Neg}, {Op: kernel.Store, X: 1, At: to}}}
	}
	sum := &kernel.Fused{Rows: rows, Cols: cols, Segment: rows, Code: []kernel.Instr{
		{Op: kernel.Load, At: kernel.Operand{Layout: mem.Dense(rows, cols)}}, {Op: kernel.ReduceColumns, Fn: pointwise.Add, At: inOrder(1)},
	}}
	// Slot 4 starts in the middle of slot 2.
	starts := []int{4 * cols, 0, cols, 3 * cols, cols + cols/2}
	for name, c := range map[string]struct {
		steps    []kernel.Step
		launches int
	}{
		"in order":           {[]kernel.Step{sum, negate(inOrder(2), inOrder(1)), negate(inOrder(3), inOrder(2))}, 2},
		"reversed":           {[]kernel.Step{sum, negate(inOrder(2), reversed(1))}, 3},
		"reversed later":     {[]kernel.Step{sum, negate(inOrder(2), inOrder(1)), negate(inOrder(3), reversed(2))}, 3},
		"overlapping slots":  {[]kernel.Step{sum, negate(inOrder(2), inOrder(1)), negate(inOrder(3), inOrder(4))}, 3},
		"after another step": {[]kernel.Step{negate(inOrder(3), inOrder(0)), sum, negate(inOrder(2), reversed(3)), negate(inOrder(3), inOrder(1))}, 3},
	} {
		host, err := cpu.Backend()
		require.NoError(t, err)
		gpu, err := cuda.GPU(0).Open()
		require.NoError(t, err)
		run := func(device kernel.Device) []float32 {
			numbers := make([]float32, (4+rows)*cols)
			for i := range numbers {
				numbers[i] = float32(i * i % 101)
			}
			memory, err := device.Alloc(mem.F32, len(numbers))
			require.NoError(t, err)
			device.Upload(memory, mem.Of(mem.F32, numbers))
			var slots kernel.Slots
			for _, start := range starts {
				slots = append(slots, memory.Slice(start, 0).Data)
			}
			sequence, err := device.Load(c.steps, len(slots), nil)
			require.NoError(t, err)
			require.NoError(t, sequence.Run(slots))
			device.Download(mem.Of(mem.F32, numbers), memory)
			sequence.Close()
			device.Free(memory)
			require.NoError(t, errors.Join(device.Wait(), device.Close()))
			return numbers[:4*cols]
		}
		compare := func() { require.Equal(t, run(host.WithThreads(1)), run(gpu), name) }
		if s == nil {
			compare()
		} else {
			require.Equal(t, c.launches, s.during(compare)["launch"], name)
		}
	}
}
