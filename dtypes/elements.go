package dtypes

import (
	"encoding/binary"
	"fmt"

	"github.com/ampgorgonia/amp/internal/half"
)

// The elements are structs because package tensor would treat a named uint16 as an integer.

// BF16 is a bfloat16 number: the range of float32, with 8 significant bits.
type BF16 struct{ bits uint16 }

// NewBF16 rounds x to nearest even.
func NewBF16(x float64) BF16 { return BF16{half.ToBF16(half.RoundToOdd(x))} }

// BF16FromBits returns the number with the given bit pattern.
func BF16FromBits(bits uint16) BF16 { return BF16{bits} }

// Bits returns the bit pattern of x.
func (x BF16) Bits() uint16 { return x.bits }

// Float32 returns x, exactly.
func (x BF16) Float32() float32 { return half.FromBF16(x.bits) }

// Format prints x as package fmt prints its float32.
func (x BF16) Format(s fmt.State, verb rune) { format(s, verb, x.Float32()) }

// GobEncode implements gob.GobEncoder.
func (x BF16) GobEncode() ([]byte, error) { return binary.LittleEndian.AppendUint16(nil, x.bits), nil }

// GobDecode implements gob.GobDecoder.
func (x *BF16) GobDecode(data []byte) error { return decode(data, &x.bits) }

// F16 is an IEEE 754 half-precision number: 11 significant bits, and a largest value of 65504.
type F16 struct{ bits uint16 }

// NewF16 rounds x to nearest even.
func NewF16(x float64) F16 { return F16{half.ToF16(half.RoundToOdd(x))} }

// F16FromBits returns the number with the given bit pattern.
func F16FromBits(bits uint16) F16 { return F16{bits} }

// Bits returns the bit pattern of x.
func (x F16) Bits() uint16 { return x.bits }

// Float32 returns x, exactly.
func (x F16) Float32() float32 { return half.FromF16(x.bits) }

// Format prints x as package fmt prints its float32.
func (x F16) Format(s fmt.State, verb rune) { format(s, verb, x.Float32()) }

// GobEncode implements gob.GobEncoder.
func (x F16) GobEncode() ([]byte, error) { return binary.LittleEndian.AppendUint16(nil, x.bits), nil }

// GobDecode implements gob.GobDecoder.
func (x *F16) GobDecode(data []byte) error { return decode(data, &x.bits) }

func format(s fmt.State, verb rune, x float32) {
	if verb == 's' {
		verb = 'v'
	}
	_, _ = fmt.Fprintf(s, fmt.FormatString(s, verb), x) // a Formatter has no way to report an error
}

func decode(data []byte, bits *uint16) error {
	if len(data) != 2 {
		return fmt.Errorf("dtypes: a half-precision number has 2 bytes, not %d", len(data))
	}
	*bits = binary.LittleEndian.Uint16(data)
	return nil
}
