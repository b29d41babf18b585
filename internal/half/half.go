// Package half converts single numbers to and from the bit patterns of the 16-bit and 8-bit formats.
// Every narrowing rounds to nearest, ties to even.
package half

import (
	"math"

	"github.com/x448/float16"
)

// ToBF16 rounds x to bfloat16.
func ToBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if x != x {
		// Rounding could carry a NaN's payload away and leave Inf.
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens a bfloat16, exactly.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToF16 rounds x to IEEE binary16.
func ToF16(x float32) uint16 { return float16.Fromfloat32(x).Bits() }

// FromF16 widens an IEEE binary16, exactly.
func FromF16(bits uint16) float32 { return float16.Frombits(bits).Float32() }

// RoundToOdd narrows x so that a second rounding, to any of these formats, gives what one rounding
// of x would. An inexact result gets an odd last bit, so it never looks like a tie.
func RoundToOdd(x float64) float32 {
	near := float32(x)
	if float64(near) == x || x != x {
		return near
	}
	bits := math.Float32bits(near)
	if math.Abs(float64(near)) > math.Abs(x) {
		bits--
	}
	return math.Float32frombits(bits | 1)
}
