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

// EachOverlap sorts some extents, and visits the numbers of each two that overlap, the lower first.
func EachOverlap(all []Extent, visit func(first, second int)) {
	slices.SortFunc(all, func(x, y Extent) int { return x.Start - y.Start })
	for i, e := range all {
		for _, other := range all[i+1:] {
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
