package varying

import (
	"math"
	"math/bits"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// A graph for each length of the caches would take longer to compile than a token takes to run. So one graph
// takes a cache with room at its end, and then the new positions. It masks the room wherever it folds that axis,
// and gets all that follows the true length as a feed. Products read the cache where it lies.

// Room returns the side that a cache has while it holds so many positions. At most a fifth of a long one is empty.
func (p *Program) Room(past int) int {
	const leastStep = 64
	if !p.pads {
		return past
	}
	step := max(leastStep, 1<<bits.Len(uint(past))>>3)
	return (past + step - 1) / step * step
}

func (p *Program) isPadded(sizes Sizes) bool { return p.pads && sizes[p.Past] > 0 }

// Compiled returns the sizes that the ports of a run have.
func (p *Program) Compiled(sizes Sizes) Sizes {
	if p.Past == None {
		return sizes
	}
	compiled := slices.Clone(sizes)
	compiled[p.Past] = p.Room(sizes[p.Past])
	return compiled
}

func (p *Program) isCache(n *node) bool {
	n = n.computed()
	return n.Op == ir.Input && slices.ContainsFunc(p.States, func(s State) bool { return s.Input == n.Port && s.Axis != None })
}

// appends reports whether n is a cache with its new positions.
func (p *Program) appends(n *node) bool {
	return n.Op == ir.Place && len(n.args) == 2 && p.isCache(n.args[0])
}

func (p *Program) followsPast(at place) bool { return at.length.follows(p.Past) }

// totalAxis returns the one that is just as long as a cache after the run, if nothing else in n follows that length.
func (p *Program) totalAxis(n *node) int {
	all := slices.DeleteFunc(slices.Clone(n.places), func(at place) bool { return !p.followsPast(at) })
	if len(all) != 1 || !n.side(all[0].axis).equals(p.total) {
		return None
	}
	return all[0].axis
}

// canPad reports whether every op either treats the positions of the caches apart, or is a fold that can be masked.
func (p *Program) canPad() bool {
	for _, n := range p.nodes {
		isOther := func(at place) bool { return p.followsPast(at) && !at.length.equals(p.total) }
		switch {
		case p.isCache(n) || p.appends(n):
		case slices.ContainsFunc(n.places, isOther), !p.padsThrough(n):
			return false
		}
	}
	return !slices.ContainsFunc(p.outputs, func(n *node) bool { return slices.ContainsFunc(n.places, p.followsPast) })
}

func (p *Program) padsThrough(n *node) bool {
	follows := func(x *node, axis int) bool { return x.side(axis).follows(p.Past) }
	switch {
	case n.Op == ir.Input:
		return n.pattern != nil || !slices.ContainsFunc(n.places, p.followsPast)
	case slices.ContainsFunc(n.folded, p.followsPast):
		isSoftmax := n.Op == ir.Composite && (n.Composite == ir.SoftmaxLayer || n.Composite == ir.LogSoftmaxLayer)
		return (isSoftmax || n.Op != ir.Composite) && n.args[0].side(n.folded[0].axis).equals(p.total)
	case n.Op == ir.Slice || n.Op == ir.Place:
		return !slices.ContainsFunc(ir.Axes(len(n.Shape)), func(axis int) bool {
			isTable := n.Op == ir.Slice && n.args[0].side(axis).IsFixed() && (!follows(n, axis) || n.side(axis).equals(p.total))
			start := n.starts[axis]
			isCut := slices.ContainsFunc(n.args, func(x *node) bool { return x.Shape[axis] != n.Shape[axis] && (follows(x, axis) || follows(n, axis)) })
			isFromEnd := start != nil && start.follows(p.Past) && follows(n, axis)
			return isCut && !isTable || isFromEnd
		})
	case n.Op == ir.Gather:
		return !follows(n.args[0], 1)
	case n.Op == ir.Composite && n.IsSliding():
		return !slices.ContainsFunc(n.args[0].places, p.followsPast)
	}
	return true
}

// moves reports whether a number changes between the runs of one graph.
func (m *maker) moves(l *Length) bool { return m.padded && l != nil && l.follows(m.Past) }

// slice looks up the rows of a table that move.
func (m *maker) slice(n *node, x *ir.Value, box ir.Box, shape []int) *ir.Value {
	box = slices.Clone(box)
	for axis := range shape {
		count, start := n.side(axis), n.starts[axis]
		if !n.args[0].side(axis).IsFixed() || !m.moves(start) && !m.moves(count) {
			continue
		}
		if start == nil {
			start = fixed(box.Start()[axis])
		}
		table := m.b.Reshape(x, mem.Count(x.Shape[:axis]), x.Shape[axis], mem.Count(x.Shape[axis+1:]))
		picked := slices.Clone(x.Shape)
		picked[axis], box.Start()[axis] = shape[axis], 0
		x = m.b.Reshape(m.b.Gather(table, m.feed(Feed{Type: mem.Int, Start: start, Lengths: []*Length{count}})), picked...)
	}
	if m.exporting { // whose numbers must stay those of the program
		return m.b.KeptSlice(x, box, shape...)
	}
	return m.b.Slice(x, box, shape...)
}

// masked returns the arguments of a fold with its identity in the room of the caches. The caches themselves have zeros there.
func (m *maker) masked(n *node, args []*ir.Value) []*ir.Value {
	if !m.padded || !slices.ContainsFunc(n.folded, m.followsPast) {
		return args
	}
	room := m.feed(Feed{Type: mem.F32, Kind: padding, Lengths: []*Length{m.total}, Numbers: [3]float64{math.Inf(-1)}})
	for i, x := range args {
		if n.Op == ir.MatMul && m.halves[n.args[i].id][0] != nil {
			continue
		}
		shape := slices.Repeat([]int{1}, len(x.Shape))
		shape[n.folded[0].axis-i] = room.Count() // a product's second factor has the summed axis one earlier
		mask := m.b.Reshape(room, shape...)
		args[i] = m.b.Onto(pointwise.ReluGrad, x, mask) // which gives 0 at a sign bit, even for a NaN
		if n.Op == ir.MatMul {
			args[i] = m.b.Operand(args[i], n.Round)
		} else if n.Fn == pointwise.Max || n.Op == ir.Composite {
			args[i] = m.b.Onto(pointwise.Add, args[i], mask)
		}
	}
	return args
}

// halve notes the halves of a node that only shows or rounds a cache and its new positions.
func (m *maker) halve(n *node) {
	if m.Past == None || m.exporting || m.sizes[m.Past] == 0 || m.totalAxis(n) == None {
		return
	}
	isView := n.Op.IsView() && n.Op != ir.Slice || n.IsCast() && n.Type.IsHalf() && !n.Pinned
	for i, side := range [2]int{m.sizes[m.Past], m.total.At(m.sizes) - m.sizes[m.Past]} {
		switch {
		case m.appends(n):
			m.halves[n.id][i] = m.rounded(m.made[n.args[i].id], n.Type)
		case isView && m.halves[n.args[0].id][i] != nil:
			shape := slices.Clone(m.made[n.id].Shape)
			shape[m.totalAxis(n)] = side
			m.halves[n.id][i] = m.value(n, shape, m.halves[n.args[0].id][i:i+1])
		}
	}
}

// product multiplies by the halves of a factor in turn, so that the cache is not copied.
func (m *maker) product(n *node, v *ir.Value, args []*ir.Value) *ir.Value {
	b, last := m.b, len(v.Shape)-1
	side := slices.IndexFunc(n.args, func(arg *node) bool { return m.halves[arg.id][0] != nil })
	if side < 0 || m.totalAxis(n.args[side]) < last-1 {
		return b.Like(v, args...)
	}
	axis, other := m.totalAxis(n.args[side]), 1-side
	isSummed := axis == last-side
	whole, start := ir.Value{Op: ir.Place, Shape: v.Shape, Type: v.Type}, 0
	if isSummed {
		whole.Op, whole.Fn = ir.Map, pointwise.Add
	}
	for i, half := range m.halves[n.args[side].id] {
		part, factors, box := *v, slices.Clone(args), ir.NewBox(len(v.Shape))
		factors[side] = half
		if isSummed {
			shape := slices.Clone(args[other].Shape)
			box.Start()[last-other], shape[last-other] = start, half.Shape[axis]
			factors[other], part.Type = b.Slice(args[other], box, shape...), mem.F32
			if both := m.halves[n.args[other].id]; both[i] != nil {
				factors[other] = both[i]
			}
		} else {
			part.Shape = slices.Clone(v.Shape)
			box.Start()[axis], part.Shape[axis] = start, half.Shape[axis]
			whole.Ints = append(whole.Ints, box...)
		}
		whole.Args = append(whole.Args, b.Like(&part, factors...))
		start += half.Shape[axis]
	}
	return b.Add(whole)
}
