package binding

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/tensors"
)

// While an accelerator holds a training's parameters, their nodes have no value, so nothing stale can be read.
// They get their tensors back for as long as a call of ours lasts, and for good when the state is fetched.

// hidden is what was taken off the nodes.
type hidden struct {
	nodes map[*G.Node]hiddenValues
	// values holds the weights, which other graphs may have too.
	values map[G.Value]bool
}

type hiddenValues struct{ value, dual, deriv G.Value }

// residents is the trainings that have hidden anything. They stay here until they are fetched, as by Close.
var residents struct {
	sync.Mutex
	all []*training
	any atomic.Bool
}

func (m *Machine) mayReside() bool {
	return m.Config.Resident && m.isStepped() && len(m.Params) > 0 && !m.Engine.Device.SharesHostMemory()
}

// hide takes the values off the nodes of the parameters that the accelerator holds.
func (t *training) hide() {
	if !t.IsResident() || t.hidden != nil {
		return
	}
	h, a := &hidden{map[*G.Node]hiddenValues{}, map[G.Value]bool{}}, access()
	for _, g := range t.gradients {
		if r := t.Residence(); !r.Holds(g.Weight.Home()) && !r.Holds(g.Gradient.Home()) {
			continue
		}
		for _, n := range g.weight.link.nodes() {
			if _, done := h.nodes[n]; done {
				continue
			}
			kept := hiddenValues{value: n.Value(), dual: a.BoundGrad(n)}
			if deriv := n.Deriv(); deriv != nil && len(a.Children(deriv)) > 0 {
				kept.deriv = deriv.Value()
				a.Bind(deriv, nil)
			}
			a.Bind(n, nil)
			h.nodes[n], h.values[kept.value] = kept, kept.value != nil
		}
	}
	t.setHidden(h)
}

// reveal gives the nodes their tensors back, unless the program has bound others. The accelerator is still ahead of them.
func (t *training) reveal() {
	h, a := t.hidden, access()
	if h == nil {
		return
	}
	t.setHidden(nil)
	for n, kept := range h.nodes {
		if n.Value() == nil {
			a.Bind(n, kept.value)
		}
		if kept.dual != nil {
			a.BindGrad(n, kept.dual)
		}
		if kept.deriv != nil {
			a.Bind(n.Deriv(), kept.deriv)
		}
	}
}

func (t *training) setHidden(h *hidden) {
	residents.Lock()
	defer residents.Unlock()
	t.hidden = h
	residents.all = slices.DeleteFunc(residents.all, func(other *training) bool { return other == t })
	if h != nil {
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
		return t == own || !slices.ContainsFunc(nodes, t.hidden.has)
	})
	residents.Unlock()
	for _, t := range holders {
		err = errors.Join(err, t.fetch())
	}
	return err
}

func (h *hidden) has(n *G.Node) bool {
	_, found := h.nodes[n]
	return found || n.Op() == nil && !tensors.IsNil(n.Value()) && addressOf(n.Value()) != nil && h.values[n.Value()]
}

// Fetch gives nodes their present values, for code that reads them outside any machine: from an accelerator
// that holds them, and from the graphs that share them.
func Fetch(nodes G.Nodes) error {
	if err := fetchOthers(nodes, nil); err != nil {
		return err
	}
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
	return nil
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
