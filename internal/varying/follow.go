package varying

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// node is a value, as it varies for some of its readers.
type node struct {
	*ir.Value
	// id is the place in the program.
	id     int
	args   []*node
	places places
	// links says, for the first arguments, which axis of the result each of theirs is.
	links [][]int
	// starts holds those of a slice or a Concat that move, by their place in Ints.
	starts map[int]*Length
	// number is what a size counts.
	number *Length
	// pattern is nil but for a weight that varies.
	pattern *pattern
	// folded is the places that the node sums or normalises over, along the axis of its first argument.
	folded places

	// These count only if an output needs the node: a reader may yet ask for one that varies more.
	conditions []condition
	refusal    error
	// unknownShape is the first refusal on the way to the node that leaves its shape in doubt.
	unknownShape error
}

type variant struct {
	value  *ir.Value
	places string
}

func (n *node) refuse(format string, args ...any) {
	if n.refusal == nil {
		n.refusal = &Refusal{n.Origin.Name, fmt.Sprintf(format, args...)}
	}
}

func (n *node) needAtMost(left, right *Length) {
	n.conditions = append(n.conditions, condition{left, right, false, n.Origin.Name})
}

// computed looks through what only moves or rounds elements.
func (n *node) computed() *node {
	for n.Op.IsView() || n.IsCast() {
		n = n.args[0]
	}
	return n
}

// side returns the length of a whole axis.
func (n *node) side(axis int) *Length { return n.places.along(axis).scale(n.Shape[axis]) }

// join returns the places of both lists. Where two lie on the same indices, the first stays, and they must be equal.
func (n *node) join(have, other places) places {
	joined := slices.Clone(have)
	for _, q := range other {
		i := slices.IndexFunc(have, q.overlaps)
		if i < 0 {
			joined = append(joined, q)
			continue
		}
		p := have[i]
		isBetween := func(r place) bool {
			return r.axis == p.axis && min(p.inner, q.inner) < r.extent() && r.inner < max(p.inner, q.inner) && !r.equals(p) && !r.equals(q)
		}
		switch {
		case p.equals(q):
		case p.extent() != q.extent() || slices.ContainsFunc(slices.Concat(have, other), isBetween):
			n.refuse("joins values along which %v and %v lie in different ways", p.length, q.length)
		default:
			unit := gcd(p.inner, q.inner)
			left, right := sum([]Term{p.length.times(p.inner / unit)}, 0, 1), sum([]Term{q.length.times(q.inner / unit)}, 0, 1)
			if !left.equals(right) {
				n.conditions = append(n.conditions, condition{left, right, true, n.Origin.Name})
			}
		}
	}
	return joined.sorted()
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// natural returns v as it varies if no reader asks for more.
func (f *follower) natural(v *ir.Value) *node { return f.variant(v, nil) }

// with returns v as it also varies at the places that are wanted. The reader has compared them with its own.
func (f *follower) with(v *ir.Value, wanted places) *node {
	natural := f.natural(v)
	missing := slices.DeleteFunc(slices.Clone(wanted), func(p place) bool { return slices.ContainsFunc(natural.places, p.overlaps) })
	if len(missing) == 0 {
		return natural
	}
	return f.variant(v, missing.sorted())
}

func (f *follower) variant(v *ir.Value, wanted places) *node {
	key := variant{v, wanted.key()}
	if f.nodes[key] == nil {
		n := &node{Value: v, places: wanted}
		f.follow(n)
		if n.pattern == nil {
			n.unknownShape = n.refusal
		}
		for _, arg := range n.args {
			n.unknownShape = cmp.Or(arg.unknownShape, n.unknownShape)
		}
		f.nodes[key] = n
	}
	return f.nodes[key]
}

// follow takes a node that has the places which its reader wants. It adds those of the arguments, and makes these.
func (f *follower) follow(n *node) {
	switch {
	case n.Op == ir.Input:
		if n.places = n.join(f.inputs[n.Port], n.places); n.places != nil && !f.isData[n.ID] {
			f.findPattern(n)
		}
	case n.Op.IsLeaf():
	case n.Op == ir.Reshape:
		n.args = []*node{f.reshaped(n, n.Args[0], n.Shape, &n.places)}
	case n.Op == ir.Map:
		f.link(n, n.Args, slices.Repeat([][]int{ir.Axes(len(n.Shape))}, len(n.Args))...)
	case n.Op == ir.Transpose:
		f.link(n, n.Args, ir.Inverse(n.Ints))
	case n.Op == ir.Broadcast:
		f.broadcast(n)
	case n.Op == ir.Reduce:
		f.link(n, n.Args, []int{0, summed, 2})
	case n.Op == ir.MatMul && len(n.Shape) == 2:
		f.link(n, n.Args, []int{0, summed}, []int{summed, 1})
	case n.Op == ir.MatMul:
		f.link(n, n.Args, []int{0, 1, summed}, []int{0, summed, 2})
	case n.Op == ir.Slice:
		f.slice(n)
	case n.Op == ir.Place:
		f.concat(n)
	case n.Op == ir.Gather:
		f.gather(n)
	case n.Op == ir.Composite:
		f.layer(n)
	default:
		f.keepSize(n)
	}
}

// In a link, an axis of an argument is one of the result, or else one of these.
const (
	summed   = 1 << 10 // which all arguments share
	unlinked = None
)

// link makes the arguments of an op that treats all positions of its axes alike. links says what each axis of each is.
func (f *follower) link(n *node, args []*ir.Value, links ...[]int) {
	n.links = links
	var joined places
	for i, arg := range args {
		var own places
		for _, p := range f.natural(arg).places {
			if p.axis = links[i][p.axis]; p.axis != unlinked {
				own = append(own, p)
			}
		}
		joined = n.join(joined, own.sorted())
	}
	joined = n.join(joined, n.places)
	for i, arg := range args {
		var wanted places
		for axis, link := range links[i] {
			wanted = append(wanted, joined.along(link).onto(axis)...)
		}
		n.args = append(n.args, f.with(arg, wanted))
	}
	n.folded = joined.along(summed).onto(slices.Index(links[0], summed))
	if n.places = slices.DeleteFunc(joined, func(p place) bool { return p.axis == summed }); len(n.places) == 0 {
		n.places = nil
	}
}

// reshaped returns x as it varies when it is seen in another shape, and adds its places to those there.
func (f *follower) reshaped(n *node, x *ir.Value, shape []int, at *places) *node {
	own, keepsOwn := f.natural(x).places.reshaped(x.Shape, shape)
	*at = n.join(own, *at)
	wanted, keepsWanted := at.reshaped(shape, x.Shape)
	if !keepsOwn || !keepsWanted {
		n.refuse("reshapes %v to %v, which cuts a varying axis into parts, and nothing tells which of them would grow", x.Shape, shape)
	}
	return f.with(x, wanted)
}

func (f *follower) broadcast(n *node) {
	links := ir.Axes(len(n.Shape))
	for axis, side := range n.Args[0].Shape {
		if side == 1 {
			links[axis] = unlinked
		}
	}
	f.link(n, n.Args, links)
}

func (f *follower) gather(n *node) {
	table, indices := n.Args[0], n.Args[1]
	picked := n.places.along(1).onto(0)
	n.places = slices.DeleteFunc(slices.Clone(n.places), func(p place) bool { return p.axis == 1 })
	f.link(n, n.Args[:1], []int{0, unlinked, 2})
	n.args = append(n.args, f.reshaped(n, indices, n.Shape[1:2], &picked))
	n.places = append(n.places, picked.onto(1)...).sorted()
	if len(f.natural(table).places.along(1)) > 0 && !f.isData[indices.ID] {
		n.refuse("picks fixed places along a varying axis; take a slice, or make the indices an input")
	}
}

// keepSize is for an op that is not known to work at other sizes.
func (f *follower) keepSize(n *node) {
	varies := n.places != nil
	for _, arg := range n.Args {
		n.args = append(n.args, f.natural(arg))
		varies = varies || f.natural(arg).places != nil
	}
	if varies && n.Op == ir.Foreign {
		n.refuse("is a foreign op, which may work at only one size")
	} else if varies {
		n.refuse("keeps its size")
	}
}
