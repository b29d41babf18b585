package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

func randomFloats(rng *rand.Rand, count int) mem.Buffer {
	numbers := make([]float32, count)
	for i := range numbers {
		numbers[i] = rng.Float32() - 0.5
	}
	return mem.Of(mem.F32, numbers)
}

func TestHeadsThatShareAMaskGiveWhatTheyDoWithCopiesOfIt(t *testing.T) {
	const heads, queries, keys, width = 2, 20, 200, 5
	lengths := []int{30, 200, 100}
	b, batch, rng := available()[0], len(lengths)*heads, rand.New(rand.NewPCG(1, 0))
	q, k, v := randomFloats(rng, batch*queries*width), randomFloats(rng, batch*width*keys), randomFloats(rng, batch*keys*width)
	var masks []float32
	for _, length := range lengths {
		row := append(make([]float32, length), slices.Repeat([]float32{-1e9}, keys-length)...)
		masks = append(masks, slices.Repeat(row, heads*queries)...)
	}
	attend := func(mask mem.Layout) []float32 {
		step := &kernel.Tiled{
			Batch: batch, M: queries, N: keys, Kept: []mem.Type{mem.F32},
			Sources: []kernel.Source{{K: width, A: denseIn(0, 0, q.Len), B: denseIn(1, 0, k.Len)}},
			Code: []kernel.Instr{
				{Op: kernel.Multiplied}, {Op: kernel.Load, At: kernel.Operand{Slot: 3, Layout: mask}}, {Op: kernel.Map, Fn: pointwise.Add, Y: 1},
				{Op: kernel.ReduceRows, Fn: pointwise.Max, X: 2, PerRow: true}, {Op: kernel.Spread, X: 3},
				{Op: kernel.Map, Fn: pointwise.Sub, X: 2, Y: 4}, {Op: kernel.Map, Fn: pointwise.Exp, X: 5}, {Op: kernel.Keep, X: 6},
			},
			Sinks:     []kernel.Sink{{Width: width, Other: denseIn(2, 0, v.Len), Result: denseIn(4, 0, q.Len)}},
			Workspace: kernel.Operand{Slot: 5, Type: mem.Bytes, Layout: mem.Dense(1)},
		}
		result, workspace := make([]float32, q.Len), mem.Alloc(mem.F32, b.WorkspaceSize(step)/4)
		slots := kernel.Slots{q.Data, k.Data, v.Data, mem.Of(mem.F32, masks).Data, mem.Of(mem.F32, result).Data, workspace.Data}
		require.NoError(t, runAlone(b, newTiled(b, step).run, slots))
		return result
	}
	shared := mem.Dense(len(lengths), heads, queries, keys)
	shared.Strides[1] = 0
	require.Equal(t, attend(mem.Dense(len(lengths), heads, queries, keys)), attend(shared))
}
