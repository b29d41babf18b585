package state

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Statistics is a mean and a variance for each channel of a batch norm, in fp32 or fp64.
type Statistics [2]mem.Buffer

// The parts of Statistics.
const (
	Mean = iota
	Variance
)

func at(b mem.Buffer, i int) float64 {
	if b.Type == mem.F64 {
		return mem.As[float64](b)[i]
	}
	return float64(mem.As[float32](b)[i])
}

func set(b mem.Buffer, i int, x float64) {
	if b.Type == mem.F64 {
		mem.As[float64](b)[i] = x
	} else {
		mem.As[float32](b)[i] = float32(x)
	}
}

func every(b mem.Buffer, holds func(x float64) bool) bool {
	for i := range b.Len {
		if !holds(at(b, i)) {
			return false
		}
	}
	return true
}

func (s Statistics) allAre(mean, variance float64) bool {
	return every(s[Mean], func(x float64) bool { return x == mean }) && every(s[Variance], func(x float64) bool { return x == variance })
}

// Equal reports whether two norms have the same bytes.
func (s Statistics) Equal(other Statistics) bool {
	return slices.EqualFunc(s[:], other[:], func(a, b mem.Buffer) bool { return slices.Equal(mem.As[byte](a), mem.As[byte](b)) })
}

// Blank reports whether s is as gorgonia makes it: all zero. That stands for a variance of 1.
func (s Statistics) Blank() bool { return s.allAre(0, 0) }

// Untrained reports whether s is blank, or as a stock machine resets it.
func (s Statistics) Untrained() bool { return s.Blank() || s.allAre(0, 1) }

// ForEvaluation returns s, with a variance of 1 if it is blank.
func (s Statistics) ForEvaluation() Statistics {
	if s.Blank() {
		s[Variance] = mem.Of(mem.F32, slices.Repeat([]float32{1}, s[Variance].Len))
	}
	return s
}

// MarkMissing says that the norm has trained weights, but not their statistics. The mark is a mean of -0, so
// that it goes wherever the statistics do, and ends when training or a load sets them.
func (s Statistics) MarkMissing() {
	for i := range s[Mean].Len {
		set(s[Mean], i, math.Copysign(0, -1))
		set(s[Variance], i, 1)
	}
}

// AreMissing reports whether s has that mark.
func (s Statistics) AreMissing() bool { return every(s[Mean], math.Signbit) && s.allAre(0, 1) }

// Finite reports whether s holds neither Inf nor NaN.
func (s Statistics) Finite() bool {
	finite := func(x float64) bool { return x-x == 0 }
	return every(s[Mean], finite) && every(s[Variance], finite)
}

// Blend moves s toward the statistics of a batch, which get the given weight.
func (s Statistics) Blend(batch Statistics, momentum float64) {
	if s.Blank() {
		for i := range s[Variance].Len {
			set(s[Variance], i, 1)
		}
	}
	for part, running := range s {
		for i := range running.Len {
			set(running, i, momentum*at(batch[part], i)+(1-momentum)*at(running, i))
		}
	}
}
