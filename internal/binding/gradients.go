package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// node.Grad returns a dual value beside the node's own if there is one, and otherwise the value of the
// node that G.Grad returned. A tape machine makes dual values only where G.BindDualValues asks for them. We
// leave none elsewhere either, since a later stock machine would show it in place of its own gradient.

// gradient owns a parameter's gradient. Its nodes only show that.
type gradient struct {
	*state.Param
	weight *weight
	// value is nil before the first run.
	value G.Value
	// lastAlias is what alias has returned last.
	lastAlias G.Value
	// nodes is the parameter's, in each graph that trains it.
	nodes []ref[G.Node]

	usage usage

	// private says that it is an evaluation machine's own, which its nodes show only on loan.
	private bool
	// onDeriv says that value is shown by the node that G.Grad returned, and not as a dual value.
	onDeriv bool
	// unasked says that the dual value is there though no G.BindDualValues has asked for it.
	unasked bool
	// derivShowsSum says that the gradient's node shows the sum, which a step makes stale.
	derivShowsSum bool
}

func newGradient(s *graphState, n *G.Node, private bool) *gradient {
	w := s.weightOf(n)
	return &gradient{Param: state.NewParam(s.keyOf(n), w.Tensor), weight: w, nodes: []ref[G.Node]{refTo(n)}, private: private}
}

func (s *graphState) gradientOf(n *G.Node) *gradient {
	if s.gradients[n.ID()] == nil {
		s.gradients[n.ID()] = newGradient(s, n, false)
	}
	return s.gradients[n.ID()]
}

func (g *gradient) eachNode(do func(n *G.Node)) {
	for _, r := range g.nodes {
		if n := r.get(); n != nil {
			do(n)
		}
	}
}

func (g *gradient) add(n *G.Node) {
	g.nodes = slices.DeleteFunc(g.nodes, func(r ref[G.Node]) bool { return r.get() == nil || r.get() == n })
	g.nodes = append(g.nodes, refTo(n))
	if !g.private && g.value != nil {
		g.showOn(n)
	}
}

func (g *gradient) leave(s *graphState) {
	g.nodes = slices.DeleteFunc(g.nodes, func(r ref[G.Node]) bool {
		n := r.get()
		return n == nil || knownState(n.Graph()) == s
	})
}

func (g *gradient) set(r *state.Residence, value G.Value, onDeriv bool) error {
	g.value, g.onDeriv, g.lastAlias = value, onDeriv, nil
	return bind(r, g.Gradient, value)
}

// read takes over a gradient that the program or a stock machine has bound since. It is the one that
// node.Grad returns, unless only a dual value will do.
func (g *gradient) read(r *state.Residence, onlyDual bool) error {
	if g.IsSharded() {
		return nil
	}
	if g.private {
		return g.set(r, g.value, false)
	}
	if g.isShownAsBefore() {
		return nil
	}
	var chosen G.Value
	var onDeriv bool
	g.eachNode(func(n *G.Node) {
		takeBack(n)
		value, fromDeriv := access().BoundGrad(n), false
		if value == nil && !onlyDual && n.Deriv() != nil && len(access().Children(n.Deriv())) > 0 {
			value, fromDeriv = n.Deriv().Value(), true
		}
		home := homeOf(value, g.Gradient.Shape)
		isNew := home.Data != g.Gradient.Home().Data
		if home.Data == nil || chosen != nil && !isNew {
			return
		}
		if chosen, onDeriv = value, fromDeriv; fromDeriv {
			// Unbinding that node takes its tensor apart.
			chosen = tensors.Alias(value)
		}
	})
	if chosen == nil && g.onDeriv && !onlyDual {
		chosen, onDeriv = g.value, true // another machine's run has left the node without a value
	}
	if homeOf(chosen, g.Gradient.Shape).Data != g.Gradient.Home().Data {
		g.Cleared = false
	}
	return g.set(r, chosen, onDeriv)
}

// isShownAsBefore is true in most steps: the one node still has the gradient as its dual value.
func (g *gradient) isShownAsBefore() bool {
	if len(g.nodes) != 1 || g.onDeriv {
		return false
	}
	n := g.nodes[0].get()
	return n != nil && access().BoundGrad(n) == g.value && shows(g.value, g.Gradient)
}

// alias returns another tensor of the value's memory, since unbinding a gradient's node takes its tensor apart.
func (g *gradient) alias() G.Value {
	if !shows(g.lastAlias, g.Gradient) {
		g.lastAlias = tensors.Alias(g.value)
	}
	return g.lastAlias
}

func (g *gradient) showOn(n *G.Node) {
	switch a := access(); {
	case g.onDeriv && n.Deriv() != nil:
		a.Bind(n.Deriv(), g.alias())
	case !g.onDeriv && a.BoundGrad(n) != g.value:
		a.BindGrad(n, g.value)
	}
}

func (g *gradient) show() {
	if !g.private && g.value != nil {
		g.eachNode(g.showOn)
	}
}

// isZero reports whether the gradient is as a step has left it.
func (g *gradient) isZero(r *state.Residence) bool {
	// A load, another machine or the program may have written there since the step.
	return g.Cleared && g.Gradient.IsBound() && (r.Holds(g.Gradient) || state.IsZero(r.Host(), g.Gradient.Home()))
}

func (g *gradient) isUsable() bool {
	home := g.Gradient.HomeView()
	return g.Gradient.IsBound() && home.Type == g.Gradient.Type && home.Layout.IsDense()
}

// renew gives the gradient a new tensor, with the elements of the old one if it is to keep those.
func (g *gradient) renew(r *state.Residence, n *G.Node, keep, onDeriv bool) error {
	value, buffer, err := newValue(n, n.Shape())
	if err != nil {
		return err
	}
	if keep && g.Gradient.IsBound() {
		r.Host().Copy(buffer.Whole(), g.Gradient.Home())
	} else {
		g.Cleared = true
		if err := g.DropSum(r); err != nil {
			return err
		}
	}
	return g.set(r, value, onDeriv)
}

// prepareToAdd gives the gradient memory to which a run can add.
func (g *gradient) prepareToAdd(r *state.Residence, n *G.Node, asked bool) error {
	g.Replaced = false
	if err := g.read(r, true); err != nil {
		return err
	}
	g.unasked = !asked && (g.unasked || g.value == nil)
	if !g.isUsable() {
		if err := g.renew(r, n, true, false); err != nil {
			return err
		}
	}
	g.show()
	return nil
}

// prepareToReplace gives the gradient zeros. The program may have kept the last run's tensor.
func (g *gradient) prepareToReplace(r *state.Residence, n *G.Node, onDeriv bool) error {
	g.Replaced = true
	if err := g.read(r, !onDeriv); err != nil {
		return err
	}
	if onDeriv && !g.onDeriv && g.unasked && g.isZero(r) {
		g.eachNode(func(n *G.Node) { access().Bind(n, n.Value()) }) // that dual value would hide ours
	}
	reusable := g.onDeriv == onDeriv && g.isUsable()
	if reusable && (r.Holds(g.Gradient) || g.isZero(r)) {
		if g.Cleared {
			return nil
		}
		return g.Clear(r)
	}
	if err := g.renew(r, n, false, onDeriv); err != nil {
		return err
	}
	if !onDeriv {
		g.show()
	}
	return nil
}

// loan is an evaluation machine's gradient that a parameter shows, and what it has taken the place of.
type loan struct{ shown, displaced G.Value }

// takeBack ends a loan of n, if there is one.
func takeBack(n *G.Node) {
	s := knownState(n.Graph())
	if s == nil || s.borrowed[n.ID()] == nil {
		return
	}
	l, a := s.borrowed[n.ID()], access()
	delete(s.borrowed, n.ID())
	if a.BoundGrad(n) != l.shown {
		return
	}
	a.Bind(n, n.Value())
	if l.displaced != nil {
		a.BindGrad(n, l.displaced)
	}
	if deriv := n.Deriv(); deriv != nil && len(a.Children(deriv)) > 0 {
		a.Bind(deriv, nil)
	}
}

// isWaiting reports whether the gradient node of a parameter shows what a training machine's step will apply.
func (s *graphState) isWaiting(host kernel.Backend, n *G.Node) bool {
	g := s.gradients[n.ID()]
	if g == nil || !g.onDeriv || !g.Gradient.IsBound() {
		return false
	}
	home := g.Gradient.Home()
	return homeOf(n.Deriv().Value(), n.Shape()).Data == home.Data && !state.IsZero(host, home)
}

// lend lets n show a private gradient, unless that would get in the way of a machine that trains: its
// gradient is waiting for a step, or a stock machine may add to whatever the node shows. A machine that has
// asked for gradients insists against the latter.
func (s *graphState) lend(host kernel.Backend, n *G.Node, value G.Value, insists bool) {
	takeBack(n)
	displaced := access().BoundGrad(n)
	home := homeOf(displaced, n.Shape())
	if home.Data == nil && s.isWaiting(host, n) {
		return
	}
	if mayBeStocks := !s.trained && !insists; home.Data != nil && (mayBeStocks || !state.IsZero(host, home)) {
		return
	}
	access().BindGrad(n, value)
	s.borrowed[n.ID()] = &loan{value, displaced}
}

// showFor lets n.Grad return a value for as long as a solver needs it, whatever else has run on the graph.
func showFor(n *G.Node, value G.Value) (restore func()) {
	a := access()
	displaced := a.BoundGrad(n)
	a.BindGrad(n, value)
	return func() {
		a.Bind(n, n.Value())
		if displaced != nil {
			a.BindGrad(n, displaced)
		}
	}
}

// addTo adds a gradient to a sum of its type.
func addTo(host kernel.Backend, sum, share mem.View) {
	if share.Type == mem.F32 || share.Type == mem.F64 {
		state.AddTo(sum.Buffer, share.Buffer)
	} else { // gorgonia cannot add half tensors either
		host.Copy(sum, share)
	}
}
