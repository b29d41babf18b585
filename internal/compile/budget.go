package compile

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/compile/replay"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// fit repeats steps so that the arena and the device's workspace are within a budget, or else as small as they can be.
// sizes holds those of the arena's buffers.
func (e *Executable) fit(budget int, sizes []int, device kernel.Device) {
	whole, allowed := *e, -1
	// Repeated steps may need a larger workspace, which leaves less for the arena.
	for workspace := e.Workspace(device); workspace > allowed && e.Arena.Size+workspace > budget; workspace = e.Workspace(device) {
		*e, allowed = whole, workspace
		e.fitArena(max(1, budget-workspace), sizes)
	}
}

func (e *Executable) fitArena(budget int, sizes []int) {
	bufferOf := make(map[int]int, len(sizes))
	for buffer, slot := range e.Arena.Slots {
		bufferOf[slot] = buffer
	}
	fitted := replay.Fit(e.replayProgram(bufferOf, sizes), budget)
	if fitted.Size >= e.Arena.Size {
		return
	}
	for len(e.Arena.Slots) < len(fitted.Copies) {
		e.Arena.Slots = append(e.Arena.Slots, e.SlotCount())
	}
	e.Arena.Offsets, e.Arena.Size = fitted.Offsets, fitted.Size
	steps := make([]Step, len(fitted.Runs))
	for i, run := range fitted.Runs {
		steps[i] = e.Steps[run.Step]
		if run.Repeated {
			steps[i].Code = kernel.WithoutChecks(steps[i].Code)
		}
		steps[i].Code = kernel.Moved(steps[i].Code, func(slot int) int {
			if buffer, inArena := bufferOf[slot]; inArena {
				return e.Arena.Slots[run.Copy[buffer]]
			}
			return slot
		})
	}
	e.Steps = steps
}

func (e *Executable) replayProgram(bufferOf map[int]int, sizes []int) replay.Program {
	inArena := func(slots []int) (buffers []int) {
		for _, slot := range slots {
			if buffer, found := bufferOf[slot]; found && !slices.Contains(buffers, buffer) {
				buffers = append(buffers, buffer)
			}
		}
		return buffers
	}
	p := replay.Program{Sizes: sizes}
	for i, step := range e.Steps {
		reads, writes := kernel.Access(step.Code)
		reads = slices.DeleteFunc(reads, func(slot int) bool { return slices.Contains(writes, slot) })
		p.Steps = append(p.Steps, replay.Step{Reads: inArena(reads), Writes: inArena(writes), Once: !step.Values[0].IsGathered() && !e.canRepeat(step.Code)})
		if p.Forward == i && !slices.ContainsFunc(step.Values, func(v *ir.Value) bool { return v.Backward }) {
			p.Forward++
		}
	}
	return p
}

// canRepeat is false for foreign code, which may have state, and for a step that adds to a port.
func (e *Executable) canRepeat(step kernel.Step) bool {
	if call, ok := step.(*kernel.Call); ok && call.Callee != kernel.CopyBytes {
		return false
	}
	return !slices.ContainsFunc(step.Operands(), func(o kernel.Operand) bool {
		return o.Slot < len(e.Ports) && e.Ports[o.Slot].Read && e.Ports[o.Slot].Written
	})
}
