// Package ir is the compiler's graph of tensor values, the table of their ops, and the builder that
// makes them. A graph is plain data: it holds no function, and nothing of gorgonia's.
package ir

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Value is a tensor, and how to compute it.
type Value struct {
	ID    int // the index in Graph.Values
	Op    Op
	Args  []*Value
	Shape []int
	// Type is how the value is stored, if it has to be. Arithmetic is in fp32, unless it is Wide.
	Type mem.Type
	// Pinned says that the policy must leave Type alone, and that the value is rounded to it even
	// if it is never stored.
	Pinned bool
	// Wide marks a value that is computed in float64.
	Wide bool

	Fn     pointwise.Fn
	Round  mem.Type
	Ints   []int
	Number float64
	Port   int
	Layout mem.Layout

	// Composite says which composite this is.
	Composite CompositeKind

	// Callee is the index of the host's function that computes a Foreign value, from arguments of
	// the types ArgTypes.
	Callee   int
	ArgTypes []mem.Type
	// Collective marks a Foreign value that gathers a weight from the ranks, or sends them its argument.
	Collective bool
	// Derivative is nil for a Foreign value that no backward pass comes by.
	Derivative *Derivative

	// Tiling is the step of a Tiled value. In place of a slot, each operand has the number of an argument.
	Tiling *kernel.Tiled

	// Frozen marks an input that never changes, and what is made of it once.
	Frozen bool
	// External marks a Blank that is a port.
	External bool
	// Accumulate makes a Put or a PutRows add. Checked makes a Put report Inf and NaN.
	Accumulate, Checked bool
	// InPlace marks a Put to the port of an input. Its further arguments are that input's readers,
	// each of which needs only its own element, so they may share a step with it.
	InPlace bool

	Origin *Origin
	// Backward marks what differentiation made.
	Backward bool
}

// Count is the number of elements.
func (v *Value) Count() int { return mem.Count(v.Shape) }

// IsCast reports whether v only changes the type of its argument.
func (v *Value) IsCast() bool { return v.Op == Map && v.Fn == pointwise.Identity }

// Base returns the value whose elements v shows.
func (v *Value) Base() *Value {
	for v.Op.IsView() || v.Op == Composite {
		v = v.Args[0]
	}
	return v
}

// movedType is that of a value which holds elements of v, until the policy has chosen.
func (v *Value) movedType() mem.Type {
	if v.Type == mem.Int {
		return mem.Int
	}
	return mem.F32
}

// IsInteger reports whether v is computed from integers, exactly.
func (v *Value) IsInteger() bool {
	switch v.Op {
	case Map, Gather:
		return v.Args[0].Type == mem.Int && !v.Type.IsFloat()
	case Put:
		return v.Args[0].Type == mem.Int && v.Args[1].Type == mem.Int
	}
	return false
}

// IsGathered reports whether v is a weight that comes from the ranks.
func (v *Value) IsGathered() bool { return v.Collective && len(v.Args) == 0 }

// IsSent reports whether v only sends a gradient to the ranks.
func (v *Value) IsSent() bool { return v.Collective && len(v.Args) > 0 }

// Target returns the Blank that v writes to, or nil.
func (v *Value) Target() *Value {
	switch v.Op {
	case Put:
		return v.Args[1]
	case PutRows:
		return v.Args[2]
	}
	return nil
}

// Name says what v computes.
func (v *Value) Name() string {
	switch {
	case v.Op == Map:
		return v.Fn.String()
	case v.Op == Reduce && v.Fn == pointwise.Add:
		return "sum"
	case v.Op == Reduce:
		return "max"
	case v.Op == Composite:
		return v.Composite.String()
	}
	return v.Op.String()
}

// Origin is the node of the user's graph that a value serves.
type Origin struct {
	// Node is the front end's number for the node, and Name what messages call it.
	Node int
	Name string
	// Kind is the kind of its op, as a policy names it.
	Kind string
	// Class is what the policy asks for the node's values.
	Class Class
	// Asked says that the user has chosen that class.
	Asked bool
	// Float64 says that the node is declared so, and Wide that it is computed so. Its class is then Full.
	Float64, Wide bool
	// Narrow marks a node that gains from a narrower type, and Small a product that is too small to.
	Narrow, Small bool
}

// KeepDeclared makes the node compute in its declared type, or in fp32 if that is narrower.
func (o *Origin) KeepDeclared() { o.Class, o.Wide = Full, o.Float64 }

// Class is a rule for choosing a value's type.
type Class uint8

// The classes.
const (
	Follow Class = iota
	Half
	Full
)

// Output is a value that a run writes to a port. That may be the port of an input which only maps
// read, with no view between. They all get the old contents.
type Output struct {
	Value *Value
	Port  int
	Type  mem.Type
	// Accumulate adds to what the port holds. Checked reports Inf and NaN.
	Accumulate, Checked bool
}

// Graph is values in an order in which they can be computed.
type Graph struct {
	Values  []*Value
	Outputs []Output
}

// HasWide reports whether any node of g is to be computed in float64.
func (g *Graph) HasWide() bool {
	return slices.ContainsFunc(g.Values, func(v *Value) bool { return v.Origin.Wide })
}
