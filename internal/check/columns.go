package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// With fewer rows than fewRows, a column does not show how it varies.
	fewRows = 4
	// With fewer than enoughRows, it may vary little by chance.
	enoughRows = 8
	// A column that varies by less than noise steps of its type is constant.
	noise = 8
	// A column has an offset if its mean is so many times its spread.
	offset = 16
)

// grouping sorts the elements of a tensor into columns. It moves on to the next after each run of elements.
type grouping struct{ cols, run int }

// groupingsOf returns the ways in which a shape may be meant: with features last, with channels second, with
// every place a feature of its own, and with features first.
func groupingsOf(shape []int) (all []grouping) {
	count := mem.Count(shape)
	candidates := []grouping{{1, count}}
	if len(shape) > 1 {
		row := count / shape[0]
		candidates = []grouping{{shape[len(shape)-1], 1}, {shape[1], row / shape[1]}, {row, 1}}
		if row >= enoughRows {
			candidates = append(candidates, grouping{shape[0], row})
		}
	}
	for _, g := range candidates {
		if count/g.cols < fewRows {
			g = grouping{1, count}
		}
		if !slices.Contains(all, g) {
			all = append(all, g)
		}
	}
	return all
}

// isUsual reports whether a grouping is the usual one for a shape. In any other, a column may mix units, and what
// stands out in it is no outlier.
func (g grouping) isUsual(shape []int) bool {
	switch rank := len(shape); {
	case rank < 2 || g.run == 1 && g.cols == mem.Count(shape[1:]):
		return true
	case rank == 4:
		return g == grouping{shape[1], shape[2] * shape[3]}
	default:
		return g == grouping{shape[rank-1], 1}
	}
}

// cursor follows the columns of consecutive elements.
type cursor struct {
	grouping
	col, left int
}

func (g grouping) start() cursor { return cursor{g, 0, g.run} }

func (c *cursor) next() (col int) {
	col = c.col
	if c.left--; c.left == 0 {
		c.left = c.run
		if c.col++; c.col == c.cols {
			c.col = 0
		}
	}
	return col
}

// column describes the finite elements of one.
type column struct {
	// spread is their mean distance from the mean.
	mean, spread float64
	count        int
	// ties counts those that equal the one before.
	ties int
}

func describe(host kernel.Backend, x mem.Buffer, g grouping) []column {
	columns := make([]column, g.cols)
	// Measuring from the first element gives a constant column its mean exactly.
	first, last := make([]float64, g.cols), make([]float64, g.cols)
	eachFinite(host, x, g, func(col int, value float64) {
		c := &columns[col]
		if c.count == 0 {
			first[col] = value
		} else if value == last[col] {
			c.ties++
		}
		c.mean += value - first[col]
		c.count++
		last[col] = value
	})
	for col := range columns {
		c := &columns[col]
		c.mean = first[col] + c.mean/float64(max(1, c.count))
	}
	eachFinite(host, x, g, func(col int, value float64) { columns[col].spread += math.Abs(value - columns[col].mean) })
	for col := range columns {
		columns[col].spread /= float64(max(1, columns[col].count))
	}
	return columns
}

func eachFinite(host kernel.Backend, x mem.Buffer, g grouping, do func(col int, value float64)) {
	at := g.start()
	eachStretch(host, func(_ int, numbers [][]float64) {
		for _, value := range numbers[0] {
			if col := at.next(); isFinite(value) {
				do(col, value)
			}
		}
	}, x)
}

// hasOwnUnit reports whether a column varies all the time, far from zero, as a latitude beside other features does.
// A dead or clamped unit does not.
func (c column) hasOwnUnit() bool {
	return c.spread > 0 && math.Abs(c.mean) > offset*c.spread && 4*c.ties < c.count
}

// floorSpreads gives a column that hardly varies, such as a dead unit's, the spread of a typical one. If most
// are constant, as for a batch of equal rows, it is how they differ from each other, or else their size.
func floorSpreads(columns []column, o *Output, t mem.Type, least float64) {
	step := 0x1p-24
	if t == mem.F64 {
		step = 0x1p-53
	}
	var centre, between, mean float64
	count, spreads := float64(len(columns)), make([]float64, len(columns))
	for col := range columns {
		c := &columns[col]
		if c.spread <= noise*step*math.Abs(c.mean) {
			c.spread = 0
		}
		centre += (c.mean - columns[0].mean) / count
		mean += c.spread / count
		spreads[col] = c.spread
	}
	centre += columns[0].mean
	for _, c := range columns {
		between += math.Abs(c.mean-centre) / count
	}
	if between <= noise*step*math.Abs(centre) {
		between = 0
	}
	slices.Sort(spreads)
	median := spreads[(len(spreads)-1)/2]
	for col, c := range columns {
		if o.IsHidden || c.count < enoughRows || !c.hasOwnUnit() {
			columns[col].spread = cmp.Or(max(c.spread, median), max(between, mean), max(math.Abs(centre), least))
		}
	}
}
