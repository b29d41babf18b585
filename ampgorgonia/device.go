package ampgorgonia

import (
	"errors"
	"reflect"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// Device is an accelerator: a cuda.GPU.
type Device interface {
	Open() (kernel.Device, error)
}

func sameDevice(a, b Device) bool { return reflect.ValueOf(a).Comparable() && a == b }

// WithDevice runs the machine on an accelerator, and never falls back to the CPU except for foreign
// ops. Inputs and weights go up in each run, and published values and gradients come down, so the
// program's tensors stay the truth. [WithResidentWeights] saves those copies. The machine must be closed.
func WithDevice(device Device) Option {
	return func(c *config) error {
		if device == nil {
			return errors.New("the device is nil")
		}
		c.accelerator = device
		return nil
	}
}

// WithResidentWeights lets an accelerator keep the parameters, their gradients and the solver's state,
// and update them there, once the machine has a solver. It does nothing on the CPU.
//
// Meanwhile those nodes have a nil Value and Grad, and tensors of theirs that the program has kept hold
// NaN, so that nothing stale can be read. [Machine.Download] brings them back. So do Close, saving,
// loading, casting.ConvertModel and any other machine of this package that needs them.
func WithResidentWeights() Option {
	return func(c *config) error {
		c.resident = true
		return nil
	}
}

// Download gives the nodes back what the device holds under WithResidentWeights, and the weights of stage 3 under
// WithSharding. Their tensors are then the truth again, and may be edited, until the next run takes them.
func (m *Machine) Download() (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	return m.bound.Download()
}

// Upload makes the next run read the frozen inputs again, in case they were edited. Edits to other
// tensors need no call.
func (m *Machine) Upload() (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	m.bound.Thaw()
	return nil
}
