package replay

import (
	"math"
	"slices"
)

// usage is when a program's buffers are written and read.
type usage struct {
	Program
	// By buffer: the steps that write it, and the last of the forward pass that names it.
	writers     [][]int
	lastForward []int
	// By step: the buffers that it is the first to write, and the last of the forward pass to name.
	born, ended [][]int
	// saved[i] is the bytes that the first i steps leave for the backward pass.
	saved []int
}

func usageOf(p Program) *usage {
	u := &usage{
		Program: p, writers: make([][]int, len(p.Sizes)), lastForward: make([]int, len(p.Sizes)),
		born: make([][]int, p.Forward), ended: make([][]int, p.Forward), saved: make([]int, p.Forward+1),
	}
	inBackward := make([]bool, len(p.Sizes))
	for i, step := range p.Steps {
		for _, buffer := range step.Writes {
			u.writers[buffer] = append(u.writers[buffer], i)
		}
		for _, buffer := range slices.Concat(step.Reads, step.Writes) {
			if i < p.Forward {
				u.lastForward[buffer] = i
			} else {
				inBackward[buffer] = true
			}
		}
	}
	for buffer, writers := range u.writers {
		if len(writers) > 0 && writers[0] < p.Forward {
			u.born[writers[0]] = append(u.born[writers[0]], buffer)
			u.ended[u.lastForward[buffer]] = append(u.ended[u.lastForward[buffer]], buffer)
		}
	}
	for i, born := range u.born {
		u.saved[i+1] = u.saved[i]
		for _, buffer := range born {
			if inBackward[buffer] {
				u.saved[i+1] += p.Sizes[buffer]
			}
		}
	}
	return u
}

// ladder returns different lists of cuts, for ever less memory. The first has none. A cut is the
// number of steps before it.
func (u *usage) ladder() [][]int {
	const rungs, descent = 150, 0.97 // down to a hundredth
	ladder := [][]int{nil}
	for rung := 1; rung <= rungs; rung++ {
		cuts := u.cuts(int(float64(u.saved[u.Forward]) * math.Pow(descent, float64(rung))))
		if !slices.Equal(cuts, ladder[len(ladder)-1]) {
			ladder = append(ladder, cuts)
		}
	}
	return ladder
}

// cuts aims to keep within a limit what a segment saves, with all that crosses the cuts before it.
func (u *usage) cuts(limit int) (cuts []int) {
	// Segments that are shorter still would only add to what crosses.
	const leastShare = 8
	for start, held := 0, 0; ; {
		room := max(limit-held, limit/leastShare)
		if u.saved[u.Forward]-u.saved[start] <= room {
			return cuts
		}
		cut, crossing := u.nextCut(start, room)
		if cut == u.Forward {
			return cuts
		}
		cuts, start, held = append(cuts, cut), cut, held+crossing
	}
}

// nextCut ends a segment as soon as the rest fits, or else where least crosses for what it saves.
func (u *usage) nextCut(start, room int) (best, bestCrossing int) {
	best, crossing, bestShare := u.Forward, 0, math.Inf(1)
	for cut := start + 1; cut < u.Forward; cut++ {
		for _, buffer := range u.born[cut-1] {
			crossing += u.Sizes[buffer]
		}
		for _, buffer := range u.ended[cut-1] {
			if u.writers[buffer][0] >= start {
				crossing -= u.Sizes[buffer]
			}
		}
		saved := u.saved[cut] - u.saved[start]
		switch share := float64(crossing) / float64(saved); {
		case saved == 0:
		case saved > room && best < u.Forward:
			return best, bestCrossing
		case crossing+u.saved[u.Forward]-u.saved[cut] <= room:
			return cut, crossing
		case share <= bestShare:
			best, bestCrossing, bestShare = cut, crossing, share
		}
	}
	return best, bestCrossing
}

// keptBy says which buffers are not computed again: those that cross a cut, those of the last
// segment and of the backward pass, and those that cannot be.
func (u *usage) keptBy(cuts []int) []bool {
	kept := make([]bool, len(u.Sizes))
	for buffer, writers := range u.writers {
		if len(writers) == 0 || slices.ContainsFunc(writers, func(i int) bool { return i >= u.Forward || u.Steps[i].Once }) {
			kept[buffer] = true
			continue
		}
		next, _ := slices.BinarySearch(cuts, writers[0]+1)
		kept[buffer] = next == len(cuts) || cuts[next] <= u.lastForward[buffer]
	}
	return kept
}
