package simd

import (
	"math"

	"github.com/ampgorgonia/amp/internal/pointwise"
)

func portable() *Set {
	s := &Set{
		Name: "portable", RowSum: rowSum, RowMax: rowMax, Spread: spread, Finite: finite, Largest: largest,
		Uniform: uniform, Transpose: transposer(portableLanes), Double: portableDouble(),
	}
	for f := range pointwise.Count {
		if f.Arity() == 1 {
			s.Unary[f] = func(dst, x []float32) {
				for i := range dst {
					dst[i] = float32(f.Eval(float64(x[i]), 0))
				}
			}
			continue
		}
		s.Binary[f] = func(dst, x, y []float32) {
			for i := range dst {
				dst[i] = float32(f.Eval(float64(x[i]), float64(y[i])))
			}
		}
	}
	s.Unary[pointwise.Identity] = func(dst, x []float32) { copy(dst, x) }
	s.Binary[pointwise.Add], s.Binary[pointwise.Mul] = add, mul
	portableConversions(s)
	portableGemm(s)
	return s
}

func add(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] + y[i]
	}
}

func mul(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] * y[i]
	}
}

func rowSum(dst, x []float32, width int) {
	for r := range dst {
		var sum float64
		for _, v := range x[r*width:][:width] {
			sum += float64(v)
		}
		dst[r] = float32(sum)
	}
}

func rowMax(dst, x []float32, width int) {
	for r := range dst {
		most := x[r*width]
		for _, v := range x[r*width:][:width] {
			most = max(most, v)
		}
		dst[r] = most
	}
}

func spread(dst, x []float32, width int) {
	for r, v := range x {
		row := dst[r*width:][:width]
		for i := range row {
			row[i] = v
		}
	}
}

func finite(x []float32) bool {
	const exponent = 0x7f800000
	for _, v := range x {
		if math.Float32bits(v)&exponent == exponent {
			return false
		}
	}
	return true
}

func largest(x []float32) (most float32) {
	for _, v := range x {
		most = max(most, v, -v)
	}
	return most
}

// uniform hashes the index with two multiply and xor-shift rounds, each keyed.
func uniform(dst []float32, first, key0, key1 uint32) {
	for i := range dst {
		h := (first + uint32(i)) ^ key0
		h = (h ^ h>>16) * 0x85ebca6b
		h = (h ^ h>>13 ^ key1) * 0xc2b2ae35
		h = (h ^ h>>16) * 0x9e3779b1
		dst[i] = float32(h>>8) / (1 << 24)
	}
}
