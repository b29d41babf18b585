package half

import "math"

// ToE4M3 rounds x to the 8-bit format that has no Inf. As in PyTorch, all past its range, Inf
// included, becomes the largest number.
func ToE4M3(x float32) uint8 { return toByte(x, 3, 7, 0x7e) }

// FromE4M3 widens an E4M3 number, exactly.
func FromE4M3(bits uint8) float32 { return fromE4M3[bits] }

// ToE5M2 rounds x to the upper byte of a binary16.
func ToE5M2(x float32) uint8 { return toByte(x, 2, 15, 0x7c) }

// FromE5M2 widens an E5M2 number, exactly.
func FromE5M2(bits uint8) float32 { return FromF16(uint16(bits) << 8) }

var fromE4M3 = func() (table [256]float32) {
	for bits := range 127 {
		// A binary16 has one more bit of exponent, so its bias is 8 higher.
		table[bits] = 256 * FromF16(uint16(bits)<<7)
		table[bits+128] = -table[bits]
	}
	table[0x7f], table[0xff] = FromF16(0x7f80), FromF16(0xff80)
	return table
}()

// toByte rounds to a format with so many digits of fraction. Its highest pattern takes all that overflows.
func toByte(x float32, digits, bias, highest uint32) uint8 {
	const singleDigits, singleBias, nan = 23, 127, 0x7f
	bits := math.Float32bits(x)
	sign, magnitude := uint8(bits>>24)&0x80, bits&0x7fffffff
	dropped, rebias := singleDigits-digits, (singleBias-bias)<<singleDigits
	switch {
	case x != x:
		return sign | nan
	case magnitude < rebias+1<<singleDigits:
		// Beside this power of two, the last digit of a float32 is worth the smallest subnormal.
		power := rebias + (dropped+1)<<singleDigits
		return sign | uint8(math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(power))-power)
	}
	rounded := magnitude - rebias + 1<<(dropped-1) - 1 + magnitude>>dropped&1
	return sign | uint8(min(rounded>>dropped, highest))
}
