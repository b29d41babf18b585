package casting

import (
	"errors"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Device is an accelerator: a cuda.GPU.
type Device interface {
	Open() (kernel.Device, error)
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
	moved := *m
	if moved.served, err = m.served.On(opened); err != nil {
		return nil, err
	}
	return &moved, nil
}

// Close frees what the model holds on its device, after which it cannot run. On the CPU it does nothing.
func (m *Model) Close() (err error) {
	defer named(&err)
	return m.served.Close()
}
