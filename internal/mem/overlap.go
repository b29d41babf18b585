package mem

import (
	"fmt"
	"slices"
)

// Extent is the addresses from a view's lowest byte to one past its highest. Number is the caller's.
type Extent struct{ Start, End, Number int }

// Extent returns that of v.
func (v View) Extent(number int) Extent {
	low, high := v.Layout.Span()
	start := int(uintptr(v.Data))
	return Extent{start + low*v.Type.Size(), start + (high+1)*v.Type.Size(), number}
}

// Overlaps finds the extents that do. It sorts them only if they differ from those that it had last time.
type Overlaps struct{ given, before, sorted []Extent }

// Start begins a new list.
func (o *Overlaps) Start() { o.given = o.given[:0] }

// Add puts an extent on the list.
func (o *Overlaps) Add(e Extent) { o.given = append(o.given, e) }

// Each visits the numbers of each two that overlap, the lower first.
func (o *Overlaps) Each(visit func(first, second int)) {
	if !slices.Equal(o.given, o.before) {
		o.before, o.sorted = append(o.before[:0], o.given...), append(o.sorted[:0], o.given...)
		slices.SortFunc(o.sorted, func(x, y Extent) int { return x.Start - y.Start })
	}
	for i, e := range o.sorted {
		for _, other := range o.sorted[i+1:] {
			if other.Start >= e.End {
				break
			}
			visit(min(e.Number, other.Number), max(e.Number, other.Number))
		}
	}
}

// Sharing tells whether views have an element in common, which different columns of one matrix do not. It
// remembers its answers, since each takes a look at every element.
type Sharing map[string]bool

// Share takes views whose extents overlap.
func (s Sharing) Share(x, y View) bool {
	if x.Type != y.Type {
		return true
	}
	distance := (int(uintptr(y.Data)) - int(uintptr(x.Data))) / x.Type.Size()
	key := fmt.Sprint(x.Layout, y.Layout, distance)
	shares, known := s[key]
	if known {
		return shares
	}
	low, high := x.Layout.Span()
	inX := make([]bool, high+1-low)
	for i := range x.Layout.Count() {
		inX[x.Layout.At(i)-low] = true
	}
	for i, count := 0, y.Layout.Count(); i < count && !shares; i++ {
		at := distance + y.Layout.At(i)
		shares = low <= at && at <= high && inX[at-low]
	}
	s[key] = shares
	return shares
}
