package ampgorgonia

import (
	"errors"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/train"
)

// Device is an accelerator: a cuda.GPU.
type Device interface {
	Open() (kernel.Device, error)
}

// WithDevice runs the machine on an accelerator, and never falls back to the CPU except for foreign
// ops. Inputs go up and published values come down in each run.
//
// If the machine has a solver, the device holds the parameters and their gradients from the first
// run on, and the tensors of their nodes fall behind. [Machine.Download] brings those up to date,
// and [Machine.Upload] sends edits back. Saving and Close download unasked, loading uploads, and a
// tensor that is bound anew with G.Let is sent up. The machine must be closed.
func WithDevice(device Device) Option {
	return func(c *config) error {
		if device == nil {
			return errors.New("the device is nil")
		}
		c.accelerator = device
		return nil
	}
}

// place is a machine's device, and the state that is on it.
type place struct {
	host      kernel.Backend
	device    kernel.Device
	residence *train.Residence
	updater   *train.Updater
	// cache is nil unless the graph keeps what its machines have compiled.
	cache *compile.Cache
	// holdsWeights says that the parameters stay in the residence, which is otherwise empty.
	holdsWeights bool
}

func openPlace(host kernel.Backend, c config, cache *compile.Cache) (_ *place, err error) {
	p := &place{host: host, device: host, cache: cache}
	if c.accelerator != nil {
		if c.profile {
			return nil, errors.New("WithProfile cannot time a device, which runs a step as a whole")
		}
		if p.device, err = c.accelerator.Open(); err != nil {
			return nil, err
		}
	}
	if err := p.device.Supports(c.format); err != nil {
		return nil, errors.Join(err, p.device.Close())
	}
	p.residence = train.NewResidence(host, p.device)
	p.updater = train.NewUpdater(p.residence, cache)
	p.holdsWeights = c.holdsWeights && !p.device.SharesHostMemory()
	return p, nil
}

func (p *place) close() error {
	p.updater.Close()
	return errors.Join(p.residence.Close(), p.device.Close())
}

// Download copies the parameters and their gradients from the device to their nodes' tensors. It
// does nothing on the CPU.
func (m *Machine) Download() (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	return each(m.model.Residences(), (*train.Residence).Download)
}

// Upload copies the parameters and their gradients from their nodes' tensors to the device: all of
// them, so call Download before editing some. It does nothing on the CPU.
func (m *Machine) Upload() (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	if m.place.device.SharesHostMemory() {
		return nil
	}
	if c := m.program.current; c != nil {
		c.Thaw()
	}
	edited := m.trainer.table().Views(train.Weight, train.Gradient)
	return each(m.model.Residences(), func(r *train.Residence) error { return r.Upload(edited) })
}

func each(residences []*train.Residence, do func(*train.Residence) error) error {
	for _, r := range residences {
		if err := do(r); err != nil {
			return err
		}
	}
	return nil
}

func evict(r *train.Residence) error { return r.Evict() }

// takeOver fetches what other machines have done to the state that they have in common with m. If m
// may change that state, their devices must give it up.
func (m *Machine) takeOver() error {
	m.model.Sync()
	changes := m.trainer.hasSolver() || !m.config.vm.Eval && len(m.model.Params) > 0
	return each(m.model.Residences(), func(r *train.Residence) error {
		switch {
		case r == m.place.residence:
			return nil
		case changes:
			return r.Evict()
		}
		return r.Download()
	})
}
