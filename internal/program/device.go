package program

import (
	"errors"
	"fmt"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// remote runs a program on a device. The ports that are bound to the host's memory get copies
// there: inputs go up before a run, and outputs come down after it.
type remote struct {
	kernel.Device
	ports []port
	slots kernel.Slots
	// owned is the memory to free.
	owned        []mem.Buffer
	flags        mem.Buffer
	setup, steps kernel.Sequence
}

type port struct {
	size                  int
	read, written, frozen bool
	// resident is the device's memory that the port is bound to, and mirror its copy of the host's.
	resident, mirror mem.Buffer
}

func newRemote(device kernel.Device, g *ir.Graph, ports int) *remote {
	r := &remote{Device: device, ports: make([]port, ports)}
	for _, v := range g.Values {
		switch {
		case v.Op == ir.Input:
			r.ports[v.Port] = port{size: v.Count() * v.Type.Size(), read: true, frozen: v.Frozen}
		case v.Op == ir.Uniform:
			r.ports[v.Port] = port{size: 8, read: true}
		case v.Op == ir.Put && v.Args[1].External:
			to := v.Args[1]
			r.ports[to.Port] = port{size: to.Count() * to.Type.Size(), read: v.Accumulate, written: true}
		}
	}
	return r
}

// BindResident gives a port memory that is on the program's device.
func (p *Program) BindResident(port int, b mem.Buffer) {
	if port < p.ports {
		p.remote.ports[port].resident = b
	}
}

// Close frees what the program holds on a device.
func (p *Program) Close() {
	r := p.remote
	if r == nil {
		return
	}
	for _, sequence := range []kernel.Sequence{r.setup, r.steps} {
		if sequence != nil {
			sequence.Close()
		}
	}
	for _, b := range r.owned {
		r.Free(b)
	}
	for i := range r.ports {
		r.ports[i].mirror = mem.Buffer{}
	}
	r.setup, r.steps, r.owned, r.slots, p.ready = nil, nil, nil, nil, false
}

func (r *remote) alloc(size int) (mem.Buffer, error) {
	b, err := r.Alloc(mem.Bytes, size)
	r.owned = append(r.owned, b)
	return b, err
}

func (r *remote) load(p *Program) (err error) {
	r.slots = make(kernel.Slots, len(p.slots))
	for _, region := range []region{p.arena, p.frozen} {
		if region.memory, err = r.alloc(region.size); err != nil {
			return err
		}
		region.allocate(r.slots)
	}
	if r.flags, err = r.alloc(4 * len(p.flags)); err != nil {
		return err
	}
	r.slots[p.ports] = r.flags.Data
	if r.setup, err = r.sequence(p.setup); err == nil {
		r.steps, err = r.sequence(p.Steps)
	}
	return err
}

func (r *remote) sequence(steps []Step) (kernel.Sequence, error) {
	var code []kernel.Step
	for _, step := range steps {
		code = append(code, step.Code)
	}
	sequence, err := r.Load(code, len(r.slots))
	return sequence, blame(err, steps)
}

func blame(err error, steps []Step) error {
	if failed, ok := errors.AsType[*kernel.StepError](err); ok {
		return fmt.Errorf("%q: %w", steps[failed.Index].Values[0].Origin.Name, failed.Err)
	}
	return err
}

func (r *remote) run(p *Program) (err error) {
	if r.steps == nil {
		if err := r.load(p); err != nil {
			p.Close()
			return err
		}
	}
	for i := range r.ports {
		port := &r.ports[i]
		if r.slots[i] = port.resident.Data; port.resident.Data != nil || port.size == 0 {
			continue
		}
		if port.mirror.Data == nil {
			if port.mirror, err = r.alloc(port.size); err != nil {
				return err
			}
		}
		if r.slots[i] = port.mirror.Data; port.read && (!port.frozen || !p.ready) {
			r.Upload(port.mirror, mem.Buffer{Data: p.slots[i]})
		}
	}
	if !p.ready {
		if err := blame(r.setup.Run(r.slots), p.setup); err != nil {
			return errors.Join(err, r.Wait())
		}
	}
	r.Clear(r.flags)
	if err := blame(r.steps.Run(r.slots), p.Steps); err != nil {
		return errors.Join(err, r.Wait())
	}
	for i, port := range r.ports {
		if port.written && port.resident.Data == nil {
			r.Download(mem.Buffer{Data: p.slots[i]}, port.mirror)
		}
	}
	r.Download(mem.Of(mem.F32, p.flags), r.flags)
	err = r.Wait()
	p.ready = err == nil
	return err
}
