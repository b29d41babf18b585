package check

import (
	"maps"
	"math"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Sizes holds, by port, the binary exponent of the largest element in a sample of an input. It leaves out the
// usual ones, so that weights which grow from zero bring no checks.
type Sizes map[int]int

const (
	// blank is the size of a matrix of zeros, which shows no error whatever it is multiplied with.
	blank = -1
	// Numbers with an exponent below tiny are near the end of fp32's range, and count like large ones.
	tiny = -60
)

// Measure adds an input to s. Of data it reads the first row, which has every feature, and a few elements throughout.
func (s *Sizes) Measure(port int, x mem.Buffer, shape []int, isWeight bool) {
	const few, longestRow = 32, 1024
	cols := x.Len
	if len(shape) > 0 {
		cols = shape[len(shape)-1]
	}
	largest := largestOf(x, min(few, x.Len), 1)
	if !isWeight {
		largest = max(largest, largestOf(x, min(cols, longestRow), 1), largestOf(x, min(few, x.Len), (x.Len-1)/few|1))
	}
	size := 0
	switch exponent := math.Ilogb(largest); {
	case largest == 0 && cols > 1 && cols < x.Len:
		size = blank
	case largest != 0 && exponent < tiny:
		size = -exponent
	case largest >= 2:
		size = exponent
	}
	if size == 0 {
		return
	}
	if *s == nil {
		*s = Sizes{}
	}
	(*s)[port] = size
}

func largestOf(x mem.Buffer, count, stride int) float64 {
	switch x.Type {
	case mem.F32:
		return largest(mem.As[float32](x), count, stride)
	case mem.F64:
		return largest(mem.As[float64](x), count, stride)
	}
	return 1 // half tensors have been rounded by the user
}

func largest[T float32 | float64](x []T, count, stride int) (found float64) {
	for i := 0; i < len(x) && count > 0; i, count = i+stride, count-1 {
		if size := math.Abs(float64(x[i])); size > found && isFinite(size) {
			found = size
		}
	}
	return found
}

// outgrow reports whether an input is much larger than it has been in any check, or is blank no more.
func (s Sizes) outgrow(checked Sizes) bool {
	for port, size := range s {
		if size >= max(0, checked[port])+sizeStep {
			return true
		}
	}
	for port, size := range checked {
		if size == blank && s[port] != blank {
			return true
		}
	}
	return false
}

// with returns the larger of both. Only the first check keeps blanks, or sparse inputs would each bring one.
func (s Sizes) with(more Sizes, keepsBlanks bool) Sizes {
	all := Sizes{}
	maps.Copy(all, s)
	for port, size := range more {
		if old, known := all[port]; !known || size > old {
			all[port] = size
		}
	}
	maps.DeleteFunc(all, func(_, size int) bool { return size == blank && !keepsBlanks })
	return all
}
