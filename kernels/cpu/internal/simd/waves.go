package simd

import (
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

const waveLimit = formula.WaveLimit

// extendWaves leaves larger arguments, which are rare, to package math.
func (s *Set) extendWaves() {
	for _, fn := range []pointwise.Fn{pointwise.Sin, pointwise.Cos} {
		vector := s.Unary[fn]
		s.Unary[fn] = func(dst, x []float32) {
			if s.Largest(x[:len(dst)]) <= waveLimit {
				vector(dst, x)
				return
			}
			for i := range dst {
				if -waveLimit <= x[i] && x[i] <= waveLimit {
					vector(dst[i:i+1], x[i:])
				} else {
					dst[i] = float32(fn.Eval(float64(x[i]), 0))
				}
			}
		}
	}
}
