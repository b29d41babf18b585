// Package plan places buffers in one arena, so that those whose lifetimes do not overlap share memory.
package plan

import (
	"math"
	"slices"
	"sort"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Buffer is memory that is needed from step First to step Last, both included.
type Buffer struct{ Size, First, Last int }

// maxExact is the most buffers that are given to lowestFit, which takes quadratic time.
const maxExact = 1500

// Offsets returns where each buffer starts, and the size of the arena.
func Offsets(buffers []Buffer) (offsets []int, size int) {
	buffers = slices.Clone(buffers)
	order := make([]int, len(buffers))
	for i := range buffers {
		order[i] = i
		buffers[i].Size = (buffers[i].Size + mem.Alignment - 1) / mem.Alignment * mem.Alignment
	}
	try := func(place func([]Buffer, []int, []int), priority func(Buffer) int) {
		slices.SortStableFunc(order, func(i, j int) int { return priority(buffers[j]) - priority(buffers[i]) })
		places, end := make([]int, len(buffers)), 0
		place(buffers, order, places)
		for i, b := range buffers {
			end = max(end, places[i]+b.Size)
		}
		if offsets == nil || end < size {
			offsets, size = places, end
		}
	}
	try(inTurn, func(b Buffer) int { return -b.First })
	if len(buffers) <= maxExact {
		// No one order packs best.
		try(lowestFit, func(b Buffer) int { return b.Size })
		try(lowestFit, func(b Buffer) int { return b.Last - b.First })
		try(lowestFit, func(b Buffer) int { return b.Size * (b.Last - b.First + 1) })
	}
	return offsets, size
}

// Peak returns the most bytes that are needed at once, which no arena can be smaller than.
func Peak(buffers []Buffer) (peak int) {
	steps := 0
	for _, b := range buffers {
		steps = max(steps, b.Last+1)
	}
	changes := make([]int, steps+1)
	for _, b := range buffers {
		changes[b.First] += b.Size
		changes[b.Last+1] -= b.Size
	}
	inUse := 0
	for _, change := range changes {
		inUse += change
		peak = max(peak, inUse)
	}
	return peak
}

// lowestFit gives each buffer the lowest place that is free for its whole life.
func lowestFit(buffers []Buffer, order, offsets []int) {
	var placed []int // by offset
	for _, i := range order {
		b, at := buffers[i], 0
		for _, j := range placed {
			if other := buffers[j]; other.First <= b.Last && b.First <= other.Last {
				if offsets[j] >= at+b.Size {
					break
				}
				at = max(at, offsets[j]+other.Size)
			}
		}
		offsets[i] = at
		index, _ := slices.BinarySearchFunc(placed, at, func(j, at int) int { return offsets[j] - at })
		placed = slices.Insert(placed, index, i)
	}
}

// inTurn gives each buffer, as its life begins, the smallest gap that holds it.
func inTurn(buffers []Buffer, order, offsets []int) {
	ending := slices.Clone(order)
	slices.SortStableFunc(ending, func(i, j int) int { return buffers[i].Last - buffers[j].Last })
	free := gaps{{0, math.MaxInt}}
	for _, i := range order {
		for ; buffers[ending[0]].Last < buffers[i].First; ending = ending[1:] {
			free.give(offsets[ending[0]], buffers[ending[0]].Size)
		}
		offsets[i] = free.take(buffers[i].Size)
	}
}

// gaps is the free memory, in order. No two touch, and the last has no end.
type gaps []gap

type gap struct{ start, end int }

func (g *gaps) take(size int) int {
	best := len(*g) - 1
	for i, free := range *g {
		if room := free.end - free.start; room >= size && room < (*g)[best].end-(*g)[best].start {
			best = i
		}
	}
	chosen := &(*g)[best]
	start := chosen.start
	if chosen.start += size; chosen.start == chosen.end {
		*g = slices.Delete(*g, best, best+1)
	}
	return start
}

func (g *gaps) give(start, size int) {
	end := start + size
	next := sort.Search(len(*g), func(i int) bool { return (*g)[i].start >= end })
	first := next
	if next > 0 && (*g)[next-1].end == start {
		first, start = next-1, (*g)[next-1].start
	}
	if (*g)[next].start == end {
		next, end = next+1, (*g)[next].end
	}
	*g = slices.Replace(*g, first, next, gap{start, end})
}
