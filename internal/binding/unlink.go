package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/state"
)

// departure is how a graph whose machines are all closed gets back what it has shared, when it gets another.
type departure struct {
	// held is what the shared weights had when it left.
	held map[*G.Node]holding
	undo []func()
}

// holding is where a node has its elements: in a value, or else in shards.
type holding struct {
	value  G.Value
	shards *shards
}

func holdingOf(n *G.Node) holding {
	if w := gatheredWeight(n); w != nil && n.Value() == nil {
		return holding{shards: w.shards}
	}
	return holding{value: n.Value()}
}

// now follows a value that has gone into shards.
func (h holding) now() holding {
	if s := shardsOf(h.value); s != nil {
		return holding{shards: s}
	}
	return h
}

// unlink ends the graph's part in all that it shares. The nodes keep what is bound to them.
func (s *graphState) unlink() {
	d := &departure{held: map[*G.Node]holding{}}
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
	if s.left = nil; len(d.undo) > 0 {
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
	d.undo = append(d.undo, func() { s.weights[id] = w })
	if w.isGathered() {
		s.keepShards(n, w)
	}
	d.held[n] = holdingOf(n)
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
	d.undo = append(d.undo, func() { l.take(&link{places: own}) })
	return true
}

// relink takes back unlink for a new machine, unless the program has given the graph other weights.
func (s *graphState) relink() {
	d := s.left
	if s.left = nil; d == nil {
		return
	}
	for n, held := range d.held {
		if holdingOf(n).now() != held.now() {
			return
		}
	}
	for _, undo := range d.undo {
		undo()
	}
}
