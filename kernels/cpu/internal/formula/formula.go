// Package formula holds the vector formula of each elementwise function. The interpreter's routines and
// the code that is generated at run time are both made from it, which gives them the same bits.
package formula

import "math"

// Op is an operation on the 32-bit lanes of vectors.
type Op uint8

// The operations. Their arguments are x, y and z.
const (
	Add Op = iota
	Sub
	Mul
	Div
	Sqrt
	FMA     // x*y + z, rounded once
	AtMost  // the lesser of x and y. It keeps a NaN in y
	AtLeast // the greater, likewise
	Scale   // x * 2^y, for y from -252 to 254
	Nearest // the nearest whole number
	Floor
	Ceil
	ToInt
	ToFloat
	And
	AndNot // ^x & y
	Or
	Xor
	AddInt
	SubInt
	MulInt
	MaxUint

	// These take a number of bits.
	Left
	Right
	RightSigned
)

// Relation is how two numbers compare. Only NotEqual holds of a NaN.
type Relation uint8

// The relations.
const (
	Equal Relation = iota
	NotEqual
	Less
	LessEqual
	Greater
	GreaterEqual
)

// Condition holds in the lanes where X has a relation to Y.
type Condition[V any] struct {
	X        V
	Relation Relation
	Y        V
}

// Vectors is what the formulas need of an instruction set. V stands for a vector.
type Vectors[V any] interface {
	// Bits returns a vector with x in each lane.
	Bits(x uint32) V
	Apply(op Op, args ...V) V
	Shift(op Op, x V, n uint8) V
	Choose(c Condition[V], yes, no V) V
	// Scales reports whether Apply takes Scale.
	Scales() bool
}

// Maths builds the formulas from the operations of an instruction set.
type Maths[V any] struct{ Vectors[V] }

const signBit = 0x80000000

// Number returns a vector with x in each lane.
func (v Maths[V]) Number(x float64) V { return v.Bits(math.Float32bits(float32(x))) }

func (v Maths[V]) add(x, y V) V        { return v.Apply(Add, x, y) }
func (v Maths[V]) sub(x, y V) V        { return v.Apply(Sub, x, y) }
func (v Maths[V]) mul(x, y V) V        { return v.Apply(Mul, x, y) }
func (v Maths[V]) div(x, y V) V        { return v.Apply(Div, x, y) }
func (v Maths[V]) sqrt(x V) V          { return v.Apply(Sqrt, x) }
func (v Maths[V]) fma(x, y, z V) V     { return v.Apply(FMA, x, y, z) }
func (v Maths[V]) atMost(high, x V) V  { return v.Apply(AtMost, high, x) }
func (v Maths[V]) atLeast(low, x V) V  { return v.Apply(AtLeast, low, x) }
func (v Maths[V]) nearest(x V) V       { return v.Apply(Nearest, x) }
func (v Maths[V]) floor(x V) V         { return v.Apply(Floor, x) }
func (v Maths[V]) toInt(x V) V         { return v.Apply(ToInt, x) }
func (v Maths[V]) toFloat(x V) V       { return v.Apply(ToFloat, x) }
func (v Maths[V]) and(x, y V) V        { return v.Apply(And, x, y) }
func (v Maths[V]) or(x, y V) V         { return v.Apply(Or, x, y) }
func (v Maths[V]) xor(x, y V) V        { return v.Apply(Xor, x, y) }
func (v Maths[V]) addInt(x, y V) V     { return v.Apply(AddInt, x, y) }
func (v Maths[V]) subInt(x, y V) V     { return v.Apply(SubInt, x, y) }
func (v Maths[V]) left(x V, n uint8) V { return v.Shift(Left, x, n) }

func (v Maths[V]) right(x V, n uint8) V       { return v.Shift(Right, x, n) }
func (v Maths[V]) rightSigned(x V, n uint8) V { return v.Shift(RightSigned, x, n) }

func (v Maths[V]) compare(x V, r Relation, y V) Condition[V] { return Condition[V]{x, r, y} }

// IsNaN holds in the lanes that are not numbers.
func (v Maths[V]) IsNaN(x V) Condition[V] { return v.compare(x, NotEqual, x) }

// scale takes two steps where no instruction does it. One power of 2 would not cover the range.
func (v Maths[V]) scale(x, n V) V {
	if v.Scales() {
		return v.Apply(Scale, x, n)
	}
	power := func(e V) V { return v.left(v.addInt(e, v.Bits(127)), 23) }
	whole := v.toInt(n)
	part := v.rightSigned(whole, 1)
	return v.mul(v.mul(x, power(part)), power(v.subInt(whole, part)))
}
