package frontend

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Results is the tensors that hold the values of a model's published nodes. The next run overwrites them.
type Results struct {
	model *Model
	// gradientNodes says that the nodes which G.Grad returned show the parameters' gradients.
	gradientNodes bool
	tensors       []result
}

type result struct {
	value  G.Value
	buffer mem.Buffer
}

// reusable is false for a scalar, since programs keep the costs of past steps. It is false too for a
// tensor that was reshaped, or that gorgonia has taken back into its pool when it unbound the node.
func (r result) reusable(n *G.Node) bool {
	view, err := tensors.View(r.value)
	return err == nil && view.Data == r.buffer.Data && view.Layout.IsDense() && !r.value.Shape().IsScalar() && mem.SameShape(r.value.Shape(), n.Shape())
}

// Buffers returns the memory for the next run's values.
func (r *Results) Buffers() ([]mem.Buffer, error) {
	buffers := make([]mem.Buffer, len(r.tensors))
	for i, n := range r.model.Published {
		if n = r.model.Shaped(n); !r.tensors[i].reusable(n) {
			value, buffer, err := newValue(n)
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
	for _, nodes := range []G.Nodes{r.model.hidden, r.model.Published} {
		for _, n := range nodes {
			r.model.Bind(n, nil)
		}
	}
}

// Publish binds the values of a run to their nodes, and fills the targets of G.Read.
func (r *Results) Publish() {
	m := r.model
	for _, n := range m.Params {
		if r.gradientNodes && len(m.Children(n.Deriv())) > 0 {
			// Unbinding the gradient's node must not take the parameter's own tensor apart.
			m.Bind(n.Deriv(), tensors.Alias(m.Gradients.of(n)))
		}
	}
	for i, n := range m.Published {
		m.Bind(n, r.tensors[i].value)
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
	if err != nil || (*into).Dtype() != n.Dtype() || !mem.SameShape((*into).Shape(), n.Shape()) {
		var buffer mem.Buffer
		*into, buffer = tensors.New(n.Dtype(), n.Shape())
		dst = buffer.Whole()
	}
	r.model.host.Copy(dst, src)
}
