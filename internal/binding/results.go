package binding

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// result is the tensor that holds the value of a published node.
type result struct {
	value  G.Value
	buffer mem.Buffer
}

// reusable is false for a scalar, since programs keep the costs of past steps. It is false too for a
// tensor that was reshaped, or that gorgonia has taken back into its pool when it unbound the node.
func (r result) reusable(shape tensor.Shape) bool {
	view, err := tensors.View(r.value)
	return err == nil && view.Data == r.buffer.Data && view.Layout.IsDense() && !r.value.Shape().IsScalar() && mem.SameShape(r.value.Shape(), shape)
}

// buffers returns the memory for the next run's values.
func (m *Machine) buffers() ([]mem.Buffer, error) {
	buffers := make([]mem.Buffer, len(m.results))
	for i, n := range m.Published {
		if shape := m.ValueShape(n); m.Config.NewTensors || !m.results[i].reusable(shape) {
			value, buffer, err := newValue(n, shape)
			if err != nil {
				return nil, err
			}
			m.results[i] = result{value, buffer}
		}
		buffers[i] = m.results[i].buffer
	}
	return buffers, nil
}

// releaseResults gives up any in the given memory, which the user has bound to an input.
func (m *Machine) releaseResults(input mem.Buffer) {
	if m.Config.NewTensors {
		return
	}
	for i := range m.results {
		if m.results[i].buffer.Overlaps(input) {
			m.results[i] = result{}
		}
	}
}

// waitingNodes returns the gradient nodes that the machine must leave to another's step.
func (m *Machine) waitingNodes() nodeSet {
	if !m.hasOwnGradients() {
		return nil
	}
	waiting := nodeSet{}
	for _, n := range m.Params {
		waiting[n.Deriv()] = m.state.isWaiting(m.Engine.Host, n)
	}
	return waiting
}

// withdraw leaves no computed node with a value, so that none is stale.
func (m *Machine) withdraw() {
	waiting := m.waitingNodes()
	for _, n := range m.unpublished {
		if !waiting[n] {
			m.Bind(n, nil)
		}
	}
	for _, n := range m.Published {
		if !waiting[n] {
			m.bindResult(n, nil)
		}
	}
}

func (m *Machine) bindResult(n *G.Node, value G.Value) {
	if m.Config.ReplacesGradients { // then a computed node's dual value adds up, as on stock
		rebind(n, value)
	} else {
		m.Bind(n, value)
	}
}

// zeroGradients reports for each parameter whether the sum will be this run's share alone, where that matters.
func (m *Machine) zeroGradients() []bool {
	zero := make([]bool, len(m.gradients))
	for i, g := range m.gradients {
		zero[i] = m.stepped && m.Config.ReplacesGradients && !g.Replaced && g.isZero(m.training.Residence())
	}
	return zero
}

// publish binds the values of a run to their nodes, and fills the targets of G.Read.
func (m *Machine) publish(startedAtZero []bool) {
	waiting := m.waitingNodes()
	for i, n := range m.Params {
		g := m.gradients[i]
		if m.withoutGrad[n] {
			continue
		}
		if g.private {
			m.state.lend(m.Engine.Host, n, g.value, m.stepped || m.Config.VM.BindsDuals)
		}
		// On a tape machine the gradient's node holds the latest run's share alone.
		showsSum := m.stepped && (!m.Config.ReplacesGradients || startedAtZero[i])
		g.derivShowsSum = showsSum && m.Config.ReplacesGradients
		if showsSum && len(m.Children(n.Deriv())) > 0 && !waiting[n.Deriv()] {
			m.bindResult(n.Deriv(), g.alias())
		}
	}
	for i, n := range m.Published {
		if !waiting[n] {
			m.bindResult(n, m.results[i].value)
		}
	}
	if m.Config.ReplacesGradients {
		m.addToDuals()
	}
	for _, g := range m.gradients {
		if g.onDeriv {
			g.show()
		}
	}
	for _, read := range m.reads {
		m.read(m.Children(read)[0], m.Op(read).Into)
	}
}

// addToDuals adds up the gradients of the published nodes that G.BindDualValues asks for.
func (m *Machine) addToDuals() {
	for _, n := range m.Published {
		if n.Deriv() == nil || !m.addsUp(n) || n.Deriv().Op() == nil {
			continue
		}
		share, err := tensors.View(n.Deriv().Value())
		if err != nil || share.Type != importer.TypeOf(n) || share.Layout.Count() != n.Shape().TotalSize() {
			continue
		}
		sum := homeOf(m.BoundGrad(n), n.Shape())
		if sum.Data == nil || sum.Type != share.Type || !sum.Layout.IsDense() {
			dual, buffer := tensors.New(n.Dtype(), n.Shape())
			m.BindGrad(n, dual)
			sum = buffer.Whole()
		}
		addTo(m.Engine.Host, sum, share)
	}
}

// read copies the value of n into the user's variable: into the object there, if that fits.
func (m *Machine) read(n *G.Node, into *G.Value) {
	src, err := tensors.View(n.Value())
	if err != nil || into == nil {
		return
	}
	if r := m.training.Residence(); r.Holds(state.TensorAt(src)) && r.Release(src) != nil {
		*into = nil
		return
	}
	dst, err := tensors.View(*into)
	if err != nil || (*into).Dtype() != n.Dtype() || !mem.SameShape((*into).Shape(), n.Value().Shape()) {
		var buffer mem.Buffer
		*into, buffer = tensors.New(n.Dtype(), n.Value().Shape())
		dst = buffer.Whole()
	}
	m.Engine.Host.Copy(dst, src)
}
