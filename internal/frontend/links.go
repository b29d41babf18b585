package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/train"
)

// links keeps one tensor bound in several graphs, for each weight, gradient and statistic that they share.
type links struct{ all map[linkKey]*link }

// linkKey names a tensor by the node that first had it.
type linkKey struct {
	node *G.Node
	kind train.Kind
	part int
	// account tells the gradients of machines that do not train together apart.
	account *account
}

type link struct {
	value  G.Value
	places []place
}

// place is where one model keeps a tensor.
type place struct {
	owner *Model
	get   func() G.Value
	set   func(G.Value)
}

// sync spreads a tensor that was bound in one place to the others. l may be nil.
func (l *links) sync() {
	if l == nil {
		return
	}
	for _, link := range l.all {
		for _, p := range link.places {
			if value := p.get(); value != nil && value != link.value {
				link.value = value
				break
			}
		}
		link.spread()
	}
}

func (l *link) spread() {
	for _, p := range l.places {
		if l.value != nil && p.get() != l.value {
			p.set(l.value)
		}
	}
}

func (l *links) add(key linkKey, from, to place) {
	if l.all[key] == nil {
		l.all[key] = &link{value: from.get()}
	}
	link := l.all[key]
	if !slices.ContainsFunc(link.places, func(p place) bool { return p.owner == from.owner }) {
		link.places = append(link.places, from)
	}
	link.places = append(link.places, to)
	link.spread()
}

func (l *links) remove(m *Model) {
	if l == nil {
		return
	}
	l.sync()
	for key, link := range l.all {
		link.places = slices.DeleteFunc(link.places, func(p place) bool { return p.owner == m })
		if len(link.places) == 0 {
			delete(l.all, key)
		}
	}
}
