package check

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// A few rows can be nearly all the spread of a column: those that pad a batch, or mark a missing value. They
// would hide any error in the others, so such a column is described by its bulk.

const (
	// The bulk is found in a sample of so many elements, of which fewRows must lie on either side of the median.
	bulkSample = 64
	// It counts if its spread is less by the factor apart, and its halves differ by at most lopsided.
	apart, lopsided = 16, 2.5
)

func leaveOutOutliers(host kernel.Backend, x mem.Buffer, g grouping, columns []column) {
	length := x.Len / g.cols
	count := min(length, bulkSample)
	if count < 2*fewRows {
		return
	}
	sample := make([]float64, count)
	for col, c := range columns {
		for i := range sample {
			at := i * length / count
			widen(host, sample[i:i+1], x.Slice((at/g.run*g.cols+col)*g.run+at%g.run, 1))
		}
		if bulk, found := bulkOf(sample); found && apart*bulk.spread < c.spread {
			columns[col] = bulk
		}
	}
}

// bulkOf finds none in a long tail, such as that of probabilities.
func bulkOf(sample []float64) (bulk column, found bool) {
	sample = slices.DeleteFunc(sample, func(x float64) bool { return !isFinite(x) })
	slices.Sort(sample)
	sample = slices.Compact(sample)
	n := len(sample)
	if n < 2*fewRows {
		return column{}, false
	}
	low, median, high := sample[n/4], sample[n/2], sample[n-1-n/4]
	isEven := max(high-median, median-low) <= lopsided*min(high-median, median-low)
	leansOnZero := low*high >= 0 && high-low > min(math.Abs(low), math.Abs(high))
	// Normal numbers are 0.6 of the range between their quartiles from their mean, on average.
	return column{mean: median, spread: 0.6 * (high - low), count: n}, isEven && !leansOnZero
}
