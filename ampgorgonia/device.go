package ampgorgonia

import (
	"errors"
	"math"
	"sync"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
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
		if c.accelerator = device; device == nil {
			return errors.New("the device is nil")
		}
		return nil
	}
}

type updater interface {
	Adam(weights, grads, mean, square mem.Buffer, step kernel.AdamStep)
	SumSquaresOnDevice(x mem.Buffer) (float64, error)
}

// resident is a parameter that the device holds.
type resident struct {
	weight, grad mem.Buffer
	// source is the host's tensor that the weight was last sent up from.
	source  unsafe.Pointer
	moments map[*adam.Param][2]mem.Buffer
}

// holders maps each resident parameter to its machine, for SaveWeights and LoadWeights.
var holders sync.Map

func (m *Machine) openDevice() (err error) {
	if m.accelerator == nil {
		return nil
	}
	if m.profile {
		return errors.New("WithProfile cannot time a device, which runs a step as a whole")
	}
	if m.device, err = m.accelerator.Open(); err != nil {
		return err
	}
	m.residents = map[*G.Node]*resident{}
	return m.device.Supports(m.format)
}

// makeResident sends up the parameters that the device lacks, or that have a new tensor.
func (m *Machine) makeResident() error {
	if m.device == nil || m.solver == nil {
		return nil
	}
	for _, n := range m.params {
		view, bound := viewOf(n)
		if !bound {
			continue // bind says so
		}
		if m.residents[n] == nil {
			t, count := tensors.TypeOf(n.Dtype()), view.Layout.Count()
			both, err := m.allocPair(t, count)
			if err != nil {
				return err
			}
			m.residents[n] = &resident{weight: both[0], grad: both[1], moments: map[*adam.Param][2]mem.Buffer{}}
			m.send(both[1], m.reader.BoundGrad(n))
			holders.Store(n, m)
		}
		if r := m.residents[n]; r.source != view.Data {
			r.source = view.Data
			m.send(r.weight, n.Value())
		}
	}
	return nil
}

func (m *Machine) allocPair(t mem.Type, n int) (pair [2]mem.Buffer, err error) {
	if pair[0], err = m.device.Alloc(t, n); err == nil {
		if pair[1], err = m.device.Alloc(t, n); err != nil {
			m.device.Free(pair[0])
		}
	}
	return pair, err
}

func (m *Machine) send(dst mem.Buffer, value G.Value) {
	if view, err := tensors.View(value); err == nil && view.Layout.Count() == dst.Len {
		staged := view.Buffer
		if view.Type != dst.Type || !view.Layout.IsDense() {
			staged = mem.Alloc(dst.Type, dst.Len)
			m.backend.Copy(staged.Whole(), view)
		}
		m.device.Upload(dst, staged)
	}
}

// fetch changes the host's tensor only once the whole copy has arrived.
func (m *Machine) fetch(dst mem.View, src mem.Buffer) error {
	staged := mem.Alloc(src.Type, src.Len)
	m.device.Download(staged, src)
	if err := m.device.Wait(); err != nil {
		return err
	}
	m.backend.Copy(dst, staged.Whole())
	return nil
}

// Download copies the parameters and their gradients from the device to their nodes' tensors. It
// does nothing on the CPU.
func (m *Machine) Download() (err error) {
	defer named(&err)
	if m.closed {
		return errClosed
	}
	return m.download()
}

func (m *Machine) download() error {
	for n, r := range m.residents {
		// A tensor that was bound since the last run is newer than the device's.
		if view, bound := viewOf(n); bound && view.Data == r.source {
			if err := m.fetch(view, r.weight); err != nil {
				return err
			}
		}
		if grad, err := tensors.View(m.reader.BoundGrad(n)); err == nil && grad.Layout.Count() == r.grad.Len {
			if err := m.fetch(grad, r.grad); err != nil {
				return err
			}
		}
		for p, moments := range r.moments {
			if err := errors.Join(m.fetch(mem.Of(mem.F32, p.Mean).Whole(), moments[0]), m.fetch(mem.Of(mem.F32, p.Square).Whole(), moments[1])); err != nil {
				return err
			}
		}
	}
	return nil
}

// Upload copies the parameters and their gradients from their nodes' tensors to the device: all of
// them, so call Download before editing some. It does nothing on the CPU.
func (m *Machine) Upload() (err error) {
	defer named(&err)
	if m.closed {
		return errClosed
	}
	return m.upload()
}

func (m *Machine) upload() error {
	if m.device == nil {
		return nil
	}
	for n, r := range m.residents {
		m.send(r.weight, n.Value())
		m.send(r.grad, m.reader.BoundGrad(n))
		if weights, err := adam.Weights([]G.ValueGrad{n}); err == nil {
			m.checkGradients(weights)
		}
	}
	m.compiled.Thaw()
	return m.device.Wait()
}

// dropMoments is for when the host's moments are the newer ones.
func (m *Machine) dropMoments() {
	for _, r := range m.residents {
		for _, moments := range r.moments {
			m.device.Free(moments[0])
			m.device.Free(moments[1])
		}
		clear(r.moments)
	}
}

func (m *Machine) closeDevice() error {
	if m.device == nil {
		return nil
	}
	err := m.download()
	m.dropMoments()
	for n, r := range m.residents {
		m.device.Free(r.weight)
		m.device.Free(r.grad)
		holders.CompareAndDelete(n, m)
	}
	m.residents = nil
	return errors.Join(err, m.device.Close())
}

// eachHolder calls f once on each machine whose device holds one of the nodes.
func eachHolder(nodes G.Nodes, f func(*Machine) error) error {
	done := map[any]bool{}
	for _, n := range nodes {
		if m, held := holders.Load(n); held && !done[m] {
			done[m] = true
			if err := f(m.(*Machine)); err != nil {
				return err
			}
		}
	}
	return nil
}

// residentsOf returns nil unless the device can update all the weights itself.
func (m *Machine) residentsOf(weights []adam.Weight) (all []*resident) {
	for _, w := range weights {
		n, _ := w.Source.(*G.Node)
		r := m.residents[n]
		if r == nil || r.weight.Type.IsHalf() || r.source != w.Value.Data {
			return nil
		}
		all = append(all, r)
	}
	return all
}

// updateResidents allocates all that it needs before it changes a weight.
func (m *Machine) updateResidents(residents []*resident, params []*adam.Param, settings adam.Settings) error {
	squares := 0.0
	for i, r := range residents {
		if _, ok := r.moments[params[i]]; !ok {
			moments, err := m.allocPair(mem.F32, r.weight.Len)
			if err != nil {
				return err
			}
			m.device.Upload(moments[0], mem.Of(mem.F32, params[i].Mean))
			m.device.Upload(moments[1], mem.Of(mem.F32, params[i].Square))
			r.moments[params[i]] = moments
		}
		if !math.IsInf(settings.MaxNorm, 1) {
			sum, err := m.device.(updater).SumSquaresOnDevice(r.grad)
			if squares += sum; err != nil {
				return err
			}
		}
	}
	step := settings.ForNorm(math.Sqrt(squares))
	for i, r := range residents {
		params[i].Count++
		step.Count = params[i].Count
		m.device.(updater).Adam(r.weight, r.grad, r.moments[params[i]][0], r.moments[params[i]][1], step)
	}
	return m.device.Wait()
}
