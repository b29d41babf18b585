package program

import (
	"fmt"
	"time"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Program is a compiled graph with its memory. It serves one goroutine at a time.
type Program struct {
	Steps []Step
	// Timed makes Run add to the Time of each step.
	Timed bool

	backend       kernel.Backend
	remote        *remote
	ports         int
	slots         kernel.Slots
	arena, frozen region
	// setup makes the copies of frozen inputs.
	setup []Step
	ready bool

	checked []*ir.Value
	flags   []uint32
}

// Step is one kernel, and the values that it computes.
type Step struct {
	Code   kernel.Step
	Values []*ir.Value
	Time   time.Duration
	run    func(kernel.Slots) error
}

// region is buffers in one allocation, which is made for the first run.
type region struct {
	slots, offsets []int
	size           int
	memory         mem.Buffer
}

func (r *region) allocate(slots kernel.Slots) {
	if r.memory.Len < r.size {
		r.memory = mem.Alloc(mem.Bytes, r.size)
	}
	for i, slot := range r.slots {
		slots[slot] = r.memory.Slice(r.offsets[i], 0).Data
	}
}

// Memory returns the bytes that a run needs for its values, and those of the frozen copies.
func (p *Program) Memory() (activations, frozen int) { return p.arena.size, p.frozen.size }

// Inherit takes over the memory of a program that will not run again.
func (p *Program) Inherit(old *Program) {
	p.arena.memory, p.frozen.memory = old.arena.memory, old.frozen.memory
}

// Bind gives a port its memory, which must be dense and of the port's type.
func (p *Program) Bind(port int, b mem.Buffer) {
	if port < p.ports { // or else nothing uses it
		p.slots[port] = b.Data
	}
}

// Thaw makes the next run copy the frozen inputs again.
func (p *Program) Thaw() { p.ready = false }

// Run computes the outputs. Every port must be bound.
func (p *Program) Run() error {
	if p.remote != nil {
		return p.remote.run(p)
	}
	if !p.ready {
		p.arena.allocate(p.slots)
		p.frozen.allocate(p.slots)
		if err := p.runSteps(p.setup); err != nil {
			return err
		}
		p.ready = true
	}
	clear(p.flags)
	return p.runSteps(p.Steps)
}

func (p *Program) runSteps(steps []Step) error {
	for i := range steps {
		step := &steps[i]
		if step.run == nil {
			step.run = p.backend.Compile(step.Code)
		}
		var start time.Time
		if p.Timed {
			start = time.Now()
		}
		if err := step.run(p.slots); err != nil {
			return fmt.Errorf("%q: %w", step.Values[0].Origin.Name, err)
		}
		if p.Timed {
			step.Time += time.Since(start)
		}
	}
	return nil
}
