package simd

import (
	"math"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/guard"
)

func eachSet(t *testing.T, test func(t *testing.T, s *Set)) {
	for _, s := range Available() {
		t.Run(s.Name, func(t *testing.T) { test(t, s) })
	}
}

func first[E any](s []E) *byte { return (*byte)(unsafe.Pointer(&s[0])) }

// decode reads a half from the definition of its format. Past the largest number it goes on
// counting, which gives the tie at which rounding overflows.
func decode(format mem.Type, bits uint16) (value float64, special bool) {
	digits, bias := 7, 127
	if format == mem.F16 {
		digits, bias = 10, 15
	}
	exponent, fraction := int(bits&0x7fff)>>digits, int(bits)&(1<<digits-1)
	if exponent > 0 {
		fraction += 1 << digits
	}
	value = math.Ldexp(float64(fraction), max(exponent, 1)-bias-digits)
	return math.Copysign(value, float64(int16(bits))), exponent == 2*bias+1
}

// roundingCases lists every finite half, every tie, and the fp32 numbers on both sides of each tie.
func roundingCases(format mem.Type) (in []float32, want []uint16) {
	for i := range 1 << 16 {
		bits := uint16(i)
		low, special := decode(format, bits)
		if special {
			continue
		}
		high, _ := decode(format, bits+1)
		tie := float32((low + high) / 2)
		in = append(in, float32(low), math.Nextafter32(tie, 0), tie, math.Nextafter32(tie, float32(high*2)))
		want = append(want, bits, bits, bits+bits&1, bits+1)
	}
	return in, want
}

func TestWidenEveryPattern(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for _, format := range []mem.Type{mem.BF16, mem.F16} {
			in, out := make([]uint16, 1<<16), make([]float32, 1<<16)
			for i := range in {
				in[i] = uint16(i)
			}
			s.Widen[format](first(out), first(in), 1, len(in), 0, 0)
			for i, got := range out {
				want, special := decode(format, uint16(i))
				if fraction, _ := math.Frexp(want); special && math.Abs(fraction) != 0.5 {
					require.True(t, got != got, "%v %#x is NaN", format, i)
					continue
				} else if special {
					want *= math.Inf(1)
				}
				if math.Float32bits(float32(want)) != math.Float32bits(got) {
					t.Fatalf("%v %#x: got %v, want %v", format, i, got, want)
				}
			}
		}
	})
}

func TestNarrowEveryTie(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for _, format := range []mem.Type{mem.BF16, mem.F16} {
			in, want := roundingCases(format)
			got := make([]uint16, len(in))
			s.Narrow[format](first(got), first(in), 1, len(in), 0, 0)
			require.Equal(t, want, got, format)
		}
	})
}

// Every fp32 number that ends in 16 zeros, and its neighbours, cover all the ties of 8 bits.
func TestNarrowToFP8AsPackageHalfDoes(t *testing.T) {
	var in []float32
	for upper := range uint32(1 << 16) {
		in = append(in, math.Float32frombits(upper<<16-1), math.Float32frombits(upper<<16), math.Float32frombits(upper<<16+1))
	}
	eachSet(t, func(t *testing.T, s *Set) {
		for format, want := range map[mem.Type]func(float32) uint8{mem.E4M3: half.ToE4M3, mem.E5M2: half.ToE5M2} {
			got := make([]byte, len(in))
			s.Narrow[format](&got[0], first(in), 1, len(in), 0, 0)
			for i, x := range in {
				if got[i] != want(x) {
					t.Fatalf("%v of %v: got %#x, want %#x", format, x, got[i], want(x))
				}
			}
		}
	})
}

func TestNarrowKeepsInfAndNaN(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for _, format := range []mem.Type{mem.BF16, mem.F16} {
			in := []uint32{0x7f800000, 0xff800000, 0x7f7fffff, 0x7f800001, 0x7fffffff, 0xffffffff, 0x7fc00000}
			halves, back := make([]uint16, len(in)), make([]float32, len(in))
			s.Narrow[format](first(halves), first(in), 1, len(in), 0, 0)
			s.Widen[format](first(back), first(halves), 1, len(in), 0, 0)
			inf := float32(math.Inf(1))
			require.Equal(t, []float32{inf, -inf, inf}, back[:3])
			for _, x := range back[3:] {
				require.True(t, x != x)
			}
		}
	})
}

func TestPackingRoundsEveryTie(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for _, format := range []mem.Type{mem.BF16, mem.F16} {
			g := s.Gemm[format]
			in, halves := roundingCases(format)
			want := make([]float32, len(in))
			s.Widen[format](first(want), first(halves), 1, len(in), 0, 0)
			size, word := g.Native.Size(), g.PerWord*g.Native.Size()
			packed, along, across := make([]uint64, len(in)+g.Lanes), make([]float32, len(in)), make([]float32, len(in))
			g.Along[mem.F32](first(packed), first(in), 1, len(in), 0, 0, g.Lanes*size)
			s.Widen[g.Native](first(along), first(packed), 1, len(in), 0, 0)
			g.Across[mem.F32](first(packed), first(in), 1, len(in), 0, 0, g.Lanes*word)
			s.Widen[g.Native](first(across), first(packed), len(in), 1, 4, word)
			for i, x := range in {
				// x86's bf16 instructions have no subnormals. Arm's round them, and read them as zero only in the product.
				if g.Native == mem.BF16 && s.Name != "neonbf16" && math.Abs(float64(x)) < 0x1p-126 {
					want[i] = 0
				}
				if along[i] != want[i] || across[i] != want[i] {
					t.Fatalf("%v of %v: got %v and %v, want %v", format, x, along[i], across[i], want[i])
				}
			}
		}
	})
}

func TestConversionsStayInBounds(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		for typ := range mem.Bytes {
			for width := 1; width < 50; width++ {
				const rows, gap = 3, 2
				n, atEnd := rows*(width+gap)-gap, width%4 != 0
				in, out := guard.Slice[float32](t, rows*width, atEnd), guard.Slice[float32](t, rows*width, atEnd)
				stored := guard.Slice[byte](t, n*typ.Size(), atEnd)
				for i := range in {
					in[i] = float32(i%101 + 1)
					if typ == mem.Bool {
						in[i] = float32(i % 2)
					} else if typ.IsFP8() {
						in[i] = float32(i%7 + 1)
					}
				}
				s.Narrow[typ](first(stored), first(in), rows, width, (width+gap)*typ.Size(), 4*width)
				s.Widen[typ](first(out), first(stored), rows, width, 4*width, (width+gap)*typ.Size())
				require.Equal(t, in, out, "%v, width %d", typ, width)
				require.Equal(t, make([]byte, gap*typ.Size()), stored[width*typ.Size():][:gap*typ.Size()], "the gap between rows")
			}
		}
	})
}
