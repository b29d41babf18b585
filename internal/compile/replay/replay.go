// Package replay fits a program into less memory. It cuts the forward pass into segments, keeps what
// passes from one to the next, and repeats a segment's steps when the backward pass needs its buffers.
//
// It repeats whole steps, after fusion. So every value is rounded and summed as it was the first
// time, and the results keep their bits. No step is repeated twice.
package replay

import (
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/compile/plan"
)

// Program is steps that use numbered buffers. A buffer is read only after all its writes.
type Program struct {
	Steps []Step
	// Sizes holds that of each buffer.
	Sizes []int
	// Forward is the number of steps before the backward pass.
	Forward int
}

// Step is the buffers that one step uses. One that it writes is not among its Reads.
type Step struct {
	Reads, Writes []int
	// Once marks a step that cannot be repeated.
	Once bool
}

// Plan is a program with repeated steps, and its arena.
type Plan struct {
	Runs []Run
	// Copies is memory for the buffers. The first ones are the program's own, in their order.
	Copies  []plan.Buffer
	Offsets []int
	Size    int
}

// Run is one execution of a step.
type Run struct {
	Step     int
	Repeated bool
	// Copy gives the index in Plan.Copies for each buffer of the step.
	Copy map[int]int
}

// Fit returns a plan whose arena is within the budget, with about as few repeated steps as can be.
// If it finds none, it returns its smallest. The plans that it tries do not depend on the budget, so
// the size of that one is the least budget that it meets.
func Fit(p Program, budget int) *Plan {
	u := usageOf(p)
	var tried []*Plan
	for _, cuts := range u.ladder() {
		candidate := u.schedule(cuts)
		if candidate.Size <= budget {
			if candidate.place(); candidate.Size <= budget {
				return candidate
			}
		}
		tried = append(tried, candidate)
	}
	// Placing is slow, and can only add to a size.
	for {
		least := slices.MinFunc(tried, func(a, b *Plan) int { return a.Size - b.Size })
		if least.Offsets != nil {
			return least
		}
		least.place()
	}
}

func (p *Plan) place() { p.Offsets, p.Size = plan.Offsets(p.Copies) }

// scheduler makes the plan for some cuts.
type scheduler struct {
	*usage
	Plan
	kept []bool
	// again is the second copy of each buffer that is not kept, or 0.
	again    []int
	repeated []bool
}

// schedule returns a plan that is not placed yet. Its size is the most bytes that are in use at once.
func (u *usage) schedule(cuts []int) *Plan {
	s := &scheduler{usage: u, kept: u.keptBy(cuts), again: make([]int, len(u.Sizes)), repeated: make([]bool, u.Forward)}
	for buffer := range u.Sizes {
		s.newCopy(buffer)
	}
	for i, step := range u.Steps {
		if i < u.Forward {
			s.add(i, false, func(buffer int) int { return buffer })
			continue
		}
		for _, earlier := range s.needs(step) {
			s.repeat(earlier)
		}
		s.add(i, false, s.current)
	}
	s.Size = plan.Peak(s.Copies)
	return &s.Plan
}

func (s *scheduler) newCopy(buffer int) int {
	s.Copies = append(s.Copies, plan.Buffer{Size: s.Sizes[buffer], First: -1})
	return len(s.Copies) - 1
}

// current returns the copy of a buffer that the backward pass reads.
func (s *scheduler) current(buffer int) int {
	if s.kept[buffer] {
		return buffer
	}
	if s.again[buffer] == 0 {
		s.again[buffer] = s.newCopy(buffer)
	}
	return s.again[buffer]
}

// needs returns, in their order, the steps that must be repeated before one of the backward pass.
func (s *scheduler) needs(step Step) []int {
	needed := map[int]bool{}
	for pending := slices.Clone(step.Reads); len(pending) > 0; pending = pending[1:] {
		if s.kept[pending[0]] {
			continue
		}
		for _, writer := range s.writers[pending[0]] {
			if !s.repeated[writer] {
				s.repeated[writer], needed[writer] = true, true
				// Its other results must be whole too, since it is not repeated again.
				pending = append(append(pending, s.Steps[writer].Reads...), s.Steps[writer].Writes...)
			}
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

func (s *scheduler) repeat(index int) {
	s.add(index, true, func(buffer int) int {
		if s.kept[buffer] && slices.Contains(s.Steps[index].Writes, buffer) {
			return s.newCopy(buffer) // which nobody reads; the step may add to what is there
		}
		return s.current(buffer)
	})
}

func (s *scheduler) add(index int, repeated bool, copyOf func(buffer int) int) {
	run := Run{Step: index, Repeated: repeated, Copy: map[int]int{}}
	for _, buffer := range slices.Concat(s.Steps[index].Reads, s.Steps[index].Writes) {
		run.Copy[buffer] = copyOf(buffer)
		life := &s.Copies[run.Copy[buffer]]
		if life.First < 0 {
			life.First = len(s.Runs)
		}
		life.Last = len(s.Runs)
	}
	s.Runs = append(s.Runs, run)
}
