package runner

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// port is bound to memory of the device's, or else to memory of the host's. For that it has a place
// in the mirror, which is filled before a run or read after it.
type port struct {
	resident, host unsafe.Pointer
	// offset is that place, if mirrored.
	offset   int
	mirrored bool
}

// Uses reports whether a run reads or writes a port.
func (in *Instance) Uses(number int) bool { return number < len(in.Ports) && in.Ports[number].Size > 0 }

// Bind gives a port memory of the host's, which must be dense and of the port's type.
func (in *Instance) Bind(number int, b mem.Buffer) {
	if in.device.SharesHostMemory() {
		in.BindResident(number, b)
	} else if in.Uses(number) {
		in.ports[number].resident, in.ports[number].host = nil, b.Data
	}
}

// BindResident gives a port memory of the device's.
func (in *Instance) BindResident(number int, b mem.Buffer) {
	if in.Uses(number) {
		in.ports[number].resident, in.ports[number].host = b.Data, nil
	}
}

// The mirror holds these kinds of port in turn, and then the flags. So a run is one upload and one download.
const (
	frozenPort = iota
	inputPort
	accumulatedPort
	outputPort
	portKinds
)

func kindOf(p compile.Port) int {
	switch {
	case p.Read && p.Written:
		return accumulatedPort
	case p.Written:
		return outputPort
	case p.Frozen:
		return frozenPort
	}
	return inputPort
}

// layOut gives places to the ports that are bound to the host, unless they have them.
func (in *Instance) layOut() error {
	if in.laidOut && !slices.ContainsFunc(in.ports, func(p port) bool { return p.mirrored != (p.host != nil) }) {
		return nil
	}
	in.mirrored, in.laidOut, in.setUp = in.mirrored[:0], false, false
	size := 0
	for kind := range portKinds {
		for number, spec := range in.Ports {
			p := &in.ports[number]
			if p.mirrored = p.host != nil; p.mirrored && kindOf(spec) == kind {
				p.offset, in.mirrored = size, append(in.mirrored, number)
				size += (spec.Size + mem.Alignment - 1) / mem.Alignment * mem.Alignment
			}
		}
	}
	if err := in.reserve(&in.mirror, size+4*len(in.flags)); err != nil {
		return err
	}
	in.flagOffset, in.laidOut = size, true
	return nil
}

// deviceFlags is empty if nothing is checked.
func (in *Instance) deviceFlags() mem.Buffer {
	if len(in.flags) == 0 {
		return mem.Buffer{}
	}
	return in.mirror.Slice(in.flagOffset, 4*len(in.flags))
}

// partsOf lists the mirrored ports that are wanted.
func (in *Instance) partsOf(wanted func(compile.Port) bool) []kernel.Part {
	clear(in.parts)
	in.parts = in.parts[:0]
	for _, number := range in.mirrored {
		if p, spec := in.ports[number], in.Ports[number]; wanted(spec) {
			in.parts = append(in.parts, kernel.Part{Host: unsafe.Slice((*byte)(p.host), spec.Size), Offset: p.offset})
		}
	}
	return in.parts
}

func (in *Instance) sendInputs() error {
	if err := in.layOut(); err != nil {
		return err
	}
	for number, p := range in.ports {
		switch {
		case p.mirrored:
			in.slots[number] = in.mirror.Slice(p.offset, 0).Data
		case p.resident == nil && in.Ports[number].Size > 0:
			return fmt.Errorf("internal error: port %d is not bound", number)
		default:
			in.slots[number] = p.resident
		}
	}
	in.slots[in.FlagSlot()] = in.deviceFlags().Data
	in.device.UploadParts(in.mirror, in.partsOf(func(p compile.Port) bool { return p.Read && (kindOf(p) != frozenPort || !in.setUp) }))
	return nil
}

func (in *Instance) fetchOutputs() {
	in.parts = in.partsOf(func(p compile.Port) bool { return p.Written })
	if len(in.flags) > 0 {
		in.parts = append(in.parts, kernel.Part{Host: mem.As[byte](mem.Of(mem.F32, in.flags)), Offset: in.flagOffset})
	}
	in.device.DownloadParts(in.parts, in.mirror)
}
