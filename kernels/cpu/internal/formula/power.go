package formula

import "math"

// pow is 2^(y*log2|x|), with the special cases of math.Pow.
func (v Maths[V]) pow(x, y V) V {
	// Past this size every y is even, and gives 0, 1 or Inf.
	const huge = 0x1p40
	high, low := v.exactLog2(v.abs(x))
	bounded := v.clamp(y, v.Number(-huge), v.Number(huge))
	power := v.exp2OfProduct(bounded, high, low)

	// 0 and Inf have no mantissa. Their logarithms only have to be large.
	size := v.abs(x)
	extreme := v.Choose(v.compare(v.mul(bounded, v.sub(size, v.Number(1))), Greater, v.Bits(0)), v.Number(math.Inf(1)), v.Bits(0))
	power = v.Choose(v.compare(size, Equal, v.Bits(0)), extreme, power)
	power = v.Choose(v.compare(size, Equal, v.Number(math.Inf(1))), extreme, power)

	whole := v.compare(v.floor(bounded), Equal, bounded)
	half := v.mul(bounded, v.Number(0.5))
	signed := v.Choose(v.compare(v.floor(half), Equal, half), power, v.or(power, v.and(x, v.Bits(signBit))))
	noRoot := v.Choose(v.compare(x, Equal, v.Number(math.Inf(-1))), power, v.Bits(0x7fc00000))
	power = v.Choose(whole, signed, v.Choose(v.compare(x, Less, v.Bits(0)), noRoot, power))

	power = v.Choose(v.IsNaN(x), x, v.Choose(v.IsNaN(y), y, power))
	power = v.Choose(v.compare(x, Equal, v.Number(1)), x, power)
	return v.Choose(v.compare(y, Equal, v.Bits(0)), v.Number(1), power)
}

// exactLog2 returns the logarithm as the sum of two numbers, since a power magnifies its error up
// to 128 times. It sums the series of atanh(s), where s = (m-1)/(m+1).
func (v Maths[V]) exactLog2(x V) (high, low V) {
	const factor = 2 * math.Log2E
	factorHigh := float64(float32(factor))
	e, m := v.mantissa(x)
	above := v.sub(m, v.Number(1))
	inverse := v.div(v.Number(1), v.add(m, v.Number(1)))
	s := v.mul(above, inverse)
	// What s misses is (above - 2s - s*above) / (m+1), in which the first difference is exact.
	missed := v.mul(v.fma(v.neg(s), above, v.fma(s, v.Number(-2), above)), inverse)
	square := v.mul(s, s)
	series := v.polynomial(square, 1.0/13, 1.0/11, 1.0/9, 1.0/7, 1.0/5, 1.0/3)
	rest := v.fma(v.mul(s, square), series, v.fma(missed, square, missed))

	first := v.mul(s, v.Number(factorHigh))
	firstLow := v.fma(s, v.Number(factor-factorHigh), v.fma(s, v.Number(factorHigh), v.neg(first)))
	high = v.add(e, first)
	return high, v.fma(rest, v.Number(factor), v.add(v.add(v.sub(e, high), first), firstLow))
}

// exp2OfProduct is 2^(y*(high+low)).
func (v Maths[V]) exp2OfProduct(y, high, low V) V {
	const outOfRange = 160
	n := v.nearest(v.clamp(v.mul(y, v.add(high, low)), v.Number(-outOfRange), v.Number(outOfRange)))
	fraction := v.clamp(v.fma(y, low, v.fma(y, high, v.neg(n))), v.Number(-1), v.Number(1))
	r := v.mul(fraction, v.Number(math.Ln2))
	return v.scale(v.polynomial(r, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 0.5, 1, 1), n)
}
