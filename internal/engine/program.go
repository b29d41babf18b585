package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Program is an executable that is loaded on a device, which happens in its first run. It serves one
// goroutine at a time.
type Program struct {
	*compile.Executable
	// Times, unless nil, adds up the time that each step has taken.
	Times []time.Duration
	// AfterStep, unless nil, is called when each step has been issued. It must be set before the first run.
	AfterStep func(index int)

	engine  *Engine
	device  kernel.Device
	callees kernel.Callees
	ports   []port
	slots   kernel.Slots
	flags   []uint32

	// mirrored is the ports that have a place in the mirror, in its order.
	mirror     mem.Buffer
	mirrored   []int
	flagOffset int
	parts      []kernel.Part

	// arena is nil unless the program owns one.
	arena   *arena
	copies  []*frozenCopy
	batches []batch
	// loaded says that the device has the steps, and current that the frozen copies are up to date.
	loaded, current, laidOut bool
}

// batch is steps that the device runs in one go.
type batch struct {
	kernel.Sequence
	steps []compile.Step
}

// NewProgram returns a program whose ports are not bound yet.
func (e *Engine) NewProgram(x *compile.Executable, callees kernel.Callees) *Program {
	return &Program{
		Executable: x, engine: e, device: e.Device, callees: callees,
		ports: make([]port, len(x.Ports)), slots: make(kernel.Slots, x.SlotCount()), flags: make([]uint32, len(x.Checked)),
	}
}

// TimeSteps makes every run add to Times. It must come before the first.
func (p *Program) TimeSteps() { p.Times = make([]time.Duration, len(p.Steps)) }

// Routines names the machine code that the device has made for a step whose time is taken.
func (p *Program) Routines(step int) []string {
	if !p.loaded || p.Times == nil {
		return nil
	}
	if generated, ok := p.batches[step].Sequence.(kernel.Generated); ok {
		return generated.Routines()
	}
	return nil
}

// Thaw makes the next run look at the frozen inputs again.
func (p *Program) Thaw() { p.current = false }

// Close frees what the program holds on its device. Another run would take it anew.
func (p *Program) Close() {
	for _, b := range p.batches {
		b.Close()
	}
	p.engine.memory.arenas.leave(p.device, &p.arena)
	p.releaseCopies()
	p.device.Free(p.mirror)
	p.mirror, p.batches = mem.Buffer{}, nil
	p.loaded, p.current, p.laidOut = false, false, false
}

func (p *Program) load() error {
	size := max(1, len(p.Steps))
	if p.Times != nil || p.AfterStep != nil {
		size = 1
	}
	for steps := range slices.Chunk(p.Steps, size) {
		sequence, err := p.device.Load(compile.CodeOf(steps), len(p.slots), p.callees)
		if err != nil {
			p.Close()
			return blame(err, steps)
		}
		p.batches = append(p.batches, batch{sequence, steps})
	}
	p.loaded = true
	return nil
}

// blame names the node whose step has failed.
func blame(err error, steps []compile.Step) error {
	if err == nil {
		return nil
	}
	var failed *kernel.StepError
	if !errors.As(err, &failed) {
		return err
	}
	v := steps[failed.Index].Values[0]
	if v.Backward {
		return fmt.Errorf("the backward pass of node %s: %w", v.Origin.Name, failed.Err)
	}
	return fmt.Errorf("node %s: %w", v.Origin.Name, failed.Err)
}

// Run computes the outputs. Every port must be bound.
func (p *Program) Run() error {
	if err := p.Start(); err != nil {
		return err
	}
	return p.Wait()
}

// Wait returns when the outputs are there.
func (p *Program) Wait() error {
	err := blame(p.device.Wait(), p.Steps)
	p.current = p.current && err == nil
	return err
}

// Start is Run, but an accelerator may only queue the work. Whoever waits for that next learns of a failure.
func (p *Program) Start() (err error) {
	defer bug.Recover(&err)
	if !p.loaded {
		if err := p.load(); err != nil {
			return err
		}
	}
	if p.Arena.Size > 0 {
		borrowed, err := p.engine.memory.arenas.borrow(p.device, p.Arena.Size, &p.arena)
		if err != nil {
			return fmt.Errorf("the activations: %w", err)
		}
		defer p.giveBack(borrowed)
		for i, slot := range p.Arena.Slots {
			p.slots[slot] = borrowed.buffer.Slice(p.Arena.Offsets[i], 0).Data
		}
	}
	err = p.issue()
	if p.current = err == nil; err != nil {
		return errors.Join(err, p.Wait())
	}
	return nil
}

// giveBack forgets the addresses in an arena, which would keep it alive.
func (p *Program) giveBack(borrowed *arena) {
	for _, slot := range p.Arena.Slots {
		p.slots[slot] = nil
	}
	p.engine.memory.arenas.giveBack(borrowed)
}

func (p *Program) issue() error {
	if err := p.sendInputs(); err != nil {
		return err
	}
	if !p.current && len(p.Setup) > 0 {
		if err := p.setUp(); err != nil {
			return err
		}
	}
	p.device.Clear(p.deviceFlags())
	for i, b := range p.batches {
		start := time.Now()
		if err := b.Run(p.slots); err != nil {
			return blame(err, b.steps)
		}
		if p.Times != nil {
			p.Times[i] += time.Since(start)
		}
		if p.AfterStep != nil {
			p.AfterStep(i)
		}
	}
	p.fetchOutputs()
	return nil
}
