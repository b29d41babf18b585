package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// eachFP8 gives what tools/record_files.py has recorded of PyTorch.
func eachFP8(t *testing.T, test func(t *testing.T, b *backend, format mem.Type, recorded func(name string) mem.Buffer)) {
	file, err := store.Load("testdata/fp8.safetensors")
	require.NoError(t, err)
	for _, b := range available() {
		for _, format := range []mem.Type{mem.E4M3, mem.E5M2} {
			t.Run(b.Name()+"/"+format.String(), func(t *testing.T) {
				test(t, b, format, func(name string) mem.Buffer { return file.ByName()[format.String()+"."+name].Held })
			})
		}
	}
}

func allPatterns(t *testing.T, n int) []byte {
	patterns := guard.Slice[byte](t, n, true)
	for i := range patterns {
		patterns[i] = byte(i)
	}
	return patterns
}

func sameNumber(x, y float32) bool {
	return math.Float32bits(x) == math.Float32bits(y) || x != x && y != y
}

func TestFP8HasTheBitsOfPyTorch(t *testing.T) {
	eachFP8(t, func(t *testing.T, b *backend, format mem.Type, recorded func(string) mem.Buffer) {
		want := mem.As[float32](recorded("values"))
		for n := 1; n <= len(want); n++ { // so that each pattern is in a tail too
			got := make([]float32, n)
			b.Copy(mem.Of(mem.F32, got).Whole(), mem.Of(format, allPatterns(t, n)).Whole())
			require.True(t, slices.EqualFunc(want[:n], got, sameNumber), "%v", got)
		}
		cases := mem.As[float32](recorded("cases"))
		rounded := make([]byte, len(cases))
		b.Copy(mem.Of(format, rounded).Whole(), mem.Of(mem.F32, cases).Whole())
		require.Equal(t, mem.As[byte](recorded("rounded")), rounded)
	})
}

// Each pattern stands alone in its row and its column, in a matrix whose edges fill no whole group.
func TestFP8StreamsEveryPattern(t *testing.T) {
	const side = 131
	eachFP8(t, func(t *testing.T, b *backend, format mem.Type, recorded func(string) mem.Buffer) {
		matrix, a := guard.Slice[byte](t, side*side, true), make([]float32, side)
		for i := range a {
			a[i] = float32(i + 1)
		}
		for pattern, x := range mem.As[float32](recorded("values")) {
			for round := range mem.F64 {
				row, col := (pattern+int(round)*43)%side, (pattern*7+int(round))%side
				matrix[row*side+col] = byte(pattern)
				axpy, dot := make([]float32, side), make([]float32, side)
				simd.FlushSubnormals(func() {
					b.set.Streams[round][format].Axpy(axpy, a, &matrix[0], side)
					b.set.Streams[round][format].Dot(dot, a, &matrix[0], side)
				})
				matrix[row*side+col] = 0
				wantAxpy, wantDot := make([]float32, side), make([]float32, side)
				wantAxpy[col] += a[row] * x
				wantDot[row] += a[col] * x
				require.True(t, slices.EqualFunc(wantAxpy, axpy, sameNumber) && slices.EqualFunc(wantDot, dot, sameNumber), "%#x as %v", pattern, round)
			}
		}
	})
}
