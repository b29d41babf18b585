package binding

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/state"
)

// link is one value that is bound in several places, in graphs that share a model.
type link struct {
	value  G.Value
	places []place
	// followers is the nodes of closed graphs. They get each value, and give none.
	followers []place
	// merged, unless nil, is the link that has taken over the places.
	merged *link
}

// place is a node, or a field of a batch norm's op.
type place struct {
	owner *state.Owner
	node  ref[G.Node]
	field ref[*tensor.Dense]
}

func newLink(p place) *link { return &link{places: []place{p}} }

// get returns nil for a place that holds nothing, or is gone.
func (p place) get() G.Value {
	if n := p.node.get(); n != nil {
		return n.Value()
	}
	if field := p.field.get(); field != nil && *field != nil {
		return *field
	}
	return nil
}

func (p place) set(value G.Value) {
	if n := p.node.get(); n != nil {
		rebind(n, value)
	} else if field := p.field.get(); field != nil {
		*field = value.(*tensor.Dense)
	}
}

func (p place) isDropped() bool { return p.owner.IsDropped() }

func (l *link) root() *link {
	for l.merged != nil {
		l = l.merged
	}
	return l
}

func (l *link) isShared() bool { return len(l.places) > 1 || len(l.followers) > 0 }

// sync returns the value that the program has bound last, and binds it in the other places too.
func (l *link) sync() G.Value {
	l = l.root()
	l.unlinkRebound()
	if len(l.places) == 1 && len(l.followers) == 0 {
		return l.places[0].get()
	}
	for _, p := range l.places {
		if value := p.get(); value != nil && value != l.value {
			l.value = value
			break
		}
	}
	l.spread()
	return l.value
}

// set binds a value to all the link's nodes, or nil, and no gradient.
func (l *link) set(value G.Value) {
	l = l.root()
	l.unlinkRebound()
	if l.value = nil; l.isShared() {
		l.value = value
	}
	for _, n := range nodesAt(slices.Concat(l.places, l.followers)) {
		access().Bind(n, value)
	}
}

func (l *link) spread() {
	for _, places := range [][]place{l.places, l.followers} {
		for _, p := range places {
			if l.value != nil && p.get() != l.value {
				p.set(l.value)
			}
		}
	}
}

// unlinkRebound ends the part of each follower's graph in which the program has bound another value.
func (l *link) unlinkRebound() {
	for _, n := range nodesAt(l.followers) {
		if value := n.Value(); value != nil && value != l.value {
			stateOf(n.Graph()).unlink()
		}
	}
}

func (l *link) addFollowers(places []place) {
	l = l.root()
	l.followers = slices.DeleteFunc(append(l.followers, places...), place.isDropped)
}

func (l *link) dropFollowers(owner *state.Owner) {
	l = l.root()
	l.followers = slices.DeleteFunc(l.followers, func(p place) bool { return p.owner == owner })
}

// take gives the places of other the value of l, from now on.
func (l *link) take(other *link) {
	l, other = l.root(), other.root()
	l.value = l.sync()
	if other == l {
		return
	}
	other.unlinkRebound()
	l.places = slices.DeleteFunc(append(l.places, other.places...), place.isDropped)
	l.addFollowers(other.followers)
	*other = link{merged: l}
	l.spread()
}

// leave takes out the places of a graph and returns them, but only if those of others stay.
func (l *link) leave(owner *state.Owner) []place {
	l = l.root()
	isOwn := func(p place) bool { return p.owner == owner }
	isOthers := func(p place) bool { return !isOwn(p) && !p.isDropped() }
	if !slices.ContainsFunc(l.places, isOthers) {
		return nil
	}
	l.sync()
	own := slices.DeleteFunc(slices.Clone(l.places), func(p place) bool { return !isOwn(p) })
	l.places = slices.DeleteFunc(l.places, isOwn)
	return own
}

func (l *link) nodes() G.Nodes { return nodesAt(l.root().places) }

// nodesAt returns those that are still there.
func nodesAt(places []place) (nodes G.Nodes) {
	for _, p := range places {
		if n := p.node.get(); n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
