package source

import (
	"math/bits"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	warp, usualThreads, maxLanes = 32, 256, 512
	// maxHeld is the most elements of a row that one thread should hold of each value.
	maxHeld = 8
	// A column reduction aims at so many blocks, several for each multiprocessor of the largest GPU, as
	// long as each thread has minTurns rows. With up to fewTurns it spares itself the second kernel.
	enoughBlocks, minTurns, fewTurns = 512, 4, 16
)

// grid divides a step between threads. It follows from the shapes alone, so the order of every sum is
// the same on any GPU.
//
// A block has groups of lanes. A group takes one row in each turn, and each lane holds some vectors
// of that row in registers. There is a block for each strip of columns, in each band of each segment.
type grid struct {
	rows, cols, segment     int
	width, vectors          int // elements in a vector, and vectors in a lane
	lanes, groups, turns    int
	strips, bands, segments int
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// demand is what a grid must give, beside what its code asks for.
type demand int

const (
	anyWay    demand = iota
	wholeRows        // a group has all of a row
	oneBand          // one block folds all the rows of a segment
)

func newGrid(f *kernel.Fused, d demand) grid {
	hasRows := d == wholeRows || slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.PerRow })
	foldsColumns := slices.ContainsFunc(f.Code, func(in kernel.Instr) bool { return in.Op == kernel.ReduceColumns })
	g := grid{rows: f.Rows, cols: f.Cols, segment: f.Segment, width: 1, vectors: 1, turns: 1}
	if !hasRows && !foldsColumns {
		g.cols = turnedColumns(f)
		g.rows = f.Rows * f.Cols / g.cols
	}
	if !foldsColumns {
		g.segment = g.rows
	}
	if g.cols%4 == 0 {
		g.width = 4
	}
	inRow := g.cols / g.width
	switch all := powerOfTwo(inRow); {
	case hasRows:
		g.lanes = min(maxLanes, max(min(warp, all), powerOfTwo(ceilDiv(g.cols, maxHeld))))
		g.vectors = ceilDiv(inRow, g.lanes)
	case d == oneBand:
		g.lanes = min(all, 32/g.width) // a line of the cache, which leaves many threads for the rows
	case foldsColumns:
		g.lanes = min(all, warp)
	case g.rows > 1:
		g.lanes = min(all, 16/g.width) // a warp then uses whole sectors, both along rows and down columns
	default:
		g.lanes = min(max(all, warp), usualThreads)
	}
	g.groups = max(1, warp/g.lanes, min(usualThreads/g.lanes, powerOfTwo(g.segment)))
	g.strips, g.segments = ceilDiv(inRow, g.lanes*g.vectors), g.rows/g.segment
	allTurns := ceilDiv(g.segment, g.groups)
	if foldsColumns {
		g.turns = max(minTurns, ceilDiv(allTurns, ceilDiv(enoughBlocks, g.strips*g.segments)))
	}
	if d == oneBand || foldsColumns && allTurns <= fewTurns {
		g.turns = allTurns
	}
	g.bands = ceilDiv(allTurns, g.turns)
	return g
}

// turnedColumns returns the width of a step that only maps. That is all its elements, unless an operand
// has its neighbours down the columns of some narrower grid.
func turnedColumns(f *kernel.Fused) int {
	const fewNeighbours = 8
	for _, o := range f.Operands() {
		l := o.Layout.Simplify()
		axis, last := slices.Index(l.Strides, 1), len(l.Shape)-1
		if 0 <= axis && axis < last && l.Strides[last] != 0 && l.Shape[axis] >= fewNeighbours {
			return mem.Count(l.Shape[axis+1:])
		}
	}
	return f.Rows * f.Cols
}

// held is the number of elements that a thread has of each value.
func (g grid) held() int { return g.vectors * g.width }
