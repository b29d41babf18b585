package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/state"
)

// A graph whose machines are all closed steps out of what it shares with open ones. Its weights still follow theirs, and its next
// machine steps in again. If the program binds another tensor to one of them meanwhile, the graph is another model.

// departure is the way back for a graph that has stepped out.
type departure struct {
	// followed holds the shared weights, by the graph's own nodes.
	followed map[*G.Node]*weight
	// statistics is where its batch norms hold the shared ones.
	statistics []place
	undo       []func()
}

// stepOut leaves the nodes what is bound to them.
func (s *graphState) stepOut() {
	d := &departure{followed: map[*G.Node]*weight{}}
	for id, w := range s.weights {
		s.followWeight(d, id, w)
	}
	for id, n := range s.norms {
		own := slices.Concat(d.leave(n.links[state.Mean], s.owner), d.leave(n.links[state.Variance], s.owner))
		if len(own) > 0 {
			delete(s.norms, id)
			d.statistics = append(d.statistics, own...)
			d.undo = append(d.undo, func() { s.norms[id] = n })
		}
	}
	for _, m := range s.modes {
		parent := m.parent
		m.parent = nil
		d.undo = append(d.undo, func() { m.parent = parent })
	}
	for _, r := range slices.Clone(s.trainings) {
		if t, joined := r.get(), s.joined; t != nil && t.Leave(s.owner) {
			s.forget(t)
			d.undo = append(d.undo, func() {
				s.joined = s.joined || joined
				s.keep(t)
				s.use(t)
			})
		}
	}
	s.left = d
}

func (s *graphState) followWeight(d *departure, id int64, w *weight) {
	nodes := w.link.nodes()
	at := slices.IndexFunc(nodes, func(n *G.Node) bool { return n.ID() == id && knownState(n.Graph()) == s })
	if at < 0 {
		return
	}
	n, own := nodes[at], d.leave(w.link, s.owner)
	if len(own) == 0 {
		return
	}
	w.link.addFollowers(own)
	d.followed[n] = w
	if g := s.gradients[id]; g != nil && (len(g.nodes) > 1 || g.Weight == w.Tensor) {
		g.leave(s)
		delete(s.gradients, id)
		d.undo = append(d.undo, func() {
			s.gradients[id] = g
			g.add(n)
		})
	}
}

// leave is link.leave, and notes the way back.
func (d *departure) leave(l *link, owner *state.Owner) []place {
	own := l.leave(owner)
	if len(own) > 0 {
		d.undo = append(d.undo, func() { l.take(&link{places: own}) })
	}
	return own
}

// stepIn takes back stepOut, unless the graph has become another model.
func (s *graphState) stepIn() {
	d := s.left
	if d == nil {
		return
	}
	for _, w := range d.followed {
		w.link.sync()
	}
	if s.left == nil {
		return
	}
	s.left = nil
	for _, w := range d.followed {
		w.link.dropFollowers(s.owner)
	}
	for _, undo := range d.undo {
		undo()
	}
}

// unlink makes another model of a graph that has stepped out.
func (s *graphState) unlink() {
	d := s.left
	if d == nil {
		return
	}
	s.left = nil
	for n, w := range d.followed {
		w.link.dropFollowers(s.owner)
		delete(s.weights, n.ID())
		if w.isGathered() {
			s.keepShards(n, w)
		}
	}
	for _, p := range d.statistics {
		if shared, isThere := p.get().(*tensor.Dense); isThere {
			p.set(shared.Clone().(*tensor.Dense))
		}
	}
}
