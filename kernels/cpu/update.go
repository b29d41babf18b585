package cpu

import (
	"math"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// chunkSize is the number of elements in one task of a pass over a whole buffer.
const chunkSize = 16 * tileSize

func (b *backend) eachChunk(count int, f func(s *scratch, first, n int)) {
	if count > 0 {
		b.parallel(taskFunc(func(s *scratch, index int) {
			f(s, index*chunkSize, min(chunkSize, count-index*chunkSize))
		}), ceilDiv(count, chunkSize))
	}
}

func (b *backend) Finite(x mem.Buffer) bool {
	var faulty atomic.Bool
	b.eachChunk(x.Len, func(s *scratch, first, n int) {
		if !b.set.Finite(widen(b.set, s.registers.floats(n), x.Slice(first, n))) {
			faulty.Store(true)
		}
	})
	return !faulty.Load()
}

func (b *backend) SumSquares(x mem.Buffer) float64 {
	sums := make([]float64, ceilDiv(x.Len, chunkSize))
	b.eachChunk(x.Len, func(s *scratch, first, n int) {
		values := widen(b.set, s.registers.floats(n), x.Slice(first, n))
		dot := s.sums.floats(1)
		dot[0] = 0
		b.set.Streams[mem.F32][mem.F32].Dot(dot, values, start(values), 0)
		sum := float64(dot[0])
		if sum < 0x1p-80 || sum > math.MaxFloat32 { // the squares left the range of fp32
			sum = 0
			for _, v := range values {
				sum += float64(v) * float64(v)
			}
		}
		sums[first/chunkSize] = sum
	})
	total := 0.0
	for _, sum := range sums {
		total += sum
	}
	return total
}

func (b *backend) Adam(weights, grads mem.Buffer, mean, square []float32, step kernel.AdamStep) {
	c := step.Coefficients()
	b.eachChunk(weights.Len, func(s *scratch, first, n int) {
		w, g := weights.Slice(first, n), grads.Slice(first, n)
		w32 := widen(b.set, s.registers.floats(n), w)
		b.set.Adam(w32, widen(b.set, s.sums.floats(n), g), mean[first:], square[first:], &c)
		if g.Type != mem.F32 {
			g.Clear()
		}
		if w.Type == mem.F64 {
			// Adding the change keeps the digits that fp32 cannot hold.
			wide := mem.As[float64](w)
			for i, x := range wide {
				wide[i] = x + (float64(w32[i]) - float64(float32(x)))
			}
		}
	})
}
