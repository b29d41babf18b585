// Package fp8 makes large products read 8-bit operands: E4M3 in the forward pass, and E5M2 for gradients.
//
// Each tensor is scaled so that its largest magnitude becomes the format's, and the product is scaled back. Every
// 8-bit number is a bf16 one too, so the products themselves stay as they are.
package fp8

import (
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/compile/tile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// leastMagnitude keeps the factor of a tensor of zeros finite.
const leastMagnitude = 0x1p-110

// Apply takes a graph that has neither composites nor gradients, and whose products have one term.
func Apply(g *ir.Graph) *ir.Graph {
	q := &quantiser{isChosen: chosenProducts(g), isFactor: map[*ir.Value]bool{}, scales: map[*ir.Value]scale{}, copies: map[copyKey]*ir.Value{}}
	q.findKept(g)
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		switch {
		case q.isChosen[v]:
			return q.product(b, v, args)
		case isRectifiersMask(v):
			// Only the sign counts, which the copy has too.
			if narrow := q.copies[copyKey{v.Args[1].Base(), false}]; narrow != nil && !q.isKept[v.Args[1].Base()] {
				args[1] = viewed(b, args[1], args[1].Base(), narrow)
			}
		}
		return b.Like(v, args...)
	})
}

// chosenProducts returns those of both passes whose node has a large one in the forward pass. The products of a tile
// stay in bf16, since no scale can be taken from scores that never exist at once.
func chosenProducts(g *ir.Graph) map[*ir.Value]bool {
	isLarge, isTiled := map[*ir.Origin]bool{}, tile.Origins(g, tile.IsLarge)
	chosen := map[*ir.Value]bool{}
	for _, v := range g.Values {
		if v.Op != ir.MatMul || v.Round != mem.BF16 || isTiled[v.Origin] {
			continue
		}
		isLarge[v.Origin] = isLarge[v.Origin] || !v.Backward && autocast.IsLarge(v)
		chosen[v] = isLarge[v.Origin] && v.Args[0].Base().Op != ir.Constant && v.Args[1].Base().Op != ir.Constant
	}
	return chosen
}

func isRectifiersMask(v *ir.Value) bool { return v.Op == ir.Map && v.Fn == pw.ReluGrad && v.Backward }

// quantiser's maps are by the values of the old graph.
type quantiser struct {
	isChosen map[*ir.Value]bool
	// isKept marks the values that the backward pass has anyway. It narrows those again, which takes no memory meanwhile.
	isKept map[*ir.Value]bool
	// isFactor marks the sources of the forward products. Any other operand is a gradient.
	isFactor map[*ir.Value]bool
	scales   map[*ir.Value]scale
	copies   map[copyKey]*ir.Value
}

// scale is what a tensor is multiplied by, and what its products are.
type scale struct {
	up, down *ir.Value
	format   mem.Type
}

type copyKey struct {
	base     *ir.Value
	backward bool
}

func (q *quantiser) findKept(g *ir.Graph) {
	q.isKept = map[*ir.Value]bool{}
	for _, v := range g.Values {
		q.isKept[v] = v.Op == ir.Input
		for i, arg := range v.Args {
			if v.Backward && !v.Op.IsView() && !q.isChosen[v] && (!isRectifiersMask(v) || i == 0) {
				q.isKept[arg.Base()] = true
			}
		}
	}
}

func (q *quantiser) product(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
	for i, arg := range args {
		args[i] = viewed(b, arg, tensorOf(arg), q.narrowed(b, tensorOf(v.Args[i]), tensorOf(arg)))
	}
	scaled := *v
	scaled.Type = mem.F32
	result := b.Like(&scaled, args...)
	// The product of the two scales could underflow, and the larger alone could make the result overflow.
	left, right := b.Reshape(q.scales[tensorOf(v.Args[0])].down), b.Reshape(q.scales[tensorOf(v.Args[1])].down)
	result = b.Onto(pw.Mul, result, b.Map(pw.Min, left, right))
	back := b.Broadcast(b.Map(pw.Max, left, right), v.Shape...)
	return b.Add(ir.Value{Op: ir.Map, Fn: pw.Mul, Args: []*ir.Value{result, back}, Shape: v.Shape, Type: v.Type})
}

// narrowed returns the 8-bit copy of x, which stands for old. An Inf or a NaN in x makes its scale one too.
func (q *quantiser) narrowed(b *ir.Builder, old, x *ir.Value) *ir.Value {
	if !b.Backward {
		q.isFactor[source(old)] = true
	}
	s, known := q.scales[old]
	if !known {
		s = newScale(b, x, q.isFactor[source(old)])
		q.scales[old] = s
	}
	key := copyKey{old, b.Backward && q.isKept[old.Base()]}
	if q.copies[key] == nil {
		q.copies[key] = b.Copy(b.Onto(pw.Mul, x, s.up), s.format)
	}
	return q.copies[key]
}

func newScale(b *ir.Builder, x *ir.Value, isFactor bool) scale {
	format, largest := mem.E5M2, 57344.0
	if isFactor {
		format, largest = mem.E4M3, 448
	}
	magnitude := b.With(pw.Max, b.Reduce(pw.Max, b.Map(pw.Abs, x), ir.Axes(len(x.Shape))...), leastMagnitude)
	return scale{up: b.Map(pw.Div, b.Constant(largest, magnitude.Shape...), magnitude), down: b.With(pw.Div, magnitude, largest), format: format}
}

// source returns the value whose numbers x holds.
func source(x *ir.Value) *ir.Value {
	for x = x.Base(); x.IsCast(); {
		x = x.Args[0].Base()
	}
	return x
}

// tensorOf returns what gives an operand its scale. That stops at a slice, since what lies outside it must not count.
func tensorOf(x *ir.Value) *ir.Value {
	for x.Op.IsView() && x.Op != ir.Slice {
		x = x.Args[0]
	}
	return x
}

// viewed returns the view that x is of one value, but of another.
func viewed(b *ir.Builder, x, from, to *ir.Value) *ir.Value {
	if x == from {
		return b.Reshape(to, x.Shape...)
	}
	return b.Like(x, viewed(b, x.Args[0], from, to))
}
