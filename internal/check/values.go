package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// With fewer rows than fewRows, a column does not show how it varies, and the tensor counts as one column.
	fewRows = 4
	// One element may be off by outlier times as much as the tensor is on the whole.
	outlier = 16
	// A column that varies by less than noise steps of its type is constant.
	noise = 8
)

// valueError judges each element by how its column varies: 450,806 for 450,856 is far off if the others
// are within 100 of that. It returns the root mean square of those shares, unless one element is much worse.
func valueError(host kernel.Backend, o *Output, got, want mem.Buffer, leastSize float64) float64 {
	if want.Type == mem.Bytes || slices.Equal(mem.As[byte](got), mem.As[byte](want)) {
		return 0
	}
	cols := 1
	if shape := o.Value.Shape; len(shape) > 1 && want.Len/shape[len(shape)-1] >= fewRows {
		cols = shape[len(shape)-1]
	}
	means, spreads := describe(host, want, cols)
	floorSpreads(means, spreads, want.Type, leastSize)
	var sum, squares, worst float64
	eachStretch(host, func(first int, numbers [][]float64) {
		col := first % cols
		for i, x := range numbers[1] {
			if y := numbers[0][i]; x != y && x == x {
				share := math.Inf(1)
				if isFinite(x) && isFinite(y) {
					share = lesser(math.Abs(y-x)/greater(spreads[col], math.Abs(x-means[col])), largestError)
				}
				sum, squares, worst = sum+share, squares+share*share, greater(worst, share)
			}
			if col++; col == cols {
				col = 0
			}
		}
	}, got, want)
	if o.Kind == Stepwise {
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

// describe returns the mean of the finite elements of each column, and their mean distance from it.
func describe(host kernel.Backend, x mem.Buffer, cols int) (means, spreads []float64) {
	first := make([]float64, cols)
	widen(host, first, x.Slice(0, cols))
	for col, value := range first {
		if !isFinite(value) {
			first[col] = 0
		}
	}
	// Measuring from the first row gives a constant column its mean exactly.
	means = meanDistances(host, x, first, false)
	for col := range means {
		means[col] += first[col]
	}
	return means, meanDistances(host, x, means, true)
}

func meanDistances(host kernel.Backend, x mem.Buffer, from []float64, absolute bool) []float64 {
	sums, counts := make([]float64, len(from)), make([]int, len(from))
	eachStretch(host, func(first int, numbers [][]float64) {
		col := first % len(from)
		for _, value := range numbers[0] {
			if distance := value - from[col]; isFinite(distance) {
				if absolute {
					distance = math.Abs(distance)
				}
				sums[col] += distance
				counts[col]++
			}
			if col++; col == len(from) {
				col = 0
			}
		}
	}, x)
	for col := range sums {
		sums[col] /= float64(max(1, counts[col]))
	}
	return sums
}

// floorSpreads gives a column that hardly varies, such as a dead unit's, the spread of a typical one. If most
// are constant, as for a batch of equal rows, it is how they differ from each other, or else their size.
func floorSpreads(means, spreads []float64, t mem.Type, leastSize float64) {
	step := 0x1p-24
	if t == mem.F64 {
		step = 0x1p-53
	}
	var centre, between, mean float64
	for col, m := range means {
		if spreads[col] <= noise*step*math.Abs(m) {
			spreads[col] = 0
		}
		centre += (m - means[0]) / float64(len(means))
		mean += spreads[col] / float64(len(means))
	}
	centre += means[0]
	for _, m := range means {
		between += math.Abs(m-centre) / float64(len(means))
	}
	if between <= noise*step*math.Abs(centre) {
		between = 0
	}
	median := slices.Sorted(slices.Values(spreads))[(len(spreads)-1)/2]
	for col, spread := range spreads {
		spreads[col] = cmp.Or(max(spread, median), max(between, mean), max(math.Abs(centre), leastSize))
	}
}
