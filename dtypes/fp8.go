package dtypes

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/half"
)

// E4M3 is PyTorch's float8_e4m3fn: 4 significant bits, a largest value of 448, and no Inf.
type E4M3 struct{ bits uint8 }

// NewE4M3 rounds x to nearest even. Past the range it gives the largest number.
func NewE4M3(x float64) E4M3 { return E4M3{half.ToE4M3(half.RoundToOdd(x))} }

// E4M3FromBits returns the number with the given bit pattern.
func E4M3FromBits(bits uint8) E4M3 { return E4M3{bits} }

// Bits returns the bit pattern of x.
func (x E4M3) Bits() uint8 { return x.bits }

// Float32 returns x, exactly.
func (x E4M3) Float32() float32 { return half.FromE4M3(x.bits) }

// Format prints x as package fmt prints its float32.
func (x E4M3) Format(s fmt.State, verb rune) { format(s, verb, x.Float32()) }

// GobEncode implements gob.GobEncoder.
func (x E4M3) GobEncode() ([]byte, error) { return []byte{x.bits}, nil }

// GobDecode implements gob.GobDecoder.
func (x *E4M3) GobDecode(data []byte) error { return decodeByte(data, &x.bits) }

// E5M2 is PyTorch's float8_e5m2: 3 significant bits, and a largest value of 57344.
type E5M2 struct{ bits uint8 }

// NewE5M2 rounds x to nearest even.
func NewE5M2(x float64) E5M2 { return E5M2{half.ToE5M2(half.RoundToOdd(x))} }

// E5M2FromBits returns the number with the given bit pattern.
func E5M2FromBits(bits uint8) E5M2 { return E5M2{bits} }

// Bits returns the bit pattern of x.
func (x E5M2) Bits() uint8 { return x.bits }

// Float32 returns x, exactly.
func (x E5M2) Float32() float32 { return half.FromE5M2(x.bits) }

// Format prints x as package fmt prints its float32.
func (x E5M2) Format(s fmt.State, verb rune) { format(s, verb, x.Float32()) }

// GobEncode implements gob.GobEncoder.
func (x E5M2) GobEncode() ([]byte, error) { return []byte{x.bits}, nil }

// GobDecode implements gob.GobDecoder.
func (x *E5M2) GobDecode(data []byte) error { return decodeByte(data, &x.bits) }

func decodeByte(data []byte, bits *uint8) error {
	if len(data) != 1 {
		return fmt.Errorf("dtypes: an FP8 number has 1 byte, not %d", len(data))
	}
	*bits = data[0]
	return nil
}
