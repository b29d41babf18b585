// Package ir is the compiler's graph of tensor values, and the builder that makes it.
package ir

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Op says how a value comes from its arguments.
type Op uint8

// The ops.
const (
	Input    Op = iota // the contents of Port
	Constant           // Number, in every element
	Uniform            // random numbers in [0, 1), from the key in Port and the stream Ints[0]

	Reshape
	Transpose // axis i is axis Ints[i] of the argument
	Broadcast // repeats axes of size 1
	Slice     // Ints is a Box
	Window    // see Builder.Window

	Map     // Fn of arguments of the same shape
	Reduce  // folds the middle of three axes with Fn
	MatMul  // the sum of the products of each two arguments, rounded to Round
	Place   // the sum of the arguments, each in its Box in Ints, and zero elsewhere
	Gather  // picks along the middle of three axes, by a vector of Int
	Scatter // the reverse of Gather
	Foreign // Call, in the types ArgTypes

	// Differentiation removes these.
	Composite // equals its first argument, but Rule sends the gradient to the others
	Gradient  // of the first argument, a cost, with respect to the second

	// Addressing replaces the views and Place with these.
	View   // the elements of the argument that Layout picks
	Blank  // memory to Put things in: Port, if External
	Put    // writes the first argument to Layout in the second, after the others
	Filled // the first argument, once the others have been put in it
	Pack   // the argument, laid out for products
)

var opNames = [...]string{
	"input", "constant", "uniform", "reshape", "transpose", "broadcast", "slice", "window", "map", "reduce",
	"matmul", "place", "gather", "scatter", "foreign", "composite", "gradient", "view", "blank", "put", "filled", "pack",
}

func (op Op) String() string { return opNames[op] }

// IsLeaf reports whether op has no arguments and needs no computing.
func (op Op) IsLeaf() bool { return op <= Uniform }

// IsView reports whether op only picks elements of its first argument.
func (op Op) IsView() bool { return Reshape <= op && op <= Window || op == View }

// Rule returns the gradient of each argument of v for which wanted is true, given v's own. A nil
// gradient is zero.
type Rule func(b *Builder, v, grad *Value, wanted []bool) ([]*Value, error)

// Value is a tensor, and how to compute it.
type Value struct {
	ID    int // the index in Graph.Values
	Op    Op
	Args  []*Value
	Shape []int
	// Type is how the value is stored, if it has to be. Arithmetic is always in fp32.
	Type mem.Type
	// Pinned says that the policy must leave Type alone, and that the value is rounded to it even
	// if it is never stored.
	Pinned bool

	Fn     pointwise.Fn
	Round  mem.Type
	Ints   []int
	Number float64
	Port   int
	Layout mem.Layout
	Rule   Rule

	Call     func(result mem.Buffer, args []mem.Buffer) error
	ArgTypes []mem.Type

	// Frozen marks an input that never changes, and what is made of it once.
	Frozen bool
	// External marks a Blank that is a port.
	External bool
	// Accumulate makes a Put add. Checked makes it report Inf and NaN.
	Accumulate, Checked bool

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

// Name says what v computes.
func (v *Value) Name() string {
	switch {
	case v.Op == Map:
		return v.Fn.String()
	case v.Op == Reduce && v.Fn == pointwise.Add:
		return "sum"
	case v.Op == Reduce:
		return "max"
	}
	return v.Op.String()
}

func (v *Value) String() string {
	text := fmt.Sprintf("%%%d = %s %v%v", v.ID, v.Name(), v.Type, v.Shape)
	for _, arg := range v.Args {
		text += fmt.Sprintf(" %%%d", arg.ID)
	}
	return text
}

// Origin is the node of the user's graph that a value serves.
type Origin struct {
	// Node is the node itself, which the compiler only passes along.
	Node fmt.Stringer
	Kind string
	// Class is what the policy asks for the node's values.
	Class Class
}

// Class is a rule for choosing a value's type.
type Class uint8

// The classes.
const (
	Follow Class = iota
	Half
	Full
)

// Output is a value that a run writes to a port.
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
