package compile

import (
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// Executable is steps, and a plan of the memory that they use. It never changes, so any number of
// instances may run it at once.
//
// The steps find memory by slot. The ports come first, then the flags, then the buffers of the regions.
type Executable struct {
	Ports []Port
	// Setup makes the copies of the frozen inputs, and Steps is a run.
	Setup, Steps []Step
	// Arena holds the values of a run, and Frozen the copies that Setup makes.
	Arena, Frozen Region
	// Checked is the value that each word of the flags reports on.
	Checked []*ir.Value
}

// Port is memory that the caller provides.
type Port struct {
	// Size is in bytes. It is 0 for a port that nothing uses.
	Size                  int
	Read, Written, Frozen bool
}

// Step is one kernel, and the values that it computes.
type Step struct {
	Code   kernel.Step
	Values []*ir.Value
}

// Region is buffers in one allocation.
type Region struct {
	Size           int
	Slots, Offsets []int
}

// FlagSlot is the slot of the words in which steps report Inf and NaN.
func (e *Executable) FlagSlot() int { return len(e.Ports) }

// SlotCount is the number of slots.
func (e *Executable) SlotCount() int {
	return len(e.Ports) + 1 + len(e.Arena.Slots) + len(e.Frozen.Slots)
}

// Workspace is the bytes that a device needs beside the arena. That takes about as long as planning the steps.
func (e *Executable) Workspace(device kernel.Device) int {
	stager, ok := device.(kernel.Stager)
	if !ok {
		return 0
	}
	const apart = 1 << 40 // which is more than any slot holds
	addresses := make([]int, e.SlotCount())
	for slot := range addresses {
		addresses[slot] = (1 + slot) * apart
	}
	for i, slot := range e.Arena.Slots {
		addresses[slot] = e.Arena.Offsets[i]
	}
	return stager.Workspace(CodeOf(e.Steps), addresses)
}

// CodeOf returns that of each step.
func CodeOf(steps []Step) []kernel.Step {
	code := make([]kernel.Step, len(steps))
	for i, step := range steps {
		code[i] = step.Code
	}
	return code
}

// LastSteps returns, for each port, the index of the last step that names it.
func (e *Executable) LastSteps() []int {
	last := make([]int, len(e.Ports))
	for i, step := range e.Steps {
		for _, operand := range step.Code.Operands() {
			if operand.Slot < len(last) {
				last[operand.Slot] = i
			}
		}
	}
	return last
}

// String lists the values of each step.
func (e *Executable) String() string {
	var text strings.Builder
	list := func(kind string, steps []Step) {
		for i, step := range steps {
			fmt.Fprintf(&text, "%s %d:", kind, i)
			for _, v := range step.Values {
				fmt.Fprintf(&text, " %s(%%%d)", v.Name(), v.ID)
			}
			fmt.Fprintln(&text)
		}
	}
	list("setup", e.Setup)
	list("kernel", e.Steps)
	fmt.Fprintf(&text, "arena: %d bytes\n", e.Arena.Size)
	return text.String()
}
