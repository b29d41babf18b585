package simd

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/pointwise"
)

func TestDoubleMapsHaveTheBitsOfTheTable(t *testing.T) {
	numbers := []float64{0, math.Copysign(0, -1), 1, -1, 0.1, -2.7, 1e-310, -1e300, 1e300, math.Inf(1), math.Inf(-1), math.NaN(), 1 + 0x1p-52}
	var x, y []float64
	for _, a := range numbers {
		for _, b := range numbers {
			x, y = append(x, a), append(y, b)
		}
	}
	for _, set := range Available() {
		t.Run(set.Name, func(t *testing.T) {
			for fn := range pointwise.Count {
				got := make([]float64, len(x))
				set.Double.Map[fn](got, x, y)
				for i, have := range got {
					want := fn.Eval(x[i], y[i])
					same := math.Float64bits(want) == math.Float64bits(have) || math.IsNaN(want) && math.IsNaN(have)
					require.True(t, same, "%v(%v, %v) is %v, not %v", fn, x[i], y[i], want, have)
				}
			}
		})
	}
}

func TestDoubleTilesAddTheirProducts(t *testing.T) {
	random := func(n int) []float64 {
		rng, all := rand.New(rand.NewPCG(1, uint64(n))), make([]float64, n)
		for i := range all {
			all[i] = rng.NormFloat64()
		}
		return all
	}
	for _, set := range Available() {
		t.Run(set.Name, func(t *testing.T) {
			d := set.Double
			for i, tile := range d.Tiles {
				for _, depth := range []int{1, 2, 7, 33} {
					width := (i + 1) * d.Lanes
					pitch := width + 3
					a, b, got, want := random(2*d.Rows*depth), random(depth*width), random(d.Rows*pitch), random(d.Rows*pitch)
					starts := make([]int, d.Rows)
					for row := range starts {
						starts[row] = 2 * depth * (row * 3 % d.Rows)
					}
					tile(&got[0], &a[0], &b[0], &starts[0], depth, 8*pitch, 8*2)
					for at := range d.Rows * width {
						row, col := at/width, at%width
						for k := range depth {
							want[row*pitch+col] += a[starts[row]+2*k] * b[k*width+col]
						}
					}
					require.InDeltaSlice(t, want, got, 1e-13)
				}
			}
		})
	}
}
