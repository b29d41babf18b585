package main

import (
	"math"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func (v *isa) elementwise() {
	for _, f := range []struct {
		name string
		of   func(x Op) Op
	}{
		{"Abs", v.abs},
		{"Sign", v.sign},
		{"Ceil", func(x Op) Op { return v.round(x, up) }},
		{"Floor", func(x Op) Op { return v.round(x, down) }},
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
		{"Softplus", func(x Op) Op { return v.add(v.op2(VMAXPS, bits(0), x), v.log1p(v.exp(v.or(x, bits(signBit))))) }},
		{"Relu", func(x Op) Op { return v.choose(v.compare(x, less, bits(0)), bits(signBit), v.abs(x)) }},
	} {
		v.routine("Unary[pointwise."+f.name+"]", lower(f.name), "func(dst, x []float32)")
		dst, x := base("dst"), base("x")
		v.span(length("dst")).each(func(c cursor) { c.store(dst, f.of(c.load(x))) })
		done()
	}

	truth := func(predicate uint8) func(x, y Op) Op {
		return func(x, y Op) Op { return v.choose(v.compare(x, predicate, y), number(1), bits(0)) }
	}
	for _, f := range []struct {
		name string
		of   func(x, y Op) Op
	}{
		{"Add", v.add}, {"Sub", v.sub}, {"Mul", v.mul}, {"Div", v.div}, {"Min", v.min}, {"Max", v.max},
		{"Lt", truth(less)}, {"Gt", truth(greater)}, {"Le", truth(lessEqual)}, {"Ge", truth(greaterEqual)},
		{"Eq", truth(equal)}, {"Ne", truth(notEqual)},
		{"ReluGrad", func(dy, y Op) Op { return v.op2(VANDNPS, v.rightSigned(y, 31), dy) }},
		{"TanhGrad", func(dy, y Op) Op { return v.mul(dy, v.fma(v.neg(y), y, number(1))) }},
		{"SigmoidGrad", func(dy, y Op) Op { return v.mul(dy, v.mul(y, v.sub(number(1), y))) }},
	} {
		v.routine("Binary[pointwise."+f.name+"]", lower(f.name), "func(dst, x, y []float32)")
		dst, x, y := base("dst"), base("x"), base("y")
		v.span(length("dst")).each(func(c cursor) { c.store(dst, f.of(c.load(x), c.load(y))) })
		done()
	}
}

func lower(name string) string { return strings.ToLower(name[:1]) + name[1:] }

// min and max give NaN if either argument is NaN.
func (v *isa) min(x, y Op) Op { return v.choose(v.isNaN(x), x, v.op2(VMINPS, x, y)) }
func (v *isa) max(x, y Op) Op { return v.choose(v.isNaN(x), x, v.op2(VMAXPS, x, y)) }

func (v *isa) sign(x Op) Op {
	unit := v.or(v.and(x, bits(signBit)), number(1))
	return v.choose(v.isNaN(x), x, v.choose(v.compare(x, equal, bits(0)), bits(0), unit))
}

// polynomial takes the coefficients from the highest power down.
func (v *isa) polynomial(x Op, coefficients ...float64) Op {
	sum := v.copy(number(coefficients[0]))
	for _, c := range coefficients[1:] {
		VFMADD213PS(number(c), x, sum)
	}
	return sum
}

// reduceExp returns n and p with exp(x) = 2^n * (1+p). p is the Taylor series on |r| <= ln(2)/2.
func (v *isa) reduceExp(x Op) (n, p Op) {
	const ln2High = 0.693359375 // few bits, so that n*ln2High is exact
	n = v.round(v.mul(x, number(math.Log2E)), nearest)
	r := v.fma(n, number(ln2High-math.Ln2), v.fma(n, number(-ln2High), x))
	q := v.polynomial(r, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 0.5)
	return n, v.fma(v.mul(r, r), q, r)
}

// scale is x * 2^n, for n from -252 to 254.
func (v *isa) scale(x, n Op) Op {
	if v.wide() {
		return v.op2(VSCALEFPS, x, n)
	}
	power := func(e Op) Op { return v.left(v.addInt(e, bits(127)), 23) }
	whole := v.op1(VCVTPS2DQ, n)
	part := v.rightSigned(whole, 1)
	return v.mul(v.mul(x, power(part)), power(v.subInt(whole, part)))
}

func (v *isa) exp(x Op) Op {
	// Masked logits are common. Zeroing them first spares the slow underflow in the last product.
	tiny := v.compare(x, less, number(-104))
	n, p := v.reduceExp(v.op2(VMINPS, number(89), v.choose(tiny, bits(0), x)))
	return v.choose(tiny, bits(0), v.scale(v.add(p, number(1)), n))
}

// expm1 is 2 * (h*p + h - 1/2) with h = 2^(n-1), since 2^n alone can overflow.
func (v *isa) expm1(x Op) Op {
	n, p := v.reduceExp(v.clamp(x, number(-20), number(89)))
	h := v.scale(number(0.5), n)
	half := v.fma(h, p, v.sub(h, number(0.5)))
	return v.add(half, half)
}

func (v *isa) tanh(x Op) Op {
	size := v.op2(VMINPS, number(10), v.abs(x))
	n, p := v.reduceExp(v.add(size, size))
	h := v.scale(number(1), n)
	e := v.fma(h, p, v.sub(h, number(1)))
	return v.or(v.div(e, v.add(e, number(2))), v.and(x, bits(signBit)))
}

func (v *isa) sigmoid(x Op) Op {
	e := v.exp(v.or(x, bits(signBit)))
	return v.div(v.choose(v.compare(x, less, bits(0)), e, number(1)), v.add(e, number(1)))
}

// logarithm splits x into 2^e * m with m near 1, and lets combine join e and ln(m).
func (v *isa) logarithm(x Op, combine func(e, lnM Op) Op) Op {
	const rootHalf = 0x3f3504f3
	subnormal := v.compare(x, less, number(0x1p-126))
	normal := v.choose(subnormal, v.mul(x, number(0x1p23)), x)
	exponent := v.rightSigned(v.subInt(normal, bits(rootHalf)), 23)
	m := v.subInt(normal, v.left(exponent, 23))
	e := v.sub(v.op1(VCVTDQ2PS, exponent), v.choose(subnormal, number(23), bits(0)))
	s := v.div(v.sub(m, number(1)), v.add(m, number(1)))
	y := combine(e, v.mul(s, v.polynomial(v.mul(s, s), 2.0/9, 2.0/7, 2.0/5, 2.0/3, 2)))
	y = v.choose(v.compare(x, less, number(math.Inf(1))), y, x)
	y = v.choose(v.compare(x, less, bits(0)), bits(0x7fc00000), y)
	return v.choose(v.compare(x, equal, bits(0)), number(math.Inf(-1)), y)
}

func (v *isa) log(x Op) Op {
	return v.logarithm(x, func(e, lnM Op) Op { return v.fma(e, number(math.Ln2), lnM) })
}

func (v *isa) log2(x Op) Op {
	return v.logarithm(x, func(e, lnM Op) Op { return v.fma(lnM, number(math.Log2E), e) })
}

// log1p scales log(1+x) by the share of x that survived the addition.
func (v *isa) log1p(x Op) Op {
	u := v.add(x, number(1))
	y := v.mul(v.log(u), v.div(x, v.sub(u, number(1))))
	y = v.choose(v.compare(u, equal, number(1)), x, y)
	return v.choose(v.compare(x, equal, number(math.Inf(1))), x, y)
}
