package tile

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// family is the values, of both passes, that fill the same grid as a product and are joined to it by
// elementwise work. They are stored only to be published.
type family struct {
	*graph
	batch, m, n int
	members     map[*ir.Value]bool
	// exits is the values that are computed from members, and are stored.
	exits      []*ir.Value
	reductions []*ir.Value
	// folded remembers what followsReduction has found.
	folded map[*ir.Value]bool
	// spoilt says that a member has to be stored after all.
	spoilt bool
}

func newFamily(g *graph, seed *ir.Value) *family {
	last := len(seed.Shape) - 1
	f := &family{
		graph: g, batch: mem.Count(seed.Shape[:last-1]), m: seed.Shape[last-1], n: seed.Shape[last],
		members: map[*ir.Value]bool{}, folded: map[*ir.Value]bool{},
	}
	f.join(seed)
	for _, v := range f.exits {
		readsTwo := v.Op == ir.MatMul && f.members[v.Args[0].Base()] && f.members[v.Args[1].Base()]
		f.spoilt = f.spoilt || readsTwo || f.members[v]
	}
	for _, v := range f.reductions {
		if f.escapes(v) {
			f.exits = append(f.exits, v)
		}
	}
	return f
}

func (f *family) rows() int { return f.batch * f.m }

// isSoftmax tells attention and losses from wide layers, which are better stored than computed twice.
func (f *family) isSoftmax() bool {
	for v := range f.members {
		if v.Op == ir.Map && v.Fn == pointwise.Exp {
			return len(f.reductions) > 0
		}
	}
	return false
}

func (f *family) join(v *ir.Value) {
	if f.members[v] {
		return
	}
	f.members[v] = true
	f.spoilt = f.spoilt || f.isSummed[v.ID] || !v.Type.IsFloat()
	for _, arg := range v.Args {
		if isElementwise(v) && f.canCompute(arg) {
			f.join(arg)
		}
	}
	for _, reader := range f.readers[v.ID] {
		switch {
		case isElementwise(reader):
			f.join(reader)
		case f.reducesRows(reader):
			f.reductions = append(f.reductions, reader)
		case f.isSink(reader, v) || f.sumsColumns(reader) || reader.Op == ir.Gather && f.isLookup(v, reader.Args[1]):
			f.exits = append(f.exits, reader)
		case f.turnsForSinks(reader):
			f.exits = append(f.exits, f.readers[reader.ID]...)
		default:
			f.spoilt = true
		}
	}
}

func isElementwise(v *ir.Value) bool { return v.Op == ir.Map || v.Op == ir.Reshape }

// canCompute reports whether a tile can make its own part of v.
func (f *family) canCompute(v *ir.Value) bool {
	switch v.Op {
	case ir.Reshape:
		return f.canCompute(v.Args[0])
	case ir.MatMul:
		return f.isGrid(v)
	case ir.Scatter:
		return len(v.Args) == 2 && f.isLookup(v, v.Args[1])
	}
	return v.Op == ir.Map
}

func (f *family) isGrid(v *ir.Value) bool {
	return len(v.Shape) >= 2 && slices.Equal(v.Shape[len(v.Shape)-2:], []int{f.m, f.n})
}

// maxLookups is the most elements of a row, on average, that may be picked one by one.
const maxLookups = 16

func (f *family) isLookup(table, indices *ir.Value) bool {
	return table.Shape[1] == table.Count() && indices.Count() <= maxLookups*f.rows()
}

func (f *family) reducesRows(v *ir.Value) bool {
	return v.Op == ir.Reduce && v.Shape[0] == f.rows() && v.Shape[2] == 1
}

func (f *family) sumsColumns(v *ir.Value) bool {
	return v.Op == ir.Reduce && v.Fn == pointwise.Add && v.Shape[0] == f.batch && v.Shape[2] == f.n
}

func (f *family) isSink(v, member *ir.Value) bool { return v.Op == ir.MatMul && f.isGrid(member) }

// turnsForSinks reports whether v transposes a member only to be the left operand of products.
func (f *family) turnsForSinks(v *ir.Value) bool {
	if v.Op != ir.Transpose || f.isOutput[v.ID] || !f.isGrid(v.Args[0]) {
		return false
	}
	order := ir.Axes(len(v.Shape))
	slices.Reverse(order[len(order)-2:])
	return slices.Equal(v.Ints, order) &&
		!slices.ContainsFunc(f.readers[v.ID], func(reader *ir.Value) bool { return reader.Op != ir.MatMul || reader.Args[0] != v })
}

// spreads reports whether v repeats one value a row along that row.
func (f *family) spreads(v *ir.Value) bool {
	if v.Op != ir.Broadcast || v.Args[0].Count() != f.rows() || v.Count() != f.rows()*f.n {
		return false
	}
	from, first := v.Args[0].Shape, 0
	for first < len(from) && from[first] == v.Shape[first] {
		first++
	}
	return mem.Count(from[first:]) == 1
}

// followsReduction reports whether v, which has one value a row, comes from the rows of a member.
func (f *family) followsReduction(v *ir.Value) bool {
	if _, known := f.folded[v]; !known {
		f.folded[v] = slices.Contains(f.reductions, v) || isElementwise(v) && slices.ContainsFunc(v.Args, f.followsReduction)
	}
	return f.folded[v]
}

// escapes reports whether anything but a member needs v.
func (f *family) escapes(v *ir.Value) bool {
	seen := map[*ir.Value]bool{}
	var leads func(v *ir.Value) bool
	leads = func(v *ir.Value) bool {
		if seen[v] || f.members[v] {
			return false
		}
		seen[v] = true
		return f.isOutput[v.ID] || slices.ContainsFunc(f.readers[v.ID], func(reader *ir.Value) bool {
			return !isElementwise(reader) && !f.spreads(reader) || leads(reader)
		})
	}
	return leads(v)
}
