package cpu

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// Copy runs on the caller's thread, where subnormal numbers are not flushed.
func (b *backend) Copy(dst, src mem.View) {
	to, from := newAxis(dst.Layout.Simplify(), dst.Type.Size()), newAxis(src.Layout.Simplify(), src.Type.Size())
	out, in := address(dst.Data, dst.Type, dst.Layout.Offset), address(src.Data, src.Type, src.Layout.Offset)
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	tile := s.registers.floats(tileSize)
	for i, count := 0, src.Layout.Count(); i < count; {
		outAt, outLeft := to.at(i)
		inAt, inLeft := from.at(i)
		n := min(outLeft, inLeft, tileSize)
		p, q := advance(out, outAt), advance(in, inAt)
		switch {
		case dst.Type == src.Type:
			move(p, q, n, dst.Type.Size(), to.stride, from.stride)
		case src.Type == mem.F64 && (dst.Type.IsHalf() || dst.Type.IsFP8()):
			for j := range n {
				tile[j] = half.RoundToOdd(*(*float64)(unsafe.Pointer(advance(q, j*from.stride))))
			}
			convertRun(b.set.Narrow[dst.Type], p, start(tile), n, to.stride == dst.Type.Size(), to.stride, 4)
		default:
			convertRun(b.set.Widen[src.Type], start(tile), q, n, from.stride == src.Type.Size(), 4, from.stride)
			convertRun(b.set.Narrow[dst.Type], p, start(tile), n, to.stride == dst.Type.Size(), to.stride, 4)
		}
		i += n
	}
}

func convertRun(convert simd.Convert, dst, src *byte, n int, dense bool, dstStride, srcStride int) {
	if dense {
		convert(dst, src, 1, n, 0, 0)
	} else {
		convert(dst, src, n, 1, dstStride, srcStride)
	}
}

func move(dst, src *byte, n, size, dstStride, srcStride int) {
	if dstStride == size && srcStride == size {
		n, size = 1, n*size
	}
	for i := range n {
		copy(unsafe.Slice(advance(dst, i*dstStride), size), unsafe.Slice(advance(src, i*srcStride), size))
	}
}

// widen returns the elements of src as fp32: where they lie if it can, or else in dst.
func widen(set *simd.Set, dst []float32, src mem.Buffer) []float32 {
	if src.Type == mem.F32 {
		return mem.As[float32](src)
	}
	set.Widen[src.Type](start(dst), (*byte)(src.Data), 1, src.Len, 0, 0)
	return dst[:src.Len]
}

func narrow(set *simd.Set, dst mem.Buffer, src []float32) {
	set.Narrow[dst.Type]((*byte)(dst.Data), start(src), 1, dst.Len, 0, 0)
}
