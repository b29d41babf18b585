package engine

import (
	"cmp"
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
func (p *Program) Uses(number int) bool { return number < len(p.Ports) && p.Ports[number].Size > 0 }

// Bind gives a port memory of the host's, which must be dense and of the port's type.
func (p *Program) Bind(number int, b mem.Buffer) {
	if p.device.SharesHostMemory() {
		p.BindResident(number, b)
	} else if p.Uses(number) {
		p.ports[number].resident, p.ports[number].host = nil, b.Data
	}
}

// BindResident gives a port memory of the device's.
func (p *Program) BindResident(number int, b mem.Buffer) {
	if p.Uses(number) {
		p.ports[number].resident, p.ports[number].host = b.Data, nil
	}
}

// Unbind forgets the memory of a port, so that the program does not keep it alive.
func (p *Program) Unbind(number int) {
	if p.Uses(number) {
		p.ports[number].resident, p.ports[number].host = nil, nil
		p.slots[number] = nil
	}
}

// hostBytes returns the memory of a port that Bind was given.
func (p *Program) hostBytes(number int) []byte {
	return unsafe.Slice((*byte)(cmp.Or(p.ports[number].host, p.ports[number].resident)), p.Ports[number].Size)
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
func (p *Program) layOut() error {
	if p.laidOut && !slices.ContainsFunc(p.ports, func(bound port) bool { return bound.mirrored != (bound.host != nil) }) {
		return nil
	}
	p.mirrored, p.laidOut, p.current = p.mirrored[:0], false, false
	size := 0
	for kind := range portKinds {
		for number, spec := range p.Ports {
			port := &p.ports[number]
			port.mirrored = port.host != nil
			if port.mirrored && kindOf(spec) == kind {
				port.offset, p.mirrored = size, append(p.mirrored, number)
				size += (spec.Size + mem.Alignment - 1) / mem.Alignment * mem.Alignment
			}
		}
	}
	if needed := size + 4*len(p.flags); p.mirror.Len < needed {
		p.device.Free(p.mirror)
		var err error
		if p.mirror, err = p.device.Alloc(mem.Bytes, needed); err != nil {
			return err
		}
	}
	p.flagOffset, p.laidOut = size, true
	return nil
}

// deviceFlags is empty if nothing is checked.
func (p *Program) deviceFlags() mem.Buffer {
	if len(p.flags) == 0 {
		return mem.Buffer{}
	}
	return p.mirror.Slice(p.flagOffset, 4*len(p.flags))
}

// partsOf lists the mirrored ports that are wanted.
func (p *Program) partsOf(wanted func(compile.Port) bool) []kernel.Part {
	clear(p.parts)
	p.parts = p.parts[:0]
	for _, number := range p.mirrored {
		if port, spec := p.ports[number], p.Ports[number]; wanted(spec) {
			p.parts = append(p.parts, kernel.Part{Host: unsafe.Slice((*byte)(port.host), spec.Size), Offset: port.offset})
		}
	}
	return p.parts
}

func (p *Program) sendInputs() error {
	if err := p.layOut(); err != nil {
		return err
	}
	for number, port := range p.ports {
		switch {
		case port.mirrored:
			p.slots[number] = p.mirror.Slice(port.offset, 0).Data
		case port.resident == nil && p.Ports[number].Size > 0:
			return fmt.Errorf("internal error: port %d is not bound", number)
		default:
			p.slots[number] = port.resident
		}
	}
	p.slots[p.FlagSlot()] = p.deviceFlags().Data
	p.device.UploadParts(p.mirror, p.partsOf(func(spec compile.Port) bool { return spec.Read && (kindOf(spec) != frozenPort || !p.current) }))
	return nil
}

func (p *Program) fetchOutputs() {
	p.parts = p.partsOf(func(spec compile.Port) bool { return spec.Written })
	if len(p.flags) > 0 {
		p.parts = append(p.parts, kernel.Part{Host: mem.As[byte](mem.Of(mem.F32, p.flags)), Offset: p.flagOffset})
	}
	p.device.DownloadParts(p.parts, p.mirror)
}
