package fuse

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// maxProductRow is the widest result whose rows a product's own step may reduce. A task must then
// hold whole rows, and its part of B must still fit in the cache.
const maxProductRow = 512

// grid is the elements over which a group runs. Zero fields are still free.
type grid struct {
	count, cols int
	segment     int
	reducesRows bool
	product     *ir.Value
}

// ownGrid returns what v alone asks of its group, and whether v has one value a row.
func ownGrid(v *ir.Value) (g grid, perRow bool) {
	switch {
	case v.Op == ir.MatMul:
		return grid{count: v.Count(), cols: v.Shape[len(v.Shape)-1], product: v}, false
	case v.Op != ir.Reduce:
		return grid{count: v.Count()}, false
	case v.Shape[2] == 1:
		return grid{count: v.Args[0].Count(), cols: v.Args[0].Shape[1], reducesRows: true}, true
	}
	return grid{count: v.Args[0].Count(), cols: v.Shape[2], segment: v.Args[0].Shape[1]}, false
}

func (g grid) merge(other grid) (grid, bool) {
	agree := func(x, y int) bool { return x == 0 || y == 0 || x == y }
	ok := g.count == other.count && agree(g.cols, other.cols) && agree(g.segment, other.segment) &&
		(g.product == nil || other.product == nil)
	g = grid{g.count, max(g.cols, other.cols), max(g.segment, other.segment), g.reducesRows || other.reducesRows, cmp.Or(g.product, other.product)}
	if g.product != nil {
		ok = ok && (g.segment == 0 || g.segment*g.cols == g.count) && (!g.reducesRows || g.cols <= maxProductRow)
	}
	return g, ok
}

// level is how often a value is computed in its group.
type level uint8

const (
	elementLevel level = iota
	rowLevel
)

// reach says whether v can take argument i from the registers of its open group, and at which
// level v then runs.
func (s *Schedule) reach(v *ir.Value, i int) (level, bool) {
	arg := v.Args[i]
	base := arg.Base()
	takes := v.Op == ir.Map && !v.Frozen || v.Op == ir.Reduce || v.Op == ir.Put && (i == 0 || v.InPlace)
	if !takes || v.IsInteger() || v.Wide != base.Wide || base.Op == ir.Reduce && !s.perRow[base.ID] {
		return elementLevel, false
	}
	layout := arg.Where()
	switch {
	case !layout.IsDense() || layout.Count() != base.Count():
		spread := slices.Equal(layout.Strides, []int{1, 0}) && layout.Shape[0] == base.Count() ||
			slices.Equal(layout.Strides, []int{0}) && base.Count() == 1
		return elementLevel, spread && s.perRow[base.ID] && layout.Count() == s.group[base.ID].count
	case s.perRow[base.ID]:
		return rowLevel, v.Op != ir.Reduce
	}
	return elementLevel, true
}
