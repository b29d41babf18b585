package wide

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// memory reads and writes operands of any type as float64.
type memory struct{ kernel.Slots }

func (m memory) element(o kernel.Operand, i int) unsafe.Pointer {
	return unsafe.Add(m.Slots[o.Slot], o.Layout.At(i)*o.Type.Size())
}

func (m memory) load(o kernel.Operand) []float64 {
	o.Layout = o.Layout.Simplify()
	return each(o.Layout.Count(), func(i int) float64 { return read(o.Type, m.element(o, i)) })
}

func (m memory) store(o kernel.Operand, numbers []float64) {
	o.Layout = o.Layout.Simplify()
	for i, x := range numbers {
		write(o.Type, m.element(o, i), x)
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
