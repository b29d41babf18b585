package formula

import "math"

// WaveLimit is the largest argument for which the sine and the cosine are right. Beyond it, three words of π are too few.
const WaveLimit = 1 << 20

func (v Maths[V]) sin(x V) V {
	size := v.abs(x)
	turns := v.nearest(v.mul(size, v.Number(1/math.Pi)))
	return v.xor(v.wave(size, turns, turns), v.and(x, v.Bits(signBit)))
}

func (v Maths[V]) cos(x V) V {
	size := v.abs(x)
	turns := v.floor(v.mul(size, v.Number(1/math.Pi)))
	return v.neg(v.wave(size, v.add(turns, v.Number(0.5)), turns))
}

// wave is the sine of x - turns*π, which must be near 0, negated where flips is odd.
func (v Maths[V]) wave(x, turns, flips V) V {
	const (
		high   = 0x1.921fb6p+1
		middle = -0x1.777a5cp-24
		low    = math.Pi - high - middle
	)
	r := v.fma(turns, v.Number(-low), v.fma(turns, v.Number(-middle), v.fma(turns, v.Number(-high), x)))
	square := v.mul(r, r)
	rest := v.polynomial(square, 1.0/6227020800, -1.0/39916800, 1.0/362880, -1.0/5040, 1.0/120, -1.0/6)
	return v.xor(v.fma(v.mul(r, square), rest, r), v.left(v.toInt(flips), 31))
}
