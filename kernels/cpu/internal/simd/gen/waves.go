package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
)

// The sine and the cosine hold up to simd.waveLimit. Beyond it, three words of π are too few.

func (v maths) sin(x Op) Op {
	size := v.abs(x)
	turns := v.round(v.mul(size, number(1/math.Pi)), nearest)
	return v.xor(v.wave(size, turns, turns), v.and(x, bits(signBit)))
}

func (v maths) cos(x Op) Op {
	size := v.abs(x)
	turns := v.round(v.mul(size, number(1/math.Pi)), down)
	return v.neg(v.wave(size, v.add(turns, number(0.5)), turns))
}

// wave is the sine of x - turns*π, which must be near 0, negated where flips is odd.
func (v maths) wave(x, turns, flips Op) Op {
	const (
		high   = 0x1.921fb6p+1
		middle = -0x1.777a5cp-24
		low    = math.Pi - high - middle
	)
	r := v.fma(turns, number(-low), v.fma(turns, number(-middle), v.fma(turns, number(-high), x)))
	square := v.mul(r, r)
	rest := v.polynomial(square, 1.0/6227020800, -1.0/39916800, 1.0/362880, -1.0/5040, 1.0/120, -1.0/6)
	return v.xor(v.fma(v.mul(r, square), rest, r), v.left(v.toInt(flips), 31))
}
