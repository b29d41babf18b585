package pointwise

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

type numbers struct{}

func (numbers) Number(x float64) Term { return x }

func (numbers) Apply(f Fn, args ...Term) Term {
	return f.Eval(args[0].(float64), args[len(args)-1].(float64))
}

func TestSlopesMatchFiniteDifferences(t *testing.T) {
	const h, g = 1e-6, 1.7
	for f := range Count {
		for _, at := range [][2]float64{{0.7, 1.3}, {2.4, 0.6}, {-0.8, 0.3}, {1.2, -0.4}} {
			x, y := at[0], at[1]
			want := []float64{g * (f.Eval(x+h, y) - f.Eval(x-h, y)) / (2 * h), g * (f.Eval(x, y+h) - f.Eval(x, y-h)) / (2 * h)}
			if math.IsNaN(want[0]) {
				continue
			}
			got := make([]float64, 2)
			if f.HasSlope() {
				ofX, ofY := f.Gradients(numbers{}, g, f.Eval(x, y), x, y)
				got[0], _ = ofX.(float64)
				got[1], _ = ofY.(float64)
			}
			require.InDeltaSlice(t, want, got, 1e-7, "%v at %v", f, at)
		}
	}
}
