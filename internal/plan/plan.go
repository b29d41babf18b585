// Package plan places buffers in one arena, so that those whose lifetimes do not overlap share memory.
package plan

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Buffer is memory that is needed from step First to step Last, both included.
type Buffer struct{ Size, First, Last int }

// maxExact is the most buffers that are placed by size, which takes quadratic time.
const maxExact = 1500

// Offsets returns where each buffer starts, and the size of the arena.
func Offsets(buffers []Buffer) (offsets []int, size int) {
	buffers = slices.Clone(buffers)
	order := make([]int, len(buffers))
	for i := range buffers {
		order[i] = i
		buffers[i].Size = (buffers[i].Size + mem.Alignment - 1) / mem.Alignment * mem.Alignment
	}
	offsets = make([]int, len(buffers))
	if len(buffers) <= maxExact {
		slices.SortStableFunc(order, func(i, j int) int { return buffers[j].Size - buffers[i].Size })
		largestFirst(buffers, order, offsets)
	} else {
		slices.SortStableFunc(order, func(i, j int) int { return buffers[i].First - buffers[j].First })
		inTurn(buffers, order, offsets)
	}
	for i, b := range buffers {
		size = max(size, offsets[i]+b.Size)
	}
	return offsets, size
}

// largestFirst gives each buffer the lowest place that is free for its whole life.
func largestFirst(buffers []Buffer, order, offsets []int) {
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

// inTurn hands a buffer the place of one of its size that has ended. Graphs this large repeat a
// few sizes, as an unrolled recurrence does.
func inTurn(buffers []Buffer, order, offsets []int) {
	ending := slices.Clone(order)
	slices.SortStableFunc(ending, func(i, j int) int { return buffers[i].Last - buffers[j].Last })
	free, end := map[int][]int{}, 0
	for _, i := range order {
		b := buffers[i]
		for ; buffers[ending[0]].Last < b.First; ending = ending[1:] {
			size := buffers[ending[0]].Size
			free[size] = append(free[size], offsets[ending[0]])
		}
		if places := free[b.Size]; len(places) > 0 {
			offsets[i], free[b.Size] = places[len(places)-1], places[:len(places)-1]
		} else {
			offsets[i], end = end, end+b.Size
		}
	}
}
