// Package autocast chooses the type in which each value is stored.
package autocast

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Reason says why a value has its type.
type Reason uint8

// The reasons. The first two give half precision.
const (
	Between   Reason = iota // it lies between two half ops
	Asked                   // the policy puts its op, which is no product, in the half class
	Sensitive               // the policy puts its op in the fp32 class
	Tainted                 // it follows from a sensitive value
	NotAfter                // no half op comes before it
	NotBefore               // no half op reads it
	Declared                // it is an input, a cast by hand or a foreign op's
	Carried                 // it goes on into a running sum, or along a long chain
	Unsummed                // it is a product that sums nothing
	Sloped                  // its slope needs all its digits, and no product reads it
)

var reasons = [...]string{
	"between half ops", "its class is half", "its class is fp32", "follows an fp32 op",
	"follows no half op", "feeds no half op", "as declared", "carried on, so errors would add up", "a product that sums nothing", "keeps its slope",
}

func (r Reason) String() string { return reasons[r] }

// IsHalf reports whether the reason is one for half precision.
func (r Reason) IsHalf() bool { return r <= Asked }

// IsHalfProduct reports whether v is a product whose operands are rounded.
func IsHalfProduct(v *ir.Value) bool {
	return v.Op == ir.MatMul && v.Origin.Class == ir.Half && !sumsNothing(v)
}

// sumsNothing is true of an outer product, such as positions times frequencies. Half precision would
// save it no time.
func sumsNothing(v *ir.Value) bool {
	return v.Op == ir.MatMul && v.Args[0].Shape[len(v.Shape)-1] == 1
}

// class is the class of v. The other values of a product's node, such as a convolution's padding,
// only move data.
func class(v *ir.Value) ir.Class {
	if v.Op.IsView() || v.Op == ir.Composite || v.Op == ir.Place && v.Origin.Class == ir.Half {
		return ir.Follow
	}
	return v.Origin.Class
}

func declared(v *ir.Value) bool {
	return v.Op.HasDeclaredType() || v.Pinned || !v.Type.IsFloat()
}

// sources returns the arguments whose numbers flow into v.
func sources(v *ir.Value) []*ir.Value {
	switch {
	case declared(v):
		return nil
	case v.Op == ir.Composite:
		return v.Args[:1]
	}
	return v.Args
}

// Decide gives the reason for the type of each value of g. Origins must have their classes.
func Decide(g *ir.Graph) []Reason {
	why := make([]Reason, len(g.Values))
	for _, v := range g.Values {
		from := func(reasons ...Reason) bool {
			return slices.ContainsFunc(sources(v), func(arg *ir.Value) bool { return slices.Contains(reasons, why[arg.ID]) })
		}
		switch {
		case declared(v):
			why[v.ID] = Declared
		case IsHalfProduct(v):
			why[v.ID] = NotBefore
		case sumsNothing(v) && class(v) != ir.Full:
			why[v.ID] = Unsummed
		case class(v) == ir.Half:
			why[v.ID] = Asked
		case class(v) == ir.Full:
			why[v.ID] = Sensitive
		case from(Sensitive, Tainted):
			why[v.ID] = Tainted
		case from(NotBefore, Asked):
			why[v.ID] = NotBefore
		default:
			why[v.ID] = NotAfter
		}
	}
	for id, carried := range findCarried(g) {
		if carried && why[id] == NotBefore {
			why[id] = Carried
		}
	}
	for _, v := range slices.Backward(g.Values) {
		if IsHalfProduct(v) || why[v.ID].IsHalf() {
			for _, arg := range sources(v) {
				if why[arg.ID] == NotBefore {
					why[arg.ID] = Between
				}
			}
		}
	}
	keepSlopes(g, why)
	return why
}

func saturates(v *ir.Value) bool { return v.Op == ir.Map && v.Fn.Is(pointwise.Saturating) }

// keepSlopes leaves in fp32 the saturating functions that no product reads, such as gates. A half
// result and a half slope would take as much memory.
func keepSlopes(g *ir.Graph, why []Reason) {
	operand := make([]bool, len(g.Values))
	for _, v := range g.Values {
		for _, arg := range v.Args {
			operand[arg.Base().ID] = operand[arg.Base().ID] || IsHalfProduct(v)
		}
	}
	for _, v := range g.Values {
		if base := v.Base(); why[v.ID] == Between && saturates(base) && !operand[base.ID] {
			why[v.ID] = Sloped
		}
	}
}

// Apply stores in format the values that Decide picks, and rounds the operands of half products.
func Apply(g *ir.Graph, format mem.Type) *ir.Graph {
	if !format.IsHalf() {
		return g
	}
	why := Decide(g)
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value {
		if why[v.ID].IsHalf() && saturates(v) {
			return b.KeepingSlope(v.Fn, args[0], format)
		}
		changed := *v
		if why[v.ID].IsHalf() {
			changed.Type = format
		}
		if IsHalfProduct(v) {
			changed.Round, args = format, []*ir.Value{b.Operand(args[0], format), b.Operand(args[1], format)}
		}
		return b.Like(&changed, args...)
	})
}
