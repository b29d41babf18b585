package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
)

// vectors is what the formulas need of an instruction set. Each method returns a new register.
type vectors interface {
	add(x, y Op) Op
	sub(x, y Op) Op
	mul(x, y Op) Op
	div(x, y Op) Op
	and(x, y Op) Op
	or(x, y Op) Op
	xor(x, y Op) Op
	addInt(x, y Op) Op
	subInt(x, y Op) Op
	sqrt(x Op) Op
	toInt(x Op) Op
	toFloat(x Op) Op
	left(x Op, n uint8) Op
	right(x Op, n uint8) Op
	rightSigned(x Op, n uint8) Op
	round(x Op, n uint8) Op
	andNot(mask, x Op) Op
	// atMost and atLeast keep a NaN in x.
	atMost(high, x Op) Op
	atLeast(low, x Op) Op
	fma(x, y, z Op) Op
	// scale is x * 2^n, for n from -252 to 254.
	scale(x, n Op) Op
	compare(x Op, predicate uint8, y Op) Op
	choose(mask, yes, no Op) Op
}

// maths is the formulas, written once for all instruction sets.
type maths struct{ vectors }

type unaryFormula struct {
	name string
	of   func(x Op) Op
}

type binaryFormula struct {
	name string
	of   func(x, y Op) Op
}

func (v maths) unary() []unaryFormula {
	return []unaryFormula{
		{"Abs", v.abs},
		{"Sign", v.sign},
		{"Ceil", func(x Op) Op { return v.round(x, up) }},
		{"Floor", func(x Op) Op { return v.round(x, down) }},
		{"Sin", v.sin},
		{"Cos", v.cos},
		{"Exp", v.exp},
		{"Log", v.log},
		{"Log2", v.log2},
		{"Neg", v.neg},
		{"Square", func(x Op) Op { return v.mul(x, x) }},
		{"Sqrt", v.sqrt},
		{"Inverse", func(x Op) Op { return v.div(number(1), x) }},
		{"InverseSqrt", func(x Op) Op { return v.div(number(1), v.sqrt(x)) }},
		{"Cube", func(x Op) Op { return v.mul(v.mul(x, x), x) }},
		{"Tanh", v.tanh},
		{"Sigmoid", v.sigmoid},
		{"Log1p", v.log1p},
		{"Expm1", v.expm1},
		{"Softplus", func(x Op) Op { return v.add(v.atLeast(bits(0), x), v.log1p(v.exp(v.or(x, bits(signBit))))) }},
		{"Relu", func(x Op) Op { return v.choose(v.compare(x, less, bits(0)), bits(signBit), v.abs(x)) }},
	}
}

func (v maths) binary() []binaryFormula {
	truth := func(predicate uint8) func(x, y Op) Op {
		return func(x, y Op) Op { return v.choose(v.compare(x, predicate, y), number(1), bits(0)) }
	}
	return []binaryFormula{
		{"Add", v.add}, {"Sub", v.sub}, {"Mul", v.mul}, {"Div", v.div}, {"Pow", v.pow}, {"Min", v.min}, {"Max", v.max},
		{"Lt", truth(less)}, {"Gt", truth(greater)}, {"Le", truth(lessEqual)}, {"Ge", truth(greaterEqual)},
		{"Eq", truth(equal)}, {"Ne", truth(notEqual)},
		{"ReluGrad", func(dy, y Op) Op { return v.andNot(v.rightSigned(y, 31), dy) }},
		{"TanhGrad", func(dy, y Op) Op { return v.mul(dy, v.fma(v.neg(y), y, number(1))) }},
		{"SigmoidGrad", func(dy, y Op) Op { return v.mul(dy, v.mul(y, v.sub(number(1), y))) }},
		{"Dither", v.dither},
	}
}

func (v maths) dither(x, uniform Op) Op {
	noise := v.and(v.right(v.add(uniform, number(1)), 7), bits(0xffff))
	return v.choose(v.isNaN(x), x, v.and(v.addInt(x, noise), bits(0xffff0000)))
}

func (v maths) abs(x Op) Op { return v.and(x, bits(0x7fffffff)) }

func (v maths) neg(x Op) Op { return v.xor(x, bits(signBit)) }

func (v maths) clamp(x, low, high Op) Op { return v.atLeast(low, v.atMost(high, x)) }

func (v maths) isNaN(x Op) Op { return v.compare(x, unordered, x) }

// biasBF16 leaves the rounded number in the upper half of each lane. VCVTNEPS2BF16 would be
// shorter, but it loses subnormals.
func (v maths) biasBF16(x Op) Op {
	odd := v.and(v.right(x, 16), bits(1))
	return v.choose(v.isNaN(x), v.or(x, bits(0x400000)), v.addInt(v.addInt(x, bits(0x7fff)), odd))
}

// min and max give NaN if either argument is NaN.
func (v maths) min(x, y Op) Op { return v.choose(v.isNaN(x), x, v.atMost(x, y)) }
func (v maths) max(x, y Op) Op { return v.choose(v.isNaN(x), x, v.atLeast(x, y)) }

func (v maths) sign(x Op) Op {
	unit := v.or(v.and(x, bits(signBit)), number(1))
	return v.choose(v.isNaN(x), x, v.choose(v.compare(x, equal, bits(0)), bits(0), unit))
}

// polynomial takes the coefficients from the highest power down.
func (v maths) polynomial(x Op, coefficients ...float64) Op {
	sum := number(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = v.fma(sum, x, number(c))
	}
	return sum
}

// reduceExp returns n and p with exp(x) = 2^n * (1+p). p is the Taylor series on |r| <= ln(2)/2.
func (v maths) reduceExp(x Op) (n, p Op) {
	const ln2High = 0.693359375 // few bits, so that n*ln2High is exact
	n = v.round(v.mul(x, number(math.Log2E)), nearest)
	r := v.fma(n, number(ln2High-math.Ln2), v.fma(n, number(-ln2High), x))
	q := v.polynomial(r, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 0.5)
	return n, v.fma(v.mul(r, r), q, r)
}

// scaleInTwo is scale where no instruction does it. One power of 2 would not cover the range.
func (v maths) scaleInTwo(x, n Op) Op {
	power := func(e Op) Op { return v.left(v.addInt(e, bits(127)), 23) }
	whole := v.toInt(n)
	part := v.rightSigned(whole, 1)
	return v.mul(v.mul(x, power(part)), power(v.subInt(whole, part)))
}

func (v maths) exp(x Op) Op {
	// Masked logits are common. Zeroing them first spares the slow underflow in the last product.
	tiny := v.compare(x, less, number(-104))
	n, p := v.reduceExp(v.atMost(number(89), v.choose(tiny, bits(0), x)))
	return v.choose(tiny, bits(0), v.scale(v.add(p, number(1)), n))
}

// expm1 is 2 * (h*p + h - 1/2) with h = 2^(n-1), since 2^n alone can overflow.
func (v maths) expm1(x Op) Op {
	n, p := v.reduceExp(v.clamp(x, number(-20), number(89)))
	h := v.scale(number(0.5), n)
	half := v.fma(h, p, v.sub(h, number(0.5)))
	return v.add(half, half)
}

func (v maths) tanh(x Op) Op {
	size := v.atMost(number(10), v.abs(x))
	n, p := v.reduceExp(v.add(size, size))
	h := v.scale(number(1), n)
	e := v.fma(h, p, v.sub(h, number(1)))
	return v.or(v.div(e, v.add(e, number(2))), v.and(x, bits(signBit)))
}

func (v maths) sigmoid(x Op) Op {
	e := v.exp(v.or(x, bits(signBit)))
	return v.div(v.choose(v.compare(x, less, bits(0)), e, number(1)), v.add(e, number(1)))
}

// mantissa splits a positive x into 2^e * m, with m between the roots of 1/2 and 2.
func (v maths) mantissa(x Op) (e, m Op) {
	const rootHalf = 0x3f3504f3
	subnormal := v.compare(x, less, number(0x1p-126))
	normal := v.choose(subnormal, v.mul(x, number(0x1p23)), x)
	exponent := v.rightSigned(v.subInt(normal, bits(rootHalf)), 23)
	m = v.subInt(normal, v.left(exponent, 23))
	return v.sub(v.toFloat(exponent), v.choose(subnormal, number(23), bits(0))), m
}

// logarithm lets combine join the exponent of x and the logarithm of its mantissa.
func (v maths) logarithm(x Op, combine func(e, lnM Op) Op) Op {
	e, m := v.mantissa(x)
	s := v.div(v.sub(m, number(1)), v.add(m, number(1)))
	y := combine(e, v.mul(s, v.polynomial(v.mul(s, s), 2.0/9, 2.0/7, 2.0/5, 2.0/3, 2)))
	y = v.choose(v.compare(x, less, number(math.Inf(1))), y, x)
	y = v.choose(v.compare(x, less, bits(0)), bits(0x7fc00000), y)
	return v.choose(v.compare(x, equal, bits(0)), number(math.Inf(-1)), y)
}

func (v maths) log(x Op) Op {
	return v.logarithm(x, func(e, lnM Op) Op { return v.fma(e, number(math.Ln2), lnM) })
}

func (v maths) log2(x Op) Op {
	return v.logarithm(x, func(e, lnM Op) Op { return v.fma(lnM, number(math.Log2E), e) })
}

// log1p scales log(1+x) by the share of x that survived the addition.
func (v maths) log1p(x Op) Op {
	u := v.add(x, number(1))
	y := v.mul(v.log(u), v.div(x, v.sub(u, number(1))))
	y = v.choose(v.compare(u, equal, number(1)), x, y)
	return v.choose(v.compare(x, equal, number(math.Inf(1))), x, y)
}
