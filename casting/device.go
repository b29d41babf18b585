package casting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Device is an accelerator: a cuda.GPU.
type Device interface {
	Open() (kernel.Device, error)
}

// mostSessions is how many numbers of rows keep their memory on a device.
const mostSessions = 8

// remote is a model's part on an accelerator.
type remote struct {
	// device is nil once the model is closed.
	device kernel.Device
	// weights holds a copy of each of the model's, and sessions has the latest at its end.
	weights  []mem.Buffer
	sessions []*session
}

// On returns the same model on an accelerator, which holds a copy of the weights until [Model.Close].
// Its runs take turns; call On again for runs that overlap. m stays as it is.
func (m *Model) On(device Device) (_ *Model, err error) {
	defer named(&err)
	if tensors.IsNil(device) {
		return nil, errors.New("the device is nil")
	}
	opened, err := device.Open()
	if err != nil {
		return nil, err
	}
	moved := &Model{
		graph: m.graph, host: m.host, callees: m.callees, inputs: m.inputs, outputs: m.outputs, weights: m.weights, recipe: m.recipe,
		foldsFirstAxis: m.foldsFirstAxis, memory: m.memory, turn: cmp.Or(m.turn, new(sync.Mutex)), remote: &remote{device: opened}, target: opened,
	}
	if err := moved.send(); err != nil {
		return nil, errors.Join(err, moved.remote.close())
	}
	return moved, nil
}

func (m *Model) send() error {
	r := m.remote
	for _, v := range m.graph.Values {
		if err := r.device.Supports(v.Round); err != nil {
			return err
		}
	}
	for _, w := range m.weights {
		held, err := r.device.Alloc(w.buffer.Type, w.buffer.Len)
		if err != nil {
			return fmt.Errorf("weight %q: %w", w.name, err)
		}
		r.weights = append(r.weights, held)
		r.device.Upload(held, w.buffer)
	}
	return cmp.Or(r.device.Wait(), m.start())
}

// Close frees what the model holds on its device, after which it cannot run. On the CPU it does nothing.
func (m *Model) Close() (err error) {
	defer named(&err)
	if m.remote == nil {
		return nil
	}
	m.turn.Lock()
	defer m.turn.Unlock()
	return m.remote.close()
}

func (r *remote) close() error {
	if r.device == nil {
		return nil
	}
	for _, s := range r.sessions {
		s.Close()
	}
	for _, w := range r.weights {
		r.device.Free(w)
	}
	device := r.device
	*r = remote{}
	return device.Close()
}

// remoteSession must be called in the model's turn.
func (m *Model) remoteSession(of *runnable) (*session, error) {
	r := m.remote
	if r.device == nil {
		return nil, errors.New("the model is closed")
	}
	var s *session
	if i := slices.IndexFunc(r.sessions, func(s *session) bool { return s.of == of }); i >= 0 {
		s = r.sessions[i]
		r.sessions = slices.Delete(r.sessions, i, i+1)
	} else {
		s = m.newSession(of)
		for i, w := range m.weights {
			s.BindResident(w.port, r.weights[i])
		}
	}
	if r.sessions = append(r.sessions, s); len(r.sessions) > mostSessions {
		r.sessions[0].Close()
		r.sessions = slices.Delete(r.sessions, 0, 1)
	}
	return s, nil
}
