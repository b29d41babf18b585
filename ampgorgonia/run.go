package ampgorgonia

import (
	"math/rand/v2"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// result is the tensor that holds a shown node's value. The next run overwrites it.
type result struct {
	value  G.Value
	buffer mem.Buffer
}

// RunAll computes the graph from the values that its inputs hold. It publishes values, and adds the
// unscaled gradients to those that node.Grad returns. A second call without Reset does nothing.
func (m *Machine) RunAll() (err error) {
	defer named(&err)
	if m.closed {
		return errClosed
	}
	if m.done {
		return nil
	}
	for _, n := range m.hidden {
		m.reader.Bind(n, nil)
	}
	if err := m.run(); err != nil {
		for _, n := range m.shown {
			m.reader.Bind(n, nil)
		}
		return err
	}
	m.done, m.ran = true, true
	m.publish()
	if m.solver == nil && len(m.params) > 0 {
		return m.endStep()
	}
	return nil
}

func (m *Machine) run() error {
	if m.compiled.module.Stale(m.settings.Modes) || m.outdated {
		m.outdated = true // until it has worked
		if err := m.compile(); err != nil {
			return err
		}
		m.outdated = false
	}
	c := m.compiled
	if err := m.makeResident(); err != nil {
		return err
	}
	if err := m.bind(c); err != nil {
		return err
	}
	m.bindResults(c)
	m.bindGradients(c)
	m.beginRun()
	if err := c.Run(); err != nil {
		m.clearGradients() // some may hold a part of this run's share
		return err
	}
	m.lasting.draws++
	if err := m.checkWatches(); err != nil {
		m.clearGradients()
		return err
	}
	return m.endRun()
}

// bind gives c the inputs, the scale and the random key of the next run.
func (m *Machine) bind(c *compiled) error {
	for i, in := range c.module.Inputs {
		view, err := in.Current()
		if err != nil {
			return err
		}
		if view.Data != c.bound[i] {
			c.bound[i] = view.Data
			m.releaseResults(view.Buffer)
			if m.settings.Frozen[in.Node] {
				c.Thaw()
			}
		}
		if r := m.residents[in.Node]; r != nil && r.source == view.Data {
			c.BindResident(in.Port, r.weight)
		} else {
			c.Bind(in.Port, in.Dense(view, m.backend))
		}
	}
	c.scale = [2]float32{float32(m.scale()), float32(m.scale())}
	var keys rand.PCG
	keys.Seed(m.seed, m.lasting.draws)
	key := keys.Uint64()
	c.key = [2]uint32{uint32(key), uint32(key >> 32)}
	return nil
}

// releaseResults gives up any result that the user has bound to an input.
func (m *Machine) releaseResults(input mem.Buffer) {
	for i, r := range m.results {
		if r != nil && r.buffer.Overlaps(input) {
			m.results[i] = nil
		}
	}
}

func (m *Machine) bindResults(c *compiled) {
	if m.results == nil {
		m.results = make([]*result, len(m.shown))
	}
	for i, n := range m.shown {
		// Programs keep the costs of past steps, so a scalar is never overwritten.
		if r := m.results[i]; r == nil || r.value.Shape().IsScalar() || !mem.SameShape(r.value.Shape(), n.Shape()) {
			value, buffer := tensors.New(n.Dtype(), n.Shape())
			m.results[i] = &result{value, buffer}
		}
		c.Bind(c.shownPorts[i], m.results[i].buffer)
	}
}

func (m *Machine) bindGradients(c *compiled) {
	for i, n := range m.params {
		grad := m.reader.BoundGrad(n)
		view, err := tensors.View(grad)
		fits := err == nil && mem.SameShape(grad.Shape(), n.Shape())
		if !fits || grad.Dtype() != n.Dtype() || !view.Layout.IsDense() {
			fresh, buffer := tensors.New(n.Dtype(), n.Shape())
			if fits && view.Type.IsFloat() {
				m.backend.Copy(buffer.Whole(), view)
			}
			m.reader.BindGrad(n, fresh)
			view.Buffer = buffer
		}
		if c.Bind(c.gradientPorts[i], view.Buffer); m.residents[n] != nil {
			c.BindResident(c.gradientPorts[i], m.residents[n].grad)
		}
	}
}

func (m *Machine) publish() {
	for _, n := range m.params {
		if m.solver != nil && len(m.reader.Children(n.Deriv())) > 0 {
			m.reader.Bind(n.Deriv(), m.reader.BoundGrad(n))
		}
	}
	for i, n := range m.shown {
		m.reader.Bind(n, m.results[i].value)
	}
	for _, read := range m.reads {
		m.read(m.reader.Children(read)[0], m.reader.Op(read).Into)
	}
}

// read copies the value of n into the user's variable: into the object there, if that fits.
func (m *Machine) read(n *G.Node, into *G.Value) {
	src, err := tensors.View(n.Value())
	if err != nil || into == nil {
		return
	}
	dst, err := tensors.View(*into)
	if err != nil || (*into).Dtype() != n.Dtype() || !mem.SameShape((*into).Shape(), n.Shape()) {
		var buffer mem.Buffer
		*into, buffer = tensors.New(n.Dtype(), n.Shape())
		dst = buffer.Whole()
	}
	m.backend.Copy(dst, src)
}
