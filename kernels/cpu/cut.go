package cpu

import (
	"iter"
	"slices"
)

// Costs are in the time of one multiply-add of a product's tiles.
const (
	// A task must have leastWork times the cost of packing an element to be worth another thread.
	leastWork = 1 << 13
	// readCost is that of an element which is packed already, and instrCost that of an instruction on one of the result's.
	readCost, instrCost = 4, 2
)

// cut is how a product is divided among some threads. It changes no bit of the result.
type cut struct {
	threads              int
	blockRows, blockCols int
	// sharesA and sharesB say that the threads first pack an operand together. Otherwise each packs what its block needs.
	sharesA, sharesB bool
}

// sizes yields the least block size for each number of blocks.
func sizes(total, unit, most int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for size := min(roundUp(total, unit), most-most%unit); size >= unit; size -= unit {
			size = roundUp(ceilDiv(total, ceilDiv(total, size)), unit)
			if !yield(size) {
				return
			}
		}
	}
}

// columnSizes yields the widths that a block may have.
func (p *product) columnSizes() iter.Seq[int] {
	switch {
	case p.perRow:
		return slices.Values([]int{p.n})
	case p.streams && runsAlong(&p.terms[0].b):
		return slices.Values([]int{min(64, roundUp(ceilDiv(p.n, p.threads), 16))}) // narrow blocks cost nothing here, and keep the threads level
	case p.streams && p.batch*p.n < 64*p.threads:
		return sizes(p.n, 32, maxStrip)
	case p.streams:
		return sizes(p.n, 64, maxStrip)
	}
	return sizes(p.n, p.Lanes, p.Blocks.Cols)
}

// chooseCut takes the one that should finish soonest.
func (p *product) chooseCut(threads int) {
	p.cut = cut{threads: threads}
	whole := cut{blockRows: p.m, blockCols: p.n}
	busy := max(1, min(threads, p.batch*p.blockCost(whole)/(leastWork*p.Blocks.PackB)))
	mayShareA, mayShareB := p.mayShare(busy)
	rowUnit := p.Rows
	if len(p.sums.reductions) > 0 {
		rowUnit = p.bandRows
	}
	least := -1
	consider := func(c cut, extra int) {
		tasks := p.batch * ceilDiv(p.m, c.blockRows) * ceilDiv(p.n, c.blockCols)
		cost := ceilDiv(tasks, busy)*p.blockCost(c) + extra
		if c.sharesA || c.sharesB {
			cost += cost / 16 // what crosses between cores costs more than it seems
		}
		if least < 0 || cost < least {
			least, p.cut = cost, c
		}
	}
	barrier := leastWork * p.Blocks.PackB
	packingA, packingB := p.batch*p.m*p.depth*p.Blocks.PackA/busy, p.batch*p.n*p.depth*p.Blocks.PackB/busy
	for cols := range p.columnSizes() {
		for rows := range sizes(p.m, rowUnit, p.Blocks.Rows) {
			consider(cut{threads, rows, cols, false, false}, 0)
			if mayShareB {
				consider(cut{threads, rows, cols, false, true}, barrier+packingB)
			}
			if mayShareA && rows%p.Lanes == 0 {
				consider(cut{threads, rows, cols, true, false}, barrier+packingA)
			}
			if mayShareA && mayShareB && rows%p.Lanes == 0 {
				consider(cut{threads, rows, cols, true, true}, barrier+packingA+packingB)
			}
		}
	}
	p.planSharing()
}

func (p *product) blockCost(c cut) int {
	packA, packB := p.Blocks.PackA, p.Blocks.PackB
	if c.sharesA {
		packA = readCost
	}
	// A frozen operand comes from main memory for the first rows that read it.
	if first := &p.terms[0]; c.sharesB || first.Packed && (!first.Frozen || c.blockRows < p.m) {
		packB = readCost
	}
	// Tiles that are smaller than the largest are slower.
	widest := len(p.Tiles) * p.Lanes
	width := max(c.blockCols, ceilDiv(c.blockCols, widest)*(widest-p.Lanes/4))
	height := c.blockRows
	if p.Tall != nil {
		height = (height + roundUp(height, 2*p.Rows)) / 2
	}
	return p.depth*(height*width+packA*c.blockRows+packB*c.blockCols) + c.blockRows*c.blockCols*len(p.instrs)*instrCost*p.Blocks.Speed
}
