// Package runner runs an executable on a device.
package runner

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

// Instance is an executable with memory on a device, which it takes in its first run. It serves one
// goroutine at a time.
type Instance struct {
	*compile.Executable
	// Times, unless nil, adds up the time that each step has taken.
	Times []time.Duration
	// AfterStep, unless nil, is called when each step has been issued. It must be set before the first run.
	AfterStep func(index int)

	device  kernel.Device
	callees kernel.Callees
	ports   []port
	slots   kernel.Slots
	flags   []uint32

	// mirrored is the ports that have a place in the mirror, in its order.
	mirrored   []int
	flagOffset int
	parts      []kernel.Part

	arena, frozen, mirror mem.Buffer
	setup, steps          []batch
	// loaded says that the device has the steps, and setUp that the frozen copies are current.
	loaded, setUp, laidOut bool
}

// batch is steps that the device runs in one go.
type batch struct {
	kernel.Sequence
	steps []compile.Step
}

// New returns an instance whose ports are not bound yet.
func New(e *compile.Executable, device kernel.Device, callees kernel.Callees) *Instance {
	return &Instance{
		Executable: e, device: device, callees: callees,
		ports: make([]port, len(e.Ports)), slots: make(kernel.Slots, e.SlotCount()), flags: make([]uint32, len(e.Checked)),
	}
}

// TimeSteps makes every run add to Times. It must come before the first.
func (in *Instance) TimeSteps() { in.Times = make([]time.Duration, len(in.Steps)) }

// Inherit takes over the memory of an instance on the same device, and closes that.
func (in *Instance) Inherit(old *Instance) {
	in.arena, old.arena = old.arena, mem.Buffer{}
	in.frozen, old.frozen = old.frozen, mem.Buffer{}
	old.Close()
}

// Thaw makes the next run copy the frozen inputs again.
func (in *Instance) Thaw() { in.setUp = false }

// Close frees what the instance holds on its device. Another run would take it anew.
func (in *Instance) Close() {
	for _, b := range append(in.setup, in.steps...) {
		b.Close()
	}
	in.free(&in.arena)
	in.free(&in.frozen)
	in.free(&in.mirror)
	in.setup, in.steps, in.loaded, in.setUp, in.laidOut = nil, nil, false, false, false
}

func (in *Instance) free(b *mem.Buffer) {
	in.device.Free(*b)
	*b = mem.Buffer{}
}

// reserve makes b at least size bytes of the device's memory.
func (in *Instance) reserve(b *mem.Buffer, size int) (err error) {
	if b.Len < size {
		in.free(b)
		*b, err = in.device.Alloc(mem.Bytes, size)
	}
	return err
}

func (in *Instance) place(region compile.Region, memory *mem.Buffer) error {
	if err := in.reserve(memory, region.Size); err != nil {
		return err
	}
	for i, slot := range region.Slots {
		in.slots[slot] = memory.Slice(region.Offsets[i], 0).Data
	}
	return nil
}

func (in *Instance) load() (err error) {
	if err := in.place(in.Arena, &in.arena); err != nil {
		return fmt.Errorf("the activations: %w", err)
	}
	if err := in.place(in.Frozen, &in.frozen); err != nil {
		return fmt.Errorf("the copies of the frozen inputs: %w", err)
	}
	if in.setup, err = in.batches(in.Setup, len(in.Setup)); err != nil {
		return err
	}
	size := len(in.Steps)
	if in.Times != nil || in.AfterStep != nil {
		size = 1
	}
	in.steps, err = in.batches(in.Steps, size)
	return err
}

// batches returns those that were loaded, also after an error.
func (in *Instance) batches(all []compile.Step, size int) (batches []batch, err error) {
	for steps := range slices.Chunk(all, max(size, 1)) {
		code := make([]kernel.Step, len(steps))
		for i, step := range steps {
			code[i] = step.Code
		}
		sequence, err := in.device.Load(code, len(in.slots), in.callees)
		if err != nil {
			return batches, blame(err, steps)
		}
		batches = append(batches, batch{sequence, steps})
	}
	return batches, nil
}

// blame names the node whose step has failed.
func blame(err error, steps []compile.Step) error {
	if failed, ok := errors.AsType[*kernel.StepError](err); ok {
		return fmt.Errorf("node %s: %w", steps[failed.Index].Values[0].Origin.Name, failed.Err)
	}
	return err
}

// Run computes the outputs. Every port must be bound.
func (in *Instance) Run() (err error) {
	defer bug.Recover(&err)
	if !in.loaded {
		if err := in.load(); err != nil {
			in.Close()
			return err
		}
		in.loaded = true
	}
	err = errors.Join(in.issue(), blame(in.device.Wait(), in.Steps))
	in.setUp = err == nil
	return err
}

func (in *Instance) issue() error {
	if err := in.sendInputs(); err != nil {
		return err
	}
	if !in.setUp {
		if err := in.run(in.setup, nil, nil); err != nil {
			return err
		}
	}
	in.device.Clear(in.deviceFlags())
	if err := in.run(in.steps, in.Times, in.AfterStep); err != nil {
		return err
	}
	in.fetchOutputs()
	return nil
}

func (in *Instance) run(batches []batch, times []time.Duration, after func(int)) error {
	for i, b := range batches {
		start := time.Now()
		if err := b.Run(in.slots); err != nil {
			return blame(err, b.steps)
		}
		if times != nil {
			times[i] += time.Since(start)
		}
		if after != nil {
			after(i)
		}
	}
	return nil
}
