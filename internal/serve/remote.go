package serve

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/varying"
)

// mostPrograms is how many sizes stay loaded on an accelerator.
const mostPrograms = 8

// remote is a model's part on an accelerator.
type remote struct {
	// weights holds a copy of each of the model's, and programs has the latest at its end.
	weights  []mem.Buffer
	programs []*program
	states   states
	closed   bool
}

// On returns the same model on an accelerator, which it owns from then on.
func (m *Model) On(device kernel.Device) (*Model, error) {
	moved := &Model{Source: m.Source, engine: engine.On(m.engine.Host, device), turn: cmp.Or(m.turn, new(sync.Mutex)), remote: new(remote)}
	if err := moved.send(); err != nil {
		return nil, errors.Join(err, moved.Close())
	}
	return moved, nil
}

func (m *Model) send() error {
	defer runtime.KeepAlive(m.Source)
	device := m.engine.Device
	for _, v := range m.Graph.Values {
		if err := device.Supports(v.Round); err != nil {
			return err
		}
	}
	for _, w := range m.Weights {
		held, err := device.Alloc(w.Buffer.Type, w.Buffer.Len)
		if err != nil {
			return fmt.Errorf("weight %q: %w", w.Name, err)
		}
		m.remote.weights = append(m.remote.weights, held)
		device.Upload(held, w.Elements())
	}
	return cmp.Or(device.Wait(), m.start())
}

// Close frees what the model holds on an accelerator. On the CPU it does nothing.
func (m *Model) Close() error {
	if m.remote == nil {
		return nil
	}
	m.turn.Lock()
	defer m.turn.Unlock()
	if m.remote.closed {
		return nil
	}
	m.remote.states.release(func(*State) bool { return true })
	for _, p := range m.remote.programs {
		p.Close()
	}
	for _, w := range m.remote.weights {
		m.engine.Device.Free(w)
	}
	*m.remote = remote{closed: true}
	return m.engine.Close()
}

// keep gives a state its place. A cache of more digits than an accelerator's registers have stays on the host.
func (m *Model) keep(s *State, carried []Carried) {
	staysOnHost := m.remote == nil
	for i, state := range m.States {
		staysOnHost = staysOnHost || state.Axis != varying.None && carried[i].Before.Type > mem.F16
	}
	if staysOnHost {
		s.keeper = &keeper{place: onHost{m}}
		return
	}
	s.keeper = &keeper{place: &onDevice{device: m.engine.Device, states: &m.remote.states}}
	m.remote.states.add(s)
}

// forget undoes keep.
func (m *Model) forget(s *State) {
	if m.remote != nil {
		m.remote.states.release(func(other *State) bool { return other == s })
	}
	s.keeper = nil
}

// takeRemote must be called in the model's turn.
func (m *Model) takeRemote(size *Size) *program {
	r := m.remote
	var p *program
	if i := slices.IndexFunc(r.programs, func(p *program) bool { return p.size == size }); i >= 0 {
		p = r.programs[i]
		r.programs = slices.Delete(r.programs, i, i+1)
	} else {
		p = m.newProgram(size)
		for i, w := range m.Weights {
			p.BindResident(w.Port, r.weights[i])
		}
	}
	r.programs = append(r.programs, p)
	if len(r.programs) > mostPrograms {
		r.programs[0].Close()
		r.programs = slices.Delete(r.programs, 0, 1)
	}
	return p
}
