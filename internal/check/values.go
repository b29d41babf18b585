package check

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// One element may be off by outlier times as much as the tensor is on the whole.
const outlier = 16

// valueError judges each element by how its column varies: 450,806 for 450,856 is far off if the others
// are within 100 of that. It returns the root mean square of those shares, unless one element is much worse.
func valueError(host kernel.Backend, o *Output, got, want mem.Buffer, least float64) (worst float64) {
	if want.Type == mem.Bytes || slices.Equal(mem.As[byte](got), mem.As[byte](want)) {
		return 0
	}
	for _, g := range groupingsOf(o.Value.Shape) {
		columns := describe(host, want, g)
		if !o.IsHidden && o.Kind == Smooth && g.isUsual(o.Value.Shape) {
			leaveOutOutliers(host, want, g, columns)
		}
		floorSpreads(columns, o, want.Type, least)
		worst = max(worst, errorByColumns(host, o.Kind, got, want, g, columns))
	}
	return worst
}

func errorByColumns(host kernel.Backend, kind Kind, got, want mem.Buffer, g grouping, columns []column) float64 {
	var sum, squares, worst float64
	at := g.start()
	eachStretch(host, func(_ int, numbers [][]float64) {
		for i, x := range numbers[1] {
			c, y := &columns[at.next()], numbers[0][i]
			if x == y || math.IsNaN(x) {
				continue
			}
			share := math.Inf(1)
			if isFinite(x) && isFinite(y) {
				share = lesser(math.Abs(y-x)/greater(c.spread, math.Abs(x-c.mean)), largestError)
			}
			sum, squares, worst = sum+share, squares+share*share, greater(worst, share)
		}
	}, got, want)
	if kind == Stepwise {
		return sum / float64(want.Len)
	}
	return max(math.Sqrt(squares/float64(want.Len)), worst/outlier)
}

// greater and lesser are faster than max and min, and give y if x is NaN.
func greater(x, y float64) float64 {
	if x > y {
		return x
	}
	return y
}

func lesser(x, y float64) float64 {
	if x < y {
		return x
	}
	return y
}
