//go:build go1.24

package state

import (
	"sync/atomic"
	"weak"
)

// Owner stands for a graph of the user's, without keeping it alive.
type Owner struct {
	open, closed atomic.Int32
	dropped      atomic.Bool
	shelf        weak.Pointer[Shelf]
}

// Shelf holds the slots from which other graphs have carried on. They are of use only if their own graph
// is stepped again, so it is that graph which keeps the shelf alive.
type Shelf struct{ slots map[shelfKey]*Slot }

type shelfKey struct {
	optimizer *Optimizer
	id        int64
}

// NewOwner returns the owner of a graph that keeps the given shelf.
func NewOwner(shelf *Shelf) *Owner { return &Owner{shelf: weak.Make(shelf)} }

// shelf returns nil if the key's graph is gone.
func (k Key) shelf() *Shelf {
	if k.Owner == nil {
		return nil
	}
	return k.Owner.shelf.Value()
}

// Open counts a machine on the graph.
func (o *Owner) Open() { o.open.Add(1) }

// Close counts the end of one.
func (o *Owner) Close() {
	o.open.Add(-1)
	o.closed.Add(1)
}

// Drop records that the graph was garbage collected.
func (o *Owner) Drop() { o.dropped.Store(true) }

// IsClosed reports whether the graph has had machines, and all were closed.
func (o *Owner) IsClosed() bool { return o.closed.Load() > 0 && o.open.Load() == 0 }

// IsDropped reports whether Drop was called.
func (o *Owner) IsDropped() bool { return o.dropped.Load() }
