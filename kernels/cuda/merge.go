package cuda

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// merger puts small kernels that do not depend on each other in one launch. Such a kernel waits until
// another call needs it, and then takes along all that are ready.
type merger struct {
	calls []call
	// waitsFor holds earlier calls.
	waitsFor [][]int
	isDone   []bool
	// pending is the small kernels that are not done, in their order.
	pending []int
	merged  []call
}

// mergeReach bounds the pending kernels that one launch looks at, so that a long program takes linear time.
const mergeReach = 1024

func isSmall(c call) bool { return c.kernel != nil && c.kernel.IsSmall() }

// merge reorders the calls, and counts the lives of the temporaries in those.
func (p *planner) merge() {
	m := &merger{calls: p.calls, waitsFor: p.dependences(), isDone: make([]bool, len(p.calls))}
	for i, c := range p.calls {
		if isSmall(c) {
			m.pending = append(m.pending, i)
		}
	}
	for i, c := range p.calls {
		if !isSmall(c) {
			m.issue(i)
		}
	}
	for i := range p.calls {
		m.issue(i)
	}
	p.calls = m.merged
	for i, c := range slices.Backward(p.calls) {
		for _, slot := range c.temporaries {
			p.temporaries[slot-p.firstTemporary()].First = i
		}
	}
	for i, c := range p.calls {
		for _, slot := range c.temporaries {
			p.temporaries[slot-p.firstTemporary()].Last = i
		}
	}
}

// dependences keeps in their order the calls that use one temporary, and those of a step, but for copies that follow each other. A step on the host keeps its turn.
func (p *planner) dependences() [][]int {
	waitsFor := make([][]int, len(p.calls))
	earlier := make([][]int, len(p.steps))
	// previous is the step's latest call that is no copy.
	lastUser, lastOnHost, previous := map[int]int{}, -1, -1
	for i, c := range p.calls {
		isWritten := func(o kernel.Operand) bool { return p.order.IsWritten[o.Slot] }
		switch {
		case previous >= 0:
			waitsFor[i] = []int{previous}
		case c.copies != nil && !slices.ContainsFunc(c.copies, isWritten):
			// A weight can be copied at any time, but its copy takes room from then on.
			if early, _ := slices.BinarySearchFunc(p.calls, c.step-reach, func(other call, step int) int { return other.step - step }); early > 0 {
				waitsFor[i] = []int{early - 1}
			}
		default:
			waitsFor[i] = slices.Clone(earlier[c.step])
		}
		if c.copies == nil {
			previous = i
		}
		waitsFor[i] = append(waitsFor[i], slices.Concat(earlier[c.step+1:][:c.tails]...)...)
		for _, slot := range c.temporaries {
			if user, isUsed := lastUser[slot]; isUsed && user != i {
				waitsFor[i] = append(waitsFor[i], user)
			}
			lastUser[slot] = i
		}
		if lastOnHost >= 0 {
			waitsFor[i] = append(waitsFor[i], lastOnHost)
		}
		if needsHost(p.steps[c.step]) {
			for other := lastOnHost + 1; other < i; other++ {
				waitsFor[i] = append(waitsFor[i], other)
			}
			lastOnHost = i
		}
		if i+1 == len(p.calls) || p.calls[i+1].step != c.step {
			for _, later := range slices.Concat(p.order.After[c.step:][:1+c.tails]...) {
				earlier[later] = append(earlier[later], i)
			}
			previous = -1
		}
	}
	return waitsFor
}

// issue makes a call, after all that it waits for.
func (m *merger) issue(i int) {
	for _, other := range m.waitsFor[i] {
		if !m.isDone[other] {
			m.issue(other)
		}
	}
	if m.isDone[i] {
		return
	}
	c, members := m.calls[i], []int{i}
	if isSmall(c) {
		for _, other := range m.pending[:min(len(m.pending), mergeReach)] {
			if other != i && m.isReady(other) && c.kernel.Absorb(m.calls[other].kernel) {
				members, c.temporaries = append(members, other), append(c.temporaries, m.calls[other].temporaries...)
			}
		}
	}
	for _, member := range members {
		m.isDone[member] = true
	}
	m.pending = slices.DeleteFunc(m.pending, func(other int) bool { return m.isDone[other] })
	m.merged = append(m.merged, c)
}

func (m *merger) isReady(i int) bool {
	return !slices.ContainsFunc(m.waitsFor[i], func(other int) bool { return !m.isDone[other] })
}
