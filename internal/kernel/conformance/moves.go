package conformance

import (
	"errors"
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

func checkMemory(r *rig) {
	n := r.size(5000)
	b, err := r.Device.Alloc(mem.F32, n)
	require.NoError(r.t, err)
	defer r.Device.Free(b)
	contents := func() []float32 {
		host := slices.Repeat([]float32{-1}, n+1)
		r.Device.Download(mem.Of(mem.F32, host), b)
		require.NoError(r.t, r.Device.Wait())
		return host
	}
	zeros := append(make([]float32, n), -1)
	require.Equal(r.t, zeros, contents())
	threes := append(slices.Repeat([]float32{3}, n), -1)
	r.Device.Upload(b, mem.Of(mem.F32, threes))
	require.Equal(r.t, threes, contents())
	r.Device.Clear(b)
	require.Equal(r.t, zeros, contents())
	r.Device.Free(mem.Buffer{})

	_, err = r.Device.Alloc(mem.Bytes, 1<<50)
	require.ErrorContains(r.t, err, "1125899906.8 MB")
}

// counting returns small whole numbers, which every type holds and whose sums are exact.
func (r *rig) counting(n, limit int) []float64 {
	numbers := make([]float64, n)
	for i := range numbers {
		numbers[i] = float64(r.rng.IntN(limit))
	}
	return numbers
}

func checkGather(r *rig) {
	g := &kernel.Gather{Outer: 1 + r.rng.IntN(3), Size: r.size(100), Inner: r.size(1500), Reversed: r.rng.IntN(2) == 0}
	indices := r.counting(r.size(max(200, 9000/g.Inner)), g.Size)
	table, picked := r.counting(g.Outer*g.Size*g.Inner, 99), r.counting(g.Outer*len(indices)*g.Inner, 99)
	tableType := r.floatType()
	if g.Reversed {
		tableType, g.Accumulate = mem.F32, r.rng.IntN(2) == 0
	}
	g.Table, g.Indices, g.Picked = r.dense(tableType, table...), r.dense(mem.Int, indices...), r.dense(r.floatType(), picked...)
	if g.Reversed && !g.Accumulate {
		clear(table)
	}
	for i := range picked {
		row := i / g.Inner
		at := (row/len(indices)*g.Size+int(indices[row%len(indices)]))*g.Inner + i%g.Inner
		if g.Reversed {
			table[at] += picked[i]
		} else {
			picked[i] = table[at]
		}
	}
	require.Equal(r.t, [][]float64{table, picked}, r.run(g, g.Table, g.Picked))

	bad := *g
	indices[0] = []float64{-1, float64(g.Size)}[r.rng.IntN(2)]
	bad.Indices = r.dense(mem.Int, indices...)
	var failure *kernel.StepError
	require.ErrorAs(r.t, r.try(r.Device, g, &bad), &failure)
	require.Equal(r.t, 1, failure.Index)
	require.ErrorContains(r.t, failure, "position 0")
}

func checkCalls(r *rig) {
	refusal := errors.New("refused")
	r.callees = kernel.Callees{
		func(mem.Buffer, []mem.Buffer) error { return refusal },
		func(result mem.Buffer, args []mem.Buffer) error {
			mem.As[float64](result)[0] = math.Pi * float64(mem.As[float32](args[0])[1])
			return nil
		},
	}
	x, y, z := r.dense(mem.F32, 1, 2), r.dense(mem.F64, 0), r.dense(mem.F64, 0)
	err := r.try(r.Device, &kernel.Call{Callee: 1, Result: y, Args: []kernel.Operand{x}},
		&kernel.Call{Callee: kernel.CopyBytes, Result: z, Args: []kernel.Operand{y}}, &kernel.Call{Result: y})
	require.ErrorIs(r.t, err, refusal)
	require.Equal(r.t, []float64{2 * math.Pi}, r.values(z))
}
