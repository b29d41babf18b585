package simd

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
)

func portableConversions(s *Set) {
	s.Widen = [...]Convert{
		mem.F32:  copyRows,
		mem.BF16: convert(half.FromBF16),
		mem.F16:  convert(half.FromF16),
		mem.F64:  convert(func(x float64) float32 { return float32(x) }),
		mem.Int:  convert(func(x int) float32 { return float32(x) }),
		mem.Bool: convert(func(x uint8) float32 { return float32(x) }),
		mem.E4M3: convert(half.FromE4M3),
		mem.E5M2: convert(half.FromE5M2),
	}
	s.Narrow = [...]Convert{
		mem.F32:  copyRows,
		mem.BF16: convert(half.ToBF16),
		mem.F16:  convert(half.ToF16),
		mem.F64:  convert(func(x float32) float64 { return float64(x) }),
		mem.Int:  convert(func(x float32) int { return int(x) }),
		mem.Bool: convert(func(x float32) bool { return x != 0 }),
		mem.E4M3: convert(half.ToE4M3),
		mem.E5M2: convert(half.ToE5M2),
	}
}

// run returns the n elements that start offset bytes after p.
func run[T any](p *byte, offset, n int) []T {
	return unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(p), offset)), n)
}

func copyRows(dst, src *byte, rows, width, dstPitch, srcPitch int) {
	for r := range rows {
		copy(run[float32](dst, r*dstPitch, width), run[float32](src, r*srcPitch, width))
	}
}

func convert[From, To any](f func(From) To) Convert {
	return func(dst, src *byte, rows, width, dstPitch, srcPitch int) {
		for r := range rows {
			out := run[To](dst, r*dstPitch, width)
			for i, x := range run[From](src, r*srcPitch, width) {
				out[i] = f(x)
			}
		}
	}
}
