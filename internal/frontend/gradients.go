package frontend

import (
	"cmp"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// ledger says whose gradient each parameter of a graph shows through Grad. The machines that train
// on the graph have one account between them, and each machine in evaluation mode has its own.
type ledger struct {
	training account
	// shown is by node ID. A node that it lacks shows the training account's gradient.
	shown map[int64]*account
	// used says that a machine of ours has trained on the graph. Before that, a gradient that is
	// bound to a node is the user's or a stock machine's.
	used bool
	// waiting holds, by node ID, what a machine like stock's has bound to the gradient nodes.
	waiting map[int64]G.Value
}

// account keeps, by node ID, those of its gradients that are not shown.
type account struct{ hidden map[int64]G.Value }

func (a *account) hide(n *G.Node, grad G.Value) {
	if a.hidden == nil {
		a.hidden = map[int64]G.Value{}
	}
	a.hidden[n.ID()] = grad
}

// Gradients is the sums that a machine's runs add to.
type Gradients struct {
	model   *Model
	ledger  *ledger
	account *account
	// insists says that the machine has asked for gradients: with a solver, or with G.BindDualValues.
	insists bool
	// beside holds the gradients that are bound to no parameter, but to the node that G.Grad returned.
	beside map[*G.Node]G.Value
	// cleared marks those that a step has cleared, or that are new, and that no run has added to since.
	cleared map[*G.Node]bool
}

func newGradients(m *Model, wishes Wishes) *Gradients {
	l := Attached[ledger](m.graph)
	g := &Gradients{model: m, ledger: l, account: &l.training, beside: map[*G.Node]G.Value{}, cleared: map[*G.Node]bool{}}
	if wishes.Eval && !wishes.LikeStock {
		g.account, g.insists = new(account), wishes.Steps || wishes.BindsDuals
	}
	for _, n := range m.Params {
		if !wishes.addsUp(n) && m.ownsGradientNode(n) {
			g.beside[n] = nil
		}
	}
	return g
}

func (g *Gradients) shower(n *G.Node) *account {
	return cmp.Or(g.ledger.shown[n.ID()], &g.ledger.training)
}

// of returns the gradient of n in g's account, or nil.
func (g *Gradients) of(n *G.Node) G.Value {
	if grad, ok := g.beside[n]; ok {
		return grad
	}
	if g.shower(n) == g.account {
		return g.model.BoundGrad(n)
	}
	return g.account.hidden[n.ID()]
}

func (g *Gradients) set(n *G.Node, grad G.Value) {
	if _, ok := g.beside[n]; ok {
		g.beside[n] = grad
	} else if g.shower(n) == g.account {
		g.model.BindGrad(n, grad)
	} else {
		g.account.hide(n, grad)
	}
}

func (g *Gradients) show(n *G.Node, a *account) {
	if g.shower(n) == a {
		return
	}
	g.shower(n).hide(n, g.model.BoundGrad(n))
	g.model.Bind(n, n.Value())
	if grad := a.hidden[n.ID()]; grad != nil {
		g.model.BindGrad(n, grad)
	}
	delete(a.hidden, n.ID())
	if g.ledger.shown == nil {
		g.ledger.shown = map[int64]*account{}
	}
	g.ledger.shown[n.ID()] = a
}

// mayShow is false where a machine in evaluation mode would get in the way of one that trains: its
// gradient is waiting for a step, or a stock machine may add to whatever the node shows.
func (g *Gradients) mayShow(n *G.Node) bool {
	training := &g.ledger.training
	if g.account == training || g.shower(n) != training {
		return true
	}
	view, bound := viewFor(n, g.model.BoundGrad(n))
	return !bound && !g.mustLeave(n.Deriv()) || bound && (g.ledger.used || g.insists) && train.IsZero(g.model.host, view)
}

// Show lets the parameters show g's gradients, as far as they may.
func (g *Gradients) Show() {
	g.ledger.used = g.ledger.used || g.account == &g.ledger.training && len(g.model.Params) > 0
	for _, n := range g.model.Params {
		if g.mayShow(n) {
			g.show(n, g.account)
		}
	}
}

// ShowAll lets every parameter show g's gradient, for a step. The function that it returns gives
// back those that Show would have left alone.
func (g *Gradients) ShowAll() (giveBack func()) {
	var borrowed G.Nodes
	for _, n := range g.model.Params {
		if !g.mayShow(n) {
			borrowed = append(borrowed, n)
		}
		g.show(n, g.account)
	}
	takeOff := g.bindBeside()
	return func() {
		takeOff()
		for _, n := range borrowed {
			g.show(n, &g.ledger.training)
		}
	}
}

// Buffer returns the gradient of a parameter, dense and of its dtype. It makes one if need be.
func (g *Gradients) Buffer(n *G.Node) (mem.Buffer, error) {
	grad := g.of(n)
	view, fits := viewFor(n, grad)
	// A load, another machine or the program may have written there since the step.
	g.cleared[n] = g.cleared[n] && fits && train.IsZero(g.model.host, view)
	// The program may have kept the last run's tensor.
	fits = fits && (g.model.wishes.addsUp(n) || g.cleared[n])
	if fits && grad.Dtype() == n.Dtype() && view.Layout.IsDense() {
		return view.Slice(0, view.Layout.Count()), nil
	}
	fresh, buffer, err := newValue(n, n.Shape())
	if err != nil {
		return buffer, err
	}
	if fits {
		g.model.host.Copy(buffer.Whole(), view)
	}
	g.set(n, fresh)
	g.cleared[n] = !fits
	return buffer, nil
}

// Rows returns a row for each parameter's gradient.
func (g *Gradients) Rows() (rows []train.Row) {
	for _, n := range g.model.Params {
		rows = append(rows, train.Row{
			Kind: train.Gradient, Name: train.GradientName(n.Name()), Shape: n.Shape(), Type: TypeOf(n),
			Get: func() (mem.View, bool) { return viewFor(n, g.of(n)) },
			Set: func(elements mem.Buffer) {
				view, bound := viewFor(n, g.of(n))
				if !bound {
					fresh, buffer := tensors.New(n.Dtype(), n.Shape())
					g.set(n, fresh)
					view = buffer.Whole()
				}
				train.Clear(g.model.host, view)
				if elements.Len > 0 {
					g.model.host.Copy(view, elements.Whole())
				}
			},
		})
	}
	return rows
}
