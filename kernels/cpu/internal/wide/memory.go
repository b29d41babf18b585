package wide

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

func element(slots kernel.Slots, o kernel.Operand, i int) unsafe.Pointer {
	return unsafe.Add(slots[o.Slot], o.Layout.At(i)*o.Type.Size())
}

// transfer moves numbers to or from memory of a type, in which they are a stride apart.
type transfer func(numbers []float64, t mem.Type, p unsafe.Pointer, stride int)

// move transfers the elements of an operand from the first on. Its layout must be simplified.
func move(do transfer, numbers []float64, slots kernel.Slots, o *kernel.Operand, first int) {
	l, last := &o.Layout, len(o.Layout.Shape)-1
	base, size, width, stride := slots[o.Slot], o.Type.Size(), l.Shape[last], l.Strides[last]
	if last == 0 {
		do(numbers, o.Type, unsafe.Add(base, (l.Offset+first*stride)*size), stride)
		return
	}
	// Layout.At divides, so it is asked only where an outer axis moves on.
	for height := l.Shape[last-1]; len(numbers) > 0; {
		at, col := l.At(first), first%width
		for row := first / width % height; row < height && len(numbers) > 0; row++ {
			n := min(width-col, len(numbers))
			do(numbers[:n], o.Type, unsafe.Add(base, at*size), stride)
			numbers, first = numbers[n:], first+n
			at, col = at-col*stride+l.Strides[last-1], 0
		}
	}
}

func load(dst []float64, t mem.Type, p unsafe.Pointer, stride int) {
	switch {
	case stride == 0:
		fill(dst, read(t, p))
	case t == mem.F64 && stride == 1:
		copy(dst, unsafe.Slice((*float64)(p), len(dst)))
	case t == mem.F64:
		loadAs[float64](dst, p, stride)
	case t == mem.F32:
		loadAs[float32](dst, p, stride)
	default:
		for i := range dst {
			dst[i] = read(t, unsafe.Add(p, i*stride*t.Size()))
		}
	}
}

func loadAs[T float32 | float64](dst []float64, p unsafe.Pointer, stride int) {
	stride *= int(unsafe.Sizeof(T(0)))
	for i := range dst {
		dst[i] = float64(*(*T)(unsafe.Add(p, i*stride)))
	}
}

func store(src []float64, t mem.Type, p unsafe.Pointer, stride int) {
	switch {
	case t == mem.F64 && stride == 1:
		copy(unsafe.Slice((*float64)(p), len(src)), src)
	case t == mem.F64:
		storeAs[float64](src, p, stride)
	case t == mem.F32:
		storeAs[float32](src, p, stride)
	default:
		for i, x := range src {
			write(t, unsafe.Add(p, i*stride*t.Size()), x)
		}
	}
}

func storeAs[T float32 | float64](src []float64, p unsafe.Pointer, stride int) {
	stride *= int(unsafe.Sizeof(T(0)))
	for i, x := range src {
		*(*T)(unsafe.Add(p, i*stride)) = T(x)
	}
}

func fill(dst []float64, x float64) {
	const short = 32
	for i := range min(short, len(dst)) {
		dst[i] = x
	}
	for done := short; done < len(dst); done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

func read(t mem.Type, p unsafe.Pointer) float64 {
	switch t {
	case mem.F64:
		return *(*float64)(p)
	case mem.BF16:
		return float64(half.FromBF16(*(*uint16)(p)))
	case mem.F16:
		return float64(half.FromF16(*(*uint16)(p)))
	case mem.E4M3:
		return float64(half.FromE4M3(*(*uint8)(p)))
	case mem.E5M2:
		return float64(half.FromE5M2(*(*uint8)(p)))
	case mem.Int:
		return float64(*(*int)(p))
	case mem.Bool:
		return float64(*(*byte)(p))
	}
	return float64(*(*float32)(p))
}

func write(t mem.Type, p unsafe.Pointer, x float64) {
	switch t {
	case mem.F64:
		*(*float64)(p) = x
	case mem.BF16:
		*(*uint16)(p) = half.ToBF16(half.RoundToOdd(x))
	case mem.F16:
		*(*uint16)(p) = half.ToF16(half.RoundToOdd(x))
	case mem.E4M3:
		*(*uint8)(p) = half.ToE4M3(half.RoundToOdd(x))
	case mem.E5M2:
		*(*uint8)(p) = half.ToE5M2(half.RoundToOdd(x))
	case mem.Int:
		*(*int)(p) = int(x)
	case mem.Bool:
		*(*bool)(p) = x != 0
	default:
		*(*float32)(p) = float32(x)
	}
}

func rounded(t mem.Type, x float64) float64 {
	var room uint64
	write(t, unsafe.Pointer(&room), x)
	return read(t, unsafe.Pointer(&room))
}
