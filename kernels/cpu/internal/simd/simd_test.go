package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
)

var inf, nan = float32(math.Inf(1)), float32(math.NaN())

var awkward = []float32{
	0, float32(math.Copysign(0, -1)), 1, -1, 0.5, -0.5, 2, 1e-40, -1e-40, 1e-30, 1e-8, -1e-8, 12, -12, 87, -87,
	88.7, 88.8, -103, -105, 1e10, -1e10, math.MaxFloat32, -math.MaxFloat32, inf, -inf, nan,
}

func normals(t *testing.T, rng *rand.Rand, n int) []float32 {
	x := guard.Slice[float32](t, n, n%4 != 0)
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
	return x
}

// requireClose allows four units in the last place.
func requireClose(t *testing.T, want float64, got float32, context ...any) {
	t.Helper()
	rounded := float32(want)
	if rounded == got || rounded != rounded && got != got {
		return
	}
	if !(math.Abs(want-float64(got)) <= 4*max(0x1p-23*math.Abs(want), 0x1p-149)) || math.IsInf(want, 0) {
		t.Fatalf("%v: got %v, want %v", context, got, want)
	}
}

func TestUnary(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		rng := seeded.Rand(1)
		wide := slices.Clone(awkward)
		for range 20000 {
			wide = append(wide, math.Float32frombits(rng.Uint32()), float32(rng.NormFloat64()*math.Exp(rng.NormFloat64()*2)))
		}
		inputs := [][]float32{wide}
		for n := 1; n < 40; n++ {
			inputs = append(inputs, normals(t, rng, n))
		}
		for _, x := range inputs {
			out := guard.Slice[float32](t, len(x), true)
			for f := range pointwise.Count {
				if f.Arity() != 1 {
					continue
				}
				s.Unary[f](out, x)
				for i := range x {
					requireClose(t, f.Eval(float64(x[i]), 0), out[i], f, x[i])
				}
			}
		}
	})
}

func TestBinary(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		rng := seeded.Rand(2)
		check := func(last pointwise.Fn, x, y []float32) {
			out := guard.Slice[float32](t, len(x), true)
			for f := pointwise.Add; f <= last; f++ {
				if f.Arity() != 2 {
					continue
				}
				s.Binary[f](out, x, y)
				for i := range x {
					requireClose(t, f.Eval(float64(x[i]), float64(y[i])), out[i], f, x[i], y[i])
				}
			}
		}
		for n := 1; n < 40; n++ {
			check(pointwise.Count-1, normals(t, rng, n), normals(t, rng, n))
		}
		for _, y := range awkward[:len(awkward)-1] {
			check(pointwise.ReluGrad, awkward, slices.Repeat([]float32{y}, len(awkward)))
		}
		check(pointwise.Ne, awkward, slices.Repeat([]float32{nan}, len(awkward)))
	})
}

// Next to a multiple of π/2, nearly all digits of the argument cancel.
func TestWavesNearTheirZeros(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		var x []float32
		for turns := 1; turns < 2*waveLimit; turns += 1 + turns/20000 {
			x = append(x, float32(float64(turns)*math.Pi/2))
		}
		for _, f := range []pointwise.Fn{pointwise.Sin, pointwise.Cos} {
			out := slices.Clone(x)
			for part := range slices.Chunk(out, 100) {
				s.Unary[f](part, part)
			}
			for i := range x {
				requireClose(t, f.Eval(float64(x[i]), 0), out[i], f, x[i])
			}
		}
	})
}

func TestPowersOfEverySize(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		rng := seeded.Rand(4)
		var x, y []float32
		for range 50000 {
			for _, base := range []float64{float64(math.Float32frombits(rng.Uint32())), 0.7 + 0.75*rng.Float64(), 1 + rng.NormFloat64()/1e5} {
				exponent := (280*rng.Float64() - 150) / math.Log2(math.Abs(base))
				x = append(x, float32(base), -float32(base))
				y = append(y, float32(exponent), float32(math.Round(exponent)))
			}
		}
		out := make([]float32, len(x))
		s.Binary[pointwise.Pow](out, x, y)
		for i := range x {
			requireClose(t, math.Pow(float64(x[i]), float64(y[i])), out[i], x[i], y[i])
		}
	})
}

func TestRows(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		rng := seeded.Rand(3)
		for width := 1; width < 150; width++ {
			const rows = 3
			x, sums, maxima, spread := normals(t, rng, rows*width), normals(t, rng, rows), normals(t, rng, rows), normals(t, rng, rows*width)
			s.RowSum(sums, x, width)
			s.RowMax(maxima, x, width)
			s.Spread(spread, sums, width)
			for r := range rows {
				sum := 0.0
				for _, v := range x[r*width:][:width] {
					sum += float64(v)
				}
				require.InDelta(t, sum, sums[r], 1e-5)
				require.Equal(t, slices.Max(x[r*width:][:width]), maxima[r])
				require.Equal(t, slices.Repeat(sums[r:r+1], width), spread[r*width:][:width])
			}
			require.Equal(t, max(slices.Max(x), -slices.Min(x)), s.Largest(x))
			x[rng.IntN(width)] = nan
			require.True(t, math.IsNaN(float64(s.Largest(x))))
			s.RowMax(maxima, x, width)
			require.True(t, maxima[0] != maxima[0], "a NaN must win")
		}
	})
}

func TestFinite(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for n := 1; n < 40; n++ {
			x := guard.Slice[float32](t, n, true)
			for i := range x {
				for _, fault := range []float32{inf, -inf, nan} {
					x[i] = fault
					require.False(t, s.Finite(x))
				}
				x[i] = -math.MaxFloat32
				require.True(t, s.Finite(x))
			}
		}
	})
}

func TestUniform(t *testing.T) {
	const n, bins = 100003, 10
	want := make([]float32, n)
	uniform(want, 0, 7, 9)
	var pairs [bins][bins]float64
	for i := 1; i < n; i++ {
		pairs[int(want[i-1]*bins)][int(want[i]*bins)]++
	}
	for _, row := range pairs {
		for _, count := range row {
			require.InDelta(t, n/(bins*bins), count, 4*math.Sqrt(n/(bins*bins)))
		}
	}
	eachSet(t, func(t *testing.T, s *Set) {
		got := guard.Slice[float32](t, n-5, true)
		s.Uniform(got, 5, 7, 9)
		require.Equal(t, want[5:], got)
	})
}
