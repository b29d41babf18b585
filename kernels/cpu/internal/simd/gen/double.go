package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
)

// doubleOps is what the formulas in float64 are made of.
type doubleOps interface {
	add(x, y Op) Op
	sub(x, y Op) Op
	mul(x, y Op) Op
	div(x, y Op) Op
	sqrt(x Op) Op
	and(x, y Op) Op
	or(x, y Op) Op
	xor(x, y Op) Op
	compare(x Op, predicate uint8, y Op) Op
	choose(mask, yes, no Op) Op
	constant(x float64) Op
}

// doubleFormula has one or two arguments, as its function has.
type doubleFormula struct {
	name string
	of   func(x, y Op) Op
}

// doubleFormulas leaves out the transcendental functions. Package math gives those gorgonia's own bits.
func doubleFormulas(v doubleOps) []doubleFormula {
	negativeZero := math.Copysign(0, -1)
	sign := func(x Op) Op { return v.and(x, v.constant(negativeZero)) }
	abs := func(x Op) Op { return v.xor(x, sign(x)) }
	truth := func(predicate uint8) func(x, y Op) Op {
		return func(x, y Op) Op { return v.choose(v.compare(x, predicate, y), v.constant(1), v.constant(0)) }
	}
	// ofZeros joins the signs of two equal numbers.
	extreme := func(predicate uint8, ofZeros func(x, y Op) Op) func(x, y Op) Op {
		return func(x, y Op) Op {
			picked := v.choose(v.compare(x, equal, y), ofZeros(x, y), v.choose(v.compare(x, predicate, y), x, y))
			return v.choose(v.compare(x, unordered, x), x, picked)
		}
	}
	return []doubleFormula{
		{"Abs", func(x, _ Op) Op { return abs(x) }},
		{"Sign", func(x, _ Op) Op {
			zero := v.constant(0)
			return v.choose(v.compare(x, unordered, x), x, v.sub(truth(greater)(x, zero), truth(less)(x, zero)))
		}},
		{"Neg", func(x, _ Op) Op { return v.xor(x, v.constant(negativeZero)) }},
		{"Square", func(x, _ Op) Op { return v.mul(x, x) }},
		{"Cube", func(x, _ Op) Op { return v.mul(v.mul(x, x), x) }},
		{"Sqrt", func(x, _ Op) Op { return v.sqrt(x) }},
		{"Inverse", func(x, _ Op) Op { return v.div(v.constant(1), x) }},
		{"InverseSqrt", func(x, _ Op) Op { return v.div(v.constant(1), v.sqrt(x)) }},
		{"Relu", func(x, _ Op) Op { return v.choose(v.compare(x, less, v.constant(0)), v.constant(negativeZero), abs(x)) }},
		{"Add", v.add}, {"Sub", v.sub}, {"Mul", v.mul}, {"Div", v.div},
		{"Min", extreme(less, v.or)}, {"Max", extreme(greater, v.and)},
		{"Lt", truth(less)}, {"Gt", truth(greater)}, {"Le", truth(lessEqual)}, {"Ge", truth(greaterEqual)},
		{"Eq", truth(equal)}, {"Ne", truth(notEqual)},
		{"ReluGrad", func(x, y Op) Op {
			zero := v.constant(0)
			return v.choose(v.compare(v.or(sign(y), v.constant(1)), less, zero), zero, x)
		}},
		{"SigmoidGrad", func(x, y Op) Op { return v.mul(v.mul(x, y), v.sub(v.constant(1), y)) }},
	}
}

// The signatures of a doubleLoop and of a DoubleTile.
const (
	doubleLoop = "dst, x, y *float64, vectors int"
	doubleTile = "c, a, b *float64, rows *int, depth, cPitch, aStep int"
)
