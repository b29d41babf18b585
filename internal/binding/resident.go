package binding

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	G "gorgonia.org/gorgonia"
)

// While an accelerator holds a training's parameters, their nodes have no value, so nothing stale can be read.
// They get their tensors back for as long as a call of ours lasts, and for good when the state is fetched.

// hidden is what was taken off a node, and off its gradient's.
type hidden struct {
	node         *G.Node
	weight       G.Value
	bound, deriv G.Value
}

// residents is the trainings that have hidden anything. They stay here until they are fetched, as by Close.
var residents struct {
	sync.Mutex
	all []*training
	any atomic.Bool
}

func (m *Machine) mayReside() bool {
	return m.Config.Resident && m.isStepped() && m.stage() == 1 && len(m.gathered) == 0 && len(m.Params) > 0 && !m.Engine.Device.SharesHostMemory()
}

// hide takes the values off the nodes of the parameters that the accelerator holds.
func (t *training) hide() {
	if !t.IsResident() || t.isHidden {
		return
	}
	r, a := t.Residence(), access()
	for _, g := range t.gradients {
		if !r.Holds(g.Weight) && !r.Holds(g.Gradient) {
			continue
		}
		for _, p := range g.weight.link.root().places {
			n := p.node.get()
			if n == nil {
				continue
			}
			h := hidden{node: n, weight: n.Value(), bound: a.Unbind(n)}
			if deriv := n.Deriv(); deriv != nil && len(a.Children(deriv)) > 0 {
				h.deriv = deriv.Value()
				a.Bind(deriv, nil)
			}
			if h.bound != nil || h.deriv != nil { // or else it is hidden already
				t.hidden = append(t.hidden, h)
			}
		}
	}
	t.setHidden(true)
}

// reveal gives the nodes their tensors back, unless the program has bound others. The accelerator is still ahead of them.
func (t *training) reveal() {
	if !t.isHidden {
		return
	}
	t.setHidden(false)
	a := access()
	for _, h := range t.hidden {
		other := h.node.Value()
		if a.Bind(h.node, h.bound); other != nil {
			rebind(h.node, other)
		}
		if h.deriv != nil {
			a.Bind(h.node.Deriv(), h.deriv)
		}
	}
	clear(t.hidden)
	t.hidden = t.hidden[:0]
}

func (t *training) setHidden(isHidden bool) {
	residents.Lock()
	defer residents.Unlock()
	t.isHidden = isHidden
	residents.all = slices.DeleteFunc(residents.all, func(other *training) bool { return other == t })
	if isHidden {
		residents.all = append(residents.all, t)
	}
	residents.any.Store(len(residents.all) > 0)
}

// fetch brings all the training's state back to the host.
func (t *training) fetch() error {
	t.reveal()
	return t.Fetch()
}

// fetchOthers fetches every training that holds any of the nodes or their tensors, but for own, which may be nil.
func fetchOthers(nodes G.Nodes, own *training) (err error) {
	if !residents.any.Load() {
		return nil
	}
	residents.Lock()
	holders := slices.DeleteFunc(slices.Clone(residents.all), func(t *training) bool {
		return t == own || !t.hides(nodes)
	})
	residents.Unlock()
	for _, t := range holders {
		err = errors.Join(err, t.fetch())
	}
	return err
}

// hides reports whether t has hidden any of the nodes, or the tensor of one.
func (t *training) hides(nodes G.Nodes) bool {
	isHidden := make(map[any]bool, 2*len(t.hidden))
	for _, h := range t.hidden {
		isHidden[h.node], isHidden[h.weight] = true, h.weight != nil
	}
	return slices.ContainsFunc(nodes, func(n *G.Node) bool {
		return isHidden[n] || n.Op() == nil && addressOf(n.Value()) != nil && isHidden[n.Value()]
	})
}

// Fetch gives nodes their present values, for code that reads them outside any machine: from an accelerator
// that holds them, from the graphs that share them, and from the ranks.
func Fetch(nodes G.Nodes) error { return errors.Join(fetchUnsharded(nodes), lendAll(nodes)) }

func fetchUnsharded(nodes G.Nodes) error {
	if err := fetchOthers(nodes, nil); err != nil {
		return err
	}
	syncShared(nodes)
	return nil
}

// syncShared gives nodes, and their graphs' batch norms, what the program has bound in other graphs.
func syncShared(nodes G.Nodes) {
	var graph *G.ExprGraph
	var s *graphState
	for _, n := range nodes {
		if n.Graph() != graph {
			graph, s = n.Graph(), knownState(n.Graph())
			s.syncNorms()
		}
		if s != nil && s.weights[n.ID()] != nil {
			s.weights[n.ID()].link.sync()
		}
	}
}

// syncNorms takes a state that may be nil.
func (s *graphState) syncNorms() {
	if s == nil {
		return
	}
	for _, n := range s.norms {
		for _, l := range n.links {
			l.sync()
		}
	}
}
