package varying

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// This file refuses a constant that the user's program seems to have computed from a length. It would keep its value.

// traits is what a node has to do with the lengths.
type traits struct {
	// counts holds the numbers of terms in the sums along varying axes that it is linear in, and that no mean has divided.
	counts []float64
	// shares holds the inverses of the constants that have just scaled it.
	shares []float64
	// isPosition says that it is computed from positions and sizes alone.
	isPosition bool
}

// isInverse reports whether x is 1/n, as a type holds that.
func isInverse(x, n float64, t mem.Type) bool {
	tolerance := 1e-6
	if t.IsHalf() {
		tolerance = 0x1p-8
	}
	return math.Abs(math.Abs(x*n)-1) < tolerance
}

// uniform returns the one number of a constant, or of a weight that has no other.
func (f *follower) uniform(n *node) (x float64, ok bool) {
	const mostElements = 1 << 16
	if n = n.computed(); n.Op == ir.Constant {
		return n.Number, true
	} else if n.Op != ir.Input || f.isData[n.ID] || n.Count() > mostElements && n.pattern == nil {
		return 0, false
	}
	elements := f.Weight(n.Port)
	if elements == nil || slices.ContainsFunc(elements, func(x float64) bool { return x != elements[0] }) {
		return 0, false
	}
	return elements[0], true
}

func (f *follower) checkConstants(p *Program) error {
	all := make([]traits, len(p.nodes))
	for _, n := range p.nodes {
		all[n.id] = f.traitsOf(n, all)
		if isSum(n) && slices.ContainsFunc(n.args, func(arg *node) bool { return meet(all[arg.id].shares, all[n.id].counts) }) {
			return scaledSum(n)
		}
		if f.countsByHand(n) {
			return &Refusal{n.Origin.Name, "sums a constant tensor that is as long as a varying axis; take G.SizeOf, or convert at another size"}
		}
		if n.Op != ir.Map || len(n.args) != 2 {
			continue
		}
		for i, arg := range n.args {
			other, scales := all[n.args[1-i].id], n.Fn == pw.Mul || n.Fn == pw.Div
			if !scales && !other.isPosition {
				continue
			}
			x, isUniform := f.uniform(arg)
			switch {
			case !isUniform:
			case scales && meet([]float64{x, 1 / x, x * x, 1 / x / x}, other.counts):
				return scaledSum(n)
			case other.isPosition && f.isLength(x, scales):
				return &Refusal{n.Origin.Name, "combines positions with a constant that may be a length; take G.SizeOf, or convert at another size"}
			case n.Fn == pw.Mul:
				all[n.id].shares = append(all[n.id].shares, 1/x)
			case n.Fn == pw.Div:
				all[n.id].shares = append(all[n.id].shares, x)
			}
		}
	}
	return nil
}

// countsByHand reports whether n sums as many equal numbers as a length has positions, or a multiple of that, but does not vary.
func (f *follower) countsByHand(n *node) bool {
	if n.Op != ir.Reduce || n.Fn != pw.Add || len(n.folded) > 0 || f.isData[n.ID] {
		return false
	}
	terms, source := n.args[0].Shape[1], n.args[0].computed()
	isLength := func(l *Length) bool { return terms%l.own == 0 && slices.Contains(source.Shape, l.own) }
	if !slices.ContainsFunc(f.free, isLength) {
		return false
	}
	_, isUniform := f.uniform(source)
	return isUniform
}

func scaledSum(n *node) error {
	return &Refusal{n.Origin.Name, "scales a sum along a varying axis by a constant that is its length; take G.Mean or G.SizeOf, or convert at another size"}
}

// meet reports whether a number is one of some counts.
func meet(numbers, counts []float64) bool {
	return slices.ContainsFunc(numbers, func(x float64) bool {
		return slices.ContainsFunc(counts, func(count float64) bool { return count > 1 && isInverse(1/x, count, mem.F32) })
	})
}

// isLength reports whether x is near a free length or the caches' total, or else scales by one.
func (f *follower) isLength(x float64, scales bool) bool {
	var lengths []float64
	for _, l := range f.free {
		if l != f.past || !scales { // nothing is scaled by a length that starts at 0
			lengths = append(lengths, float64(l.own))
		}
		if f.past != nil && l != f.past {
			lengths = append(lengths, float64(l.own+f.past.own))
		}
	}
	x = math.Abs(x)
	return slices.ContainsFunc(lengths, func(length float64) bool {
		if scales {
			return meet([]float64{x, 1 / x}, []float64{length, length - 1})
		}
		return x == length || x > mostOffset && x == math.Round(x) && length-1 <= x && x <= length+mostOffset
	})
}

// isSum leaves out a product with a softmax, whose weights add up to 1 at any length.
func isSum(n *node) bool {
	isSoftmax := func(arg *node) bool {
		x := arg.computed()
		return x.Op == ir.Composite && x.Composite == ir.SoftmaxLayer
	}
	return n.Op == ir.Reduce && n.Fn == pw.Add || n.Op == ir.MatMul && !slices.ContainsFunc(n.args, isSoftmax)
}

func (f *follower) traitsOf(n *node, all []traits) (t traits) {
	t.isPosition = n.pattern != nil && len(n.pattern.changing) == 1 || n.CountsPlaces() && !n.number.IsFixed()
	is := func(fns ...pw.Fn) bool { return n.Op == ir.Map && slices.Contains(fns, n.Fn) }
	keepsScale := n.Op.IsView() || is(pw.Identity, pw.Neg, pw.Mul, pw.Div)
	for _, arg := range n.args {
		from := all[arg.id]
		t.isPosition = t.isPosition || from.isPosition && !f.isData[n.ID] && (keepsScale || is(pw.Add, pw.Sub, pw.Abs, pw.Max, pw.Min))
		if keepsScale {
			t.shares = append(t.shares, from.shares...)
		}
		if keepsScale || isSum(n) || n.Op == ir.Place || is(pw.Add, pw.Sub, pw.Sqrt) {
			t.counts = append(t.counts, from.counts...)
		}
	}
	if is(pw.Div) && (all[n.args[1].id].isPosition || all[n.args[1].id].counts != nil) { // a true mean
		t.counts = nil
	}
	if isSum(n) {
		t.counts = append(t.counts, sumCounts(n, t.counts)...)
	}
	slices.Sort(t.counts)
	t.counts = slices.Compact(t.counts)
	return t
}

// sumCounts returns the numbers by which a mean might divide a sum, given those of its terms.
func sumCounts(n *node, before []float64) (counts []float64) {
	terms := float64(n.Args[0].Shape[len(n.Shape)-1])
	if n.Op == ir.Reduce {
		terms = float64(n.Args[0].Shape[1])
	}
	for _, at := range n.folded {
		counts = append(counts, terms, terms-1, float64(at.length.own))
	}
	if inner := n.args[0].computed(); n.Op == ir.Reduce && inner.Op == ir.Reduce && (counts != nil || before != nil) {
		counts = append(counts, terms*float64(inner.Args[0].Shape[1]))
	}
	if n.Op == ir.Reduce && len(before) > 0 {
		counts = append(counts, terms*slices.Max(before))
	}
	return counts
}
