package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// A tape machine adds a gradient to a dual value beside the node's own only if G.BindDualValues asks
// for that. Otherwise Grad returns the value of the gradient's node, which each run replaces. We leave
// no dual value there either, since a later stock machine would show it in place of its own gradient.

// StartAfresh reports whether a run replaces every gradient, so that earlier runs have no bearing on the step.
func (g *Gradients) StartAfresh() bool {
	return g.model.wishes.LikeStock && !slices.ContainsFunc(g.model.Params, g.model.wishes.addsUp)
}

// NoteCleared records that a step has cleared the gradients of some parameters.
func (g *Gradients) NoteCleared(params []G.ValueGrad) {
	for _, p := range params {
		n, ok := p.(*G.Node)
		if !ok || !g.model.wishes.LikeStock || n.Graph() != g.model.graph {
			continue
		}
		g.cleared[n] = true
		if grad := n.Deriv(); grad != nil && g.model.wishes.addsUp(n) && slices.Contains(g.model.hidden, grad) {
			g.model.Bind(grad, nil) // it showed the sum, which is gone
		}
	}
}

// bindBeside makes Grad return the gradients that are beside their parameters, whatever else has run
// on the graph, until takeOff is called.
func (g *Gradients) bindBeside() (takeOff func()) {
	duals := make(map[*G.Node]G.Value, len(g.beside))
	for n, grad := range g.beside {
		if grad != nil {
			duals[n] = g.model.BoundGrad(n)
			g.model.BindGrad(n, grad)
		}
	}
	return func() {
		for n, dual := range duals {
			g.model.Bind(n, n.Value())
			if dual != nil {
				g.model.BindGrad(n, dual)
			}
		}
	}
}

// publishBeside binds those gradients to their nodes.
func (g *Gradients) publishBeside() {
	for n, grad := range g.beside {
		if g.ledger.waiting == nil {
			g.ledger.waiting = map[int64]G.Value{}
		}
		// Unbinding the node must not take our tensor apart.
		g.model.Bind(n.Deriv(), tensors.Alias(grad))
		g.ledger.waiting[n.Deriv().ID()] = n.Deriv().Value()
	}
}

// mustLeave reports whether a node holds a gradient that waits for another machine's step, while ours
// only evaluates.
func (g *Gradients) mustLeave(n *G.Node) bool {
	if g.account == &g.ledger.training || n.Value() == nil || g.ledger.waiting[n.ID()] != n.Value() {
		return false
	}
	view, err := tensors.View(n.Value())
	return err == nil && !train.IsZero(g.model.host, view)
}

// addToDuals adds up the gradients of the published nodes that G.BindDualValues asks for.
func (r *Results) addToDuals() {
	m := r.model
	for _, n := range m.Published {
		if n.Deriv() == nil || !m.wishes.addsUp(n) || len(m.Children(n.Deriv())) == 0 {
			continue
		}
		share, err := tensors.View(n.Deriv().Value())
		if err != nil || share.Type != TypeOf(n) || share.Layout.Count() != n.Shape().TotalSize() {
			continue
		}
		sum, fits := viewFor(n, m.BoundGrad(n))
		if !fits || sum.Type != share.Type || !sum.Layout.IsDense() {
			dual, buffer := tensors.New(n.Dtype(), n.Shape())
			m.BindGrad(n, dual)
			sum = buffer.Whole()
		}
		switch share.Type {
		case mem.F32:
			add[float32](sum.Buffer, share.Buffer)
		case mem.F64:
			add[float64](sum.Buffer, share.Buffer)
		default: // gorgonia cannot add half tensors either
			m.host.Copy(sum, share)
		}
	}
}

func add[T float32 | float64](sum, share mem.Buffer) {
	sums := mem.As[T](sum)
	for i, x := range mem.As[T](share) {
		sums[i] += x
	}
}
