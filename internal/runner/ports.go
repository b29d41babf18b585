package runner

import (
	"fmt"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
)

// port is bound to memory of the device's, or else to memory of the host's. For that it has a
// mirror on the device, which is filled before a run or read after it.
type port struct {
	resident, host unsafe.Pointer
	mirror         mem.Buffer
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

func (in *Instance) sendInputs() error {
	for number, spec := range in.Ports {
		p := &in.ports[number]
		switch {
		case p.resident != nil || spec.Size == 0:
			in.slots[number] = p.resident
			continue
		case p.host == nil:
			return fmt.Errorf("internal error: port %d is not bound", number)
		}
		if err := in.reserve(&p.mirror, spec.Size); err != nil {
			return err
		}
		in.slots[number] = p.mirror.Data
		if spec.Read && (!spec.Frozen || !in.setUp) {
			in.device.Upload(p.mirror, mem.Buffer{Data: p.host})
		}
	}
	return nil
}

func (in *Instance) fetchOutputs() {
	for number, spec := range in.Ports {
		if p := in.ports[number]; spec.Written && p.host != nil {
			in.device.Download(mem.Buffer{Data: p.host}, p.mirror)
		}
	}
}
