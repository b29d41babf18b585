package varying

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
)

// This file refuses a reshape that has two readings. A length is taken to stay where its elements lie. But if
// another side of the result is just as long, the program may have written the length there instead.

// rival is such a side.
type rival struct {
	reshape *node
	// isFixed says that a reader shows it to keep its size, and isAttended that one treats it as a sequence.
	isFixed, isAttended bool
}

// trace is where a rival lies in a later value.
type trace struct {
	*rival
	place
}

// checkReshapes looks at those that the importer has marked.
func (f *follower) checkReshapes(p *Program) error {
	var rivals []*rival
	traces := make([][]trace, len(p.nodes))
	for _, n := range p.nodes {
		traces[n.id] = f.tracesOf(n, traces)
		for _, at := range rivalPlaces(n) {
			rivals = append(rivals, &rival{reshape: n})
			traces[n.id] = append(traces[n.id], trace{rivals[len(rivals)-1], at})
		}
	}
	for _, r := range rivals {
		if r.isAttended || !r.isFixed {
			r.reshape.refuse("reshapes to %v, in which another side is as long as one that varies, and nothing tells which would grow; convert at another size", r.reshape.Shape)
			return r.reshape.refusal
		}
	}
	return nil
}

func rivalPlaces(n *node) (found places) {
	if n.Op != ir.Composite || n.Composite != ir.ReshapeLayer {
		return nil
	}
	var lengths []int
	for axis := range n.Shape {
		merged := 1
		for _, at := range n.places.along(axis) {
			merged *= at.length.own
			lengths = append(lengths, at.length.own, merged)
		}
	}
	for axis, side := range n.Shape {
		if len(n.places.along(axis)) == 0 && slices.Contains(lengths, side) {
			found = append(found, place{axis, 1, fixed(side)})
		}
	}
	return found
}

// tracesOf carries those of the arguments on, and notes what n shows of their rivals.
func (f *follower) tracesOf(n *node, traces [][]trace) (kept []trace) {
	keep := func(t trace) {
		if !slices.ContainsFunc(kept, func(other trace) bool { return other.rival == t.rival && other.equals(t.place) }) {
			kept = append(kept, t)
		}
	}
	if n.Op == ir.Reshape {
		for _, t := range traces[n.args[0].id] {
			moved, _ := places{t.place}.reshaped(n.args[0].Shape, n.Shape)
			for _, at := range moved {
				keep(trace{t.rival, at})
			}
		}
	}
	for i, links := range n.links {
		for _, t := range traces[n.args[i].id] {
			axis := links[t.axis]
			switch {
			case axis == summed:
				t.isFixed = t.isFixed || n.Op != ir.Reduce
			case axis != unlinked:
				t.axis = axis
				t.isFixed = t.isFixed || n.Op == ir.Map && slices.ContainsFunc(n.args, func(arg *node) bool { return f.fixes(arg, axis, traces[arg.id]) })
				keep(t)
			}
		}
	}
	noteAttended(n, kept)
	return kept
}

// fixes reports whether n has a side that follows from the inputs, and is in no doubt.
func (f *follower) fixes(n *node, axis int, traces []trace) bool {
	isRepeated := n.Op == ir.Broadcast && n.Args[0].Shape[axis] == 1
	return f.isData[n.ID] && !isRepeated && !slices.ContainsFunc(traces, func(t trace) bool { return t.axis == axis })
}

// noteAttended finds scores: a product whose rows and columns are both rivals.
func noteAttended(n *node, traces []trace) {
	if n.Op != ir.MatMul {
		return
	}
	last := len(n.Shape) - 1
	for _, row := range traces {
		if row.axis == last-1 && slices.ContainsFunc(traces, func(col trace) bool { return col.axis == last }) {
			row.isAttended = true
		}
	}
}
