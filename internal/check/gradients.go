package check

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

const (
	// sketchSize keeps Euclidean distances to within a few percent.
	sketchSize = 4096
	// A gradient is judged by its own size, or by this share of the typical one if that is larger. Some are zero but
	// for their rounding errors, such as that of a bias before a batch norm.
	leastGradient = 0.1
	// A matrix of weights is judged by its own unless that is below roundingNoise, since Adam follows a small gradient too.
	roundingNoise, leastSide = 0x1p-18, 8
)

// leastSize is the size by which a smaller gradient is judged.
func leastSize(want Result, typical float64) float64 {
	shape := want.Value.Shape
	isMatrix := len(shape) > 1 && min(shape[0], mem.Count(shape[1:])) >= leastSide
	if want.Kind == Gradient && isMatrix && want.sketch.size() > roundingNoise*typical {
		return 0
	}
	return leastGradient * typical
}

// sketch stands for a gradient, so that a check need not keep two copies of all. Each element is added
// to one of the sums, with a sign that follows from its place.
type sketch struct {
	sums  []float64
	count int
}

func sketchOf(host kernel.Backend, x mem.Buffer) sketch {
	if x.Type == mem.Bytes {
		return sketch{}
	}
	s := sketch{make([]float64, min(sketchSize, x.Len)), x.Len}
	eachStretch(host, func(first int, numbers [][]float64) {
		for i, value := range numbers[0] {
			s.sums[i] += math.Float64frombits(math.Float64bits(value) ^ signFor(first+i))
		}
	}, x)
	return s
}

func signFor(place int) uint64 {
	h := uint64(place) * 0x9e3779b97f4a7c15
	return (h ^ h>>29) * 0xbf58476d1ce4e5b9 & (1 << 63)
}

func (s sketch) isFinite() bool {
	return !slices.ContainsFunc(s.sums, func(x float64) bool { return !isFinite(x) })
}

// size is the root mean square of the elements.
func (s sketch) size() float64 { return floats.Norm(s.sums, 2) / math.Sqrt(float64(max(1, s.count))) }

// errorOf returns the Euclidean distance of another gradient, as a share of the norm of s.
func (s sketch) errorOf(got sketch, least float64) float64 {
	switch {
	case !s.isFinite() || slices.Equal(s.sums, got.sums):
		return 0
	case !got.isFinite():
		return math.Inf(1)
	}
	distance := floats.Distance(s.sums, got.sums, 2) / math.Sqrt(float64(s.count))
	return lesser(distance/max(s.size(), least), largestError)
}

// typicalGradient is the median size of the parameters' gradients. It leaves out those of zero, as from a first state of zeros.
func typicalGradient(results []Result) float64 {
	var sizes []float64
	for _, r := range results {
		if r.Kind == Gradient && r.sketch.isFinite() && r.sketch.size() > 0 {
			sizes = append(sizes, r.sketch.size())
		}
	}
	if len(sizes) == 0 {
		return 0
	}
	slices.Sort(sizes)
	return sizes[len(sizes)/2]
}
