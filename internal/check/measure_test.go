package check

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

var inf, nan = math.Inf(1), math.NaN()

// pair is what two runs gave for an output.
type pair struct {
	Output
	got, want []float64
}

func value(got, want []float64, shape ...int) pair {
	return pair{Output{Value: &ir.Value{Shape: shape}}, got, want}
}

func gradient(got, want []float64) pair {
	return pair{Output{Value: &ir.Value{}, Kind: Gradient}, got, want}
}

func cost(got, want float64) pair {
	return pair{Output{Value: &ir.Value{}, IsCost: true}, []float64{got}, []float64{want}}
}

func compare(t *testing.T, tolerance Tolerance, leastCost float64, pairs ...pair) Verdict {
	host, err := cpu.Backend()
	require.NoError(t, err)
	var got, want []Result
	for _, p := range pairs {
		got = append(got, NewResult(host, &p.Output, mem.Of(mem.F64, p.got)))
		want = append(want, NewResult(host, &p.Output, mem.Of(mem.F64, p.want)))
	}
	return Compare(host, got, want, tolerance, leastCost)
}

func errorOf(t *testing.T, pairs ...pair) float64 { return compare(t, Default, 0, pairs...).Worst.Size }

func plus(x, offsets []float64) []float64 {
	return floats.AddTo(make([]float64, len(x)), x, slices.Repeat(offsets, len(x)/len(offsets)))
}

func TestAValueIsJudgedByHowItsColumnVaries(t *testing.T) {
	// The columns vary by 100, 1000 and nothing, so the last is judged like the first. They straddle the stretches.
	const rows = 3000
	want := slices.Repeat([]float64{450_100, 1000, 7, 449_900, -1000, 7}, rows/2)
	for col, spread := range []float64{100, 1000, 100} {
		off := make([]float64, 3)
		off[col] = 50
		require.InEpsilon(t, 50/spread/math.Sqrt(3), errorOf(t, value(plus(want, off), want, rows, 3)), 1e-9, col)
	}
	require.InEpsilon(t, 0.25, errorOf(t, value([]float64{1001.25, 999.25}, []float64{1001, 999}, 1, 2)), 1e-9, "few rows are one column")
}

func TestOneElementMayBeOffBy16TimesTheLimit(t *testing.T) {
	want := slices.Repeat([]float64{1, -1}, 50_000)
	for off, passes := range map[float64]bool{1.5: true, 1.7: false} {
		got := slices.Clone(want)
		got[77_777] += off
		v := compare(t, Default, 0, value(got, want, len(want)))
		require.InEpsilon(t, off/16, v.Values.Size, 1e-9)
		require.Equal(t, passes, v.Passes())
	}
}

func TestACostIsJudgedByItsSize(t *testing.T) {
	require.InEpsilon(t, 0.25, compare(t, Default, 0, cost(-5, -4)).Cost.Size, 1e-9)
	require.InEpsilon(t, 0.005, compare(t, Default, 2, cost(0.011, 0.001)).Cost.Size, 1e-9, "one that passes through 0")
	near := compare(t, Default, 0, cost(1.07, 1))
	require.True(t, near.Passes())
	require.False(t, near.HasRoom())
}

func TestFlipsAreCounted(t *testing.T) {
	want := slices.Repeat([]float64{0, 1}, 500)
	p := value(slices.Concat([]float64{1, 0}, want[2:]), want, len(want))
	p.Kind = Stepwise
	require.InEpsilon(t, 2/0.5/1000, errorOf(t, p), 1e-9, "two flips, in a spread of 0.5")
}

func TestOnlyANewInfOrNaNFailsFinite(t *testing.T) {
	for _, c := range []struct {
		got, want            float64
		passes, inconclusive bool
	}{{1e300, 1e-300, true, false}, {1, 0, true, false}, {inf, 1, false, false}, {nan, 1, false, false}, {inf, inf, true, true}, {1, nan, true, true}} {
		for _, p := range []pair{cost(c.got, c.want), gradient([]float64{c.got}, []float64{c.want})} {
			v := compare(t, Finite, 0, p)
			require.Equal(t, []bool{c.passes, c.inconclusive}, []bool{v.Passes(), v.Inconclusive}, "%+v", p)
		}
	}
}

func TestASketchKeepsTheDistanceOfGradients(t *testing.T) {
	rng := seeded.Rand(1)
	for count, slack := range map[int]float64{100: 1e-9, 25 * sketchSize: 0.1} {
		want, noise := make([]float64, count), make([]float64, count)
		for i := range want {
			want[i], noise[i] = rng.NormFloat64(), 0.3*rng.NormFloat64()
		}
		// Without the signs, an error that all elements share would add up faster than they do.
		for _, off := range [][]float64{noise, {0.3}} {
			got := plus(want, off)
			require.InEpsilon(t, floats.Distance(got, want, 2)/floats.Norm(want, 2), errorOf(t, gradient(got, want)), slack)
		}
	}
}

func TestAGradientNearZeroIsJudgedByATenthOfTheTypicalOne(t *testing.T) {
	same := func(x float64) pair { return gradient([]float64{x, -x}, []float64{x, -x}) }
	v := compare(t, Default, 0, same(1000), gradient([]float64{0.06}, []float64{1e-12}), same(2), same(0), same(0))
	require.InEpsilon(t, 0.3, v.Gradients.Size, 1e-9)
	require.True(t, v.Passes(), "by the limit of gradients")
}

func TestTheGradientOfAMatrixIsJudgedByItselfHoweverSmall(t *testing.T) {
	large := gradient([]float64{1, -1}, []float64{1, -1})
	small := gradient(slices.Repeat([]float64{3e-5}, 64), slices.Repeat([]float64{1e-5}, 64))
	small.Value.Shape = []int{8, 8}
	require.InEpsilon(t, 2, errorOf(t, large, small, large), 1e-9)

	zero := gradient(slices.Repeat([]float64{1e-3}, 64), slices.Repeat([]float64{1e-8}, 64))
	zero.Value.Shape = []int{8, 8}
	require.InDelta(t, 0.01, errorOf(t, large, zero, large), 1e-6, "unless it is zero but for rounding")
}

func TestNeitherOutliersNorTheLayoutHideAnError(t *testing.T) {
	const rows, cols = 256, 16
	rng := seeded.Rand(1)
	for _, outliers := range []int{0, 1, 12} {
		want, turned := make([]float64, rows*cols), make([]float64, rows*cols)
		for i := range want {
			row, col := i/cols, i%cols
			if want[i] = 1000*float64(col-8) + rng.NormFloat64(); row%20 == 3 && row/20 < outliers {
				want[i] = -1e6
			}
			turned[col*rows+row] = want[i]
		}
		require.InDelta(t, 0.5, errorOf(t, value(plus(want, []float64{0.5}), want, rows, cols)), 0.15, "%d outliers", outliers)
		if outliers == 0 {
			require.InDelta(t, 0.5, errorOf(t, value(plus(turned, []float64{0.5}), turned, cols, rows)), 0.15)
		}
	}
}

func TestALongTailIsNoOutlier(t *testing.T) {
	const rows, cols = 256, 10
	rng, want, got := seeded.Rand(1), make([]float64, rows*cols), make([]float64, rows*cols)
	for i := range want { // the probabilities of a confident classifier, whose logits are off by 0.2
		want[i] = math.Exp(-12 + 2*rng.NormFloat64())
		if got[i] = want[i] * 1.2; i/cols%cols == i%cols {
			want[i], got[i] = 1, 1
		}
	}
	require.Less(t, errorOf(t, value(got, want, rows, cols)), 0.01)
}
