package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/seeded"
)

func TestLiveBuffersNeverShareMemory(t *testing.T) {
	rng := seeded.Rand(1)
	for _, n := range []int{0, 1, 7, 200, maxExact + 200} {
		buffers, total := make([]Buffer, n), 0
		for i := range buffers {
			first := rng.IntN(n)
			buffers[i] = Buffer{1 + 100*rng.IntN(8), first, first + rng.IntN(10)}
			total += buffers[i].Size
		}
		offsets, size := Offsets(buffers)
		for i, a := range buffers {
			require.LessOrEqual(t, offsets[i]+a.Size, size)
			require.Zero(t, offsets[i]%64)
			for j, b := range buffers[:i] {
				if a.First <= b.Last && b.First <= a.Last && offsets[i] < offsets[j]+b.Size && offsets[j] < offsets[i]+a.Size {
					t.Fatalf("%+v at %d meets %+v at %d", a, offsets[i], b, offsets[j])
				}
			}
		}
		require.True(t, n < 200 || size < total/4, "memory is not reused")
	}
}

// The steps of a recurrence whose batch shrinks all have sizes of their own.
func TestManyBuffersOfDifferentSizesShareMemory(t *testing.T) {
	for _, steps := range []int{maxExact - 10, maxExact + 10} {
		buffers := make([]Buffer, steps)
		for i := range buffers {
			buffers[i] = Buffer{256 * (steps - i), i, i + 1}
		}
		_, size := Offsets(buffers)
		require.LessOrEqual(t, size, 3*buffers[0].Size)
	}
}
