//go:build linux

package cuda_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

const side, slotCount = 8, 12

// randomStep reads even slots and writes an odd one, or the reverse. Its results stay small whole numbers, which every order of sums gives alike.
func randomStep(pick func(n int) int) kernel.Step {
	written := pick(2)
	operand := func(parity int) kernel.Operand {
		return kernel.Operand{Slot: 2*pick(slotCount/2) + parity, Layout: mem.Dense(side * side)}
	}
	x, y, to := operand(1-written), operand(1-written), operand(written)
	f := &kernel.Fused{Rows: side, Cols: side, Segment: side}
	switch pick(4) {
	case 0:
		f.Code = []kernel.Instr{{Op: kernel.Load, At: x}, {Op: kernel.Load, At: y}, {Op: kernel.Map, Fn: pointwise.Sub, Y: 1}, {Op: kernel.Map, Fn: pointwise.Sign, X: 2}}
	case 1:
		f.Code = []kernel.Instr{
			{Op: kernel.Load, At: x}, {Op: kernel.ReduceRows, Fn: pointwise.Add, PerRow: true}, {Op: kernel.Spread, X: 1},
			{Op: kernel.Map, Fn: pointwise.Sub, Y: 2}, {Op: kernel.Map, Fn: pointwise.Sign, X: 3},
		}
	case 2:
		f.Product = &kernel.Product{Batch: 1, M: side, N: side, Round: mem.BF16, Terms: []kernel.Term{{K: side, A: x, B: y}}}
		f.Code = []kernel.Instr{{Op: kernel.Result}, {Op: kernel.Map, Fn: pointwise.Sign}}
	default:
		f.Code = []kernel.Instr{{Op: kernel.Load, At: x}, {Op: kernel.Map, Fn: pointwise.Neg}}
	}
	f.Code = append(f.Code, kernel.Instr{Op: kernel.Store, X: len(f.Code) - 1, At: to})
	return f
}

// Each sort of slot overlaps at random within its own half of the memory, and in another way in each round.
func TestMergedKernelsGiveWhatTheStepsDoInTurn(t *testing.T) {
	needGPU(t)
	const half = 6 * side * side
	gpu, err := cuda.GPU(0).Open()
	require.NoError(t, err)
	host, err := cpu.Backend()
	require.NoError(t, err)
	rng := seeded.Rand(7)
	steps := make([]kernel.Step, 40)
	for i := range steps {
		steps[i] = randomStep(rng.IntN)
	}
	memory, err := gpu.Alloc(mem.F32, 2*half)
	require.NoError(t, err)
	onGPU, err := gpu.Load(steps, slotCount, nil)
	require.NoError(t, err)
	inTurn, err := host.WithThreads(1).Load(steps, slotCount, nil)
	require.NoError(t, err)
	for range 4 {
		want, got := make([]float32, 2*half), make([]float32, 2*half)
		for i := range want {
			want[i] = float32(rng.IntN(3) - 1)
		}
		gpu.Upload(memory, mem.Of(mem.F32, want))
		var hostSlots, slots kernel.Slots
		for slot := range slotCount {
			start := slot%2*half + 4*rng.IntN((half-side*side)/4)
			hostSlots, slots = append(hostSlots, mem.Of(mem.F32, want[start:]).Data), append(slots, memory.Slice(start, 0).Data)
		}
		run := func() {
			require.NoError(t, errors.Join(inTurn.Run(hostSlots), onGPU.Run(slots)))
			gpu.Download(mem.Of(mem.F32, got), memory)
			require.NoError(t, gpu.Wait())
			require.True(t, slices.Equal(want, got))
		}
		run()
		run() // as a graph
	}
	onGPU.Close()
	gpu.Free(memory)
	require.NoError(t, gpu.Close())
}
