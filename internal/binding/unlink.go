package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/state"
)

// departure is how a graph whose machines are all closed gets back what it has shared, when it gets another.
type departure struct {
	// values holds those of the shared weights when it left.
	values map[*G.Node]G.Value
	links  []*link
	undo   []func()
}

// unlink ends the graph's part in all that it shares. The nodes keep what is bound to them.
func (s *graphState) unlink() {
	d := &departure{values: map[*G.Node]G.Value{}}
	for id, w := range s.weights {
		s.unlinkWeight(d, id, w)
	}
	for id, n := range s.norms {
		mean, variance := d.leave(n.links[state.Mean], s.owner), d.leave(n.links[state.Variance], s.owner)
		if mean || variance {
			delete(s.norms, id)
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
	if s.left = nil; len(d.links) > 0 {
		s.left = d
	}
}

func (s *graphState) unlinkWeight(d *departure, id int64, w *weight) {
	nodes := w.link.nodes()
	at := slices.IndexFunc(nodes, func(n *G.Node) bool { return n.ID() == id && knownState(n.Graph()) == s })
	if at < 0 || !d.leave(w.link, s.owner) {
		return
	}
	n := nodes[at]
	delete(s.weights, id)
	d.values[n] = n.Value()
	d.undo = append(d.undo, func() { s.weights[id] = w })
	if w.isGathered() {
		s.keepShards(n, w)
	}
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
func (d *departure) leave(l *link, owner *state.Owner) bool {
	own := slices.DeleteFunc(slices.Clone(l.root().places), func(p place) bool { return p.owner != owner })
	if !l.leave(owner) {
		return false
	}
	d.links = append(d.links, l)
	d.undo = append(d.undo, func() { l.take(&link{places: own}) })
	return true
}

// relink takes back unlink for a new machine, unless the others have ended too, or the program has given the graph other weights.
func (s *graphState) relink() {
	d := s.left
	if s.left = nil; d == nil || !slices.ContainsFunc(d.links, (*link).isInUse) {
		return
	}
	for n, value := range d.values {
		if w := gatheredWeight(n); n.Value() != value && (w == nil || !w.hasOwnTensor(n.Value())) {
			return
		}
	}
	for _, undo := range d.undo {
		undo()
	}
}
