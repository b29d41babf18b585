package frontend

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Results is the tensors that hold the values of a model's published nodes. The next run overwrites
// them, unless the machine is like stock's.
type Results struct {
	model   *Model
	tensors []result
}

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

// valueShape is the shape of the value that a tape machine gives n. For a single number that is not
// always the node's own, and it decides between a scalar and a tensor.
func (r *Reader) valueShape(n *G.Node) tensor.Shape {
	shape := r.Shaped(n).Shape()
	if mem.Count(shape) > 1 {
		return shape
	}
	if known, ok := r.valueShapes[n]; ok {
		return known
	}
	switch kind := r.Op(n).Kind; {
	case kind == stock.Slice:
		shape = tensor.ScalarShape()
	case kind == stock.Tensordot && shape.Dims() == 0:
		shape = tensor.Shape{1}
	case kind == stock.Pointwise:
		shape = tensor.ScalarShape()
		for _, child := range r.Children(n) {
			if other := r.valueShape(child); other.Dims() > shape.Dims() {
				shape = other
			}
		}
	}
	r.valueShapes[n] = shape
	return shape
}

// Buffers returns the memory for the next run's values.
func (r *Results) Buffers() ([]mem.Buffer, error) {
	buffers := make([]mem.Buffer, len(r.tensors))
	for i, n := range r.model.Published {
		if shape := r.model.valueShape(n); r.model.wishes.LikeStock || !r.tensors[i].reusable(shape) {
			value, buffer, err := newValue(n, shape)
			if err != nil {
				return nil, err
			}
			r.tensors[i] = result{value, buffer}
		}
		buffers[i] = r.tensors[i].buffer
	}
	return buffers, nil
}

// Release gives up any result in the given memory, which the user has bound to an input.
func (r *Results) Release(input mem.Buffer) {
	for i := range r.tensors {
		if r.tensors[i].buffer.Overlaps(input) {
			r.tensors[i] = result{}
		}
	}
}

// Withdraw leaves no computed node with a value, so that none is stale.
func (r *Results) Withdraw() {
	for _, n := range r.model.hidden {
		if !r.model.Gradients.mustLeave(n) {
			r.model.Bind(n, nil)
		}
	}
	for _, n := range r.model.Published {
		r.bind(n, nil)
	}
}

func (r *Results) bind(n *G.Node, value G.Value) {
	switch m := r.model; {
	case m.wishes.LikeStock:
		m.Rebind(n, value)
	case !m.Gradients.mustLeave(n):
		m.Bind(n, value)
	}
}

// Publish binds the values of a run to their nodes, and fills the targets of G.Read.
func (r *Results) Publish() {
	m := r.model
	for _, n := range m.Params {
		// On a tape machine the node holds the latest run's share alone.
		showsSum := m.wishes.Steps && (!m.wishes.LikeStock || m.Gradients.cleared[n])
		if showsSum && len(m.Children(n.Deriv())) > 0 {
			// Unbinding the gradient's node must not take the parameter's own tensor apart.
			r.bind(n.Deriv(), tensors.Alias(m.Gradients.of(n)))
		}
	}
	for i, n := range m.Published {
		r.bind(n, r.tensors[i].value)
	}
	clear(m.Gradients.cleared)
	if m.wishes.LikeStock {
		r.addToDuals()
		m.Gradients.publishBeside()
	}
	for _, read := range m.reads {
		r.read(m.Children(read)[0], m.Op(read).Into)
	}
}

// read copies the value of n into the user's variable: into the object there, if that fits.
func (r *Results) read(n *G.Node, into *G.Value) {
	src, err := tensors.View(n.Value())
	if err != nil || into == nil {
		return
	}
	dst, err := tensors.View(*into)
	if err != nil || (*into).Dtype() != n.Dtype() || !mem.SameShape((*into).Shape(), n.Value().Shape()) {
		var buffer mem.Buffer
		*into, buffer = tensors.New(n.Dtype(), n.Value().Shape())
		dst = buffer.Whole()
	}
	r.model.host.Copy(dst, src)
}
