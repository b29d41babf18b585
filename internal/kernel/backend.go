package kernel

import (
	"math"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Backend is the host's device, which also works on memory outside any program. Any number of
// goroutines may use it at once.
type Backend interface {
	Device
	// WithThreads returns the same device, limited to n threads. 0 is no limit.
	WithThreads(n int) Backend

	// Copy converts the elements of src to those of dst, rounding once.
	Copy(dst, src mem.View)
	// Finite reports whether x holds neither Inf nor NaN.
	Finite(x mem.Buffer) bool
	// SumSquares is the square of the Euclidean norm of x.
	SumSquares(x mem.Buffer) float64
	// Adam updates weights and moments, and clears the gradients.
	Adam(weights, grads mem.Buffer, mean, square []float32, step AdamStep)
}

// FewRows is the most rows that a product may have to read B in place, with no packing.
const FewRows = 4

// AdamStep is the numbers of one update:
//
//	g = clamp((grad*GradScale + L1*sign(w) + L2*w) / Batch, ±Clip)
//	mean = Beta1*mean + (1-Beta1)*g;  square = Beta2*square + (1-Beta2)*g²
//	w -= LearnRate * (WeightDecay*w + mean' / (√square' + Epsilon))
//
// where ' corrects the bias left after Count updates, this one included.
type AdamStep struct {
	GradScale, L1, L2, Batch, Clip                float64
	LearnRate, Beta1, Beta2, Epsilon, WeightDecay float64
	Count                                         int
}

// Coefficients returns the step as the kernels take it, in the order in which they apply it.
func (s AdamStep) Coefficients() (c [13]float32) {
	count := float64(s.Count)
	for i, x := range [len(c)]float64{
		s.GradScale, s.L1, s.L2, 1 / s.Batch, s.Clip, s.Beta1, 1 - s.Beta1, s.Beta2, 1 - s.Beta2,
		1 / math.Sqrt(1-math.Pow(s.Beta2, count)),
		max(s.Epsilon, 0x1p-126), // 0/0 must not reach a weight
		1 - s.LearnRate*s.WeightDecay, s.LearnRate / (1 - math.Pow(s.Beta1, count)),
	} {
		c[i] = float32(x)
	}
	return c
}
