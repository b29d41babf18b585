package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
)

// pow is 2^(y*log2|x|), with the special cases of math.Pow.
func (v maths) pow(x, y Op) Op {
	// Past this size every y is even, and gives 0, 1 or Inf.
	const huge = 0x1p40
	high, low := v.exactLog2(v.abs(x))
	bounded := v.clamp(y, number(-huge), number(huge))
	power := v.exp2OfProduct(bounded, high, low)

	// 0 and Inf have no mantissa. Their logarithms only have to be large.
	size := v.abs(x)
	extreme := v.choose(v.compare(v.mul(bounded, v.sub(size, number(1))), greater, bits(0)), number(math.Inf(1)), bits(0))
	power = v.choose(v.compare(size, equal, bits(0)), extreme, power)
	power = v.choose(v.compare(size, equal, number(math.Inf(1))), extreme, power)

	whole := v.compare(v.round(bounded, down), equal, bounded)
	half := v.mul(bounded, number(0.5))
	signed := v.choose(v.compare(v.round(half, down), equal, half), power, v.or(power, v.and(x, bits(signBit))))
	noRoot := v.choose(v.compare(x, equal, number(math.Inf(-1))), power, bits(0x7fc00000))
	power = v.choose(whole, signed, v.choose(v.compare(x, less, bits(0)), noRoot, power))

	power = v.choose(v.isNaN(x), x, v.choose(v.isNaN(y), y, power))
	power = v.choose(v.compare(x, equal, number(1)), x, power)
	return v.choose(v.compare(y, equal, bits(0)), number(1), power)
}

// exactLog2 returns the logarithm as the sum of two numbers, since a power magnifies its error up
// to 128 times. It sums the series of atanh(s), where s = (m-1)/(m+1).
func (v maths) exactLog2(x Op) (high, low Op) {
	const factor = 2 * math.Log2E
	factorHigh := float64(float32(factor))
	e, m := v.mantissa(x)
	above := v.sub(m, number(1))
	inverse := v.div(number(1), v.add(m, number(1)))
	s := v.mul(above, inverse)
	// What s misses is (above - 2s - s*above) / (m+1), in which the first difference is exact.
	missed := v.mul(v.fma(v.neg(s), above, v.fma(s, number(-2), above)), inverse)
	square := v.mul(s, s)
	series := v.polynomial(square, 1.0/13, 1.0/11, 1.0/9, 1.0/7, 1.0/5, 1.0/3)
	rest := v.fma(v.mul(s, square), series, v.fma(missed, square, missed))

	first := v.mul(s, number(factorHigh))
	firstLow := v.fma(s, number(factor-factorHigh), v.fma(s, number(factorHigh), v.neg(first)))
	high = v.add(e, first)
	return high, v.fma(rest, number(factor), v.add(v.add(v.sub(e, high), first), firstLow))
}

// exp2OfProduct is 2^(y*(high+low)).
func (v maths) exp2OfProduct(y, high, low Op) Op {
	const outOfRange = 160
	n := v.round(v.clamp(v.mul(y, v.add(high, low)), number(-outOfRange), number(outOfRange)), nearest)
	fraction := v.clamp(v.fma(y, low, v.fma(y, high, v.neg(n))), number(-1), number(1))
	r := v.mul(fraction, number(math.Ln2))
	return v.scale(v.polynomial(r, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 0.5, 1, 1), n)
}
