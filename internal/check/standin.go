package check

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// CarryOver stands in for an op that cannot be called again. It changes the op's result by the share by which an
// argument has changed, so that the later nodes show what they make of such an error. Zeros and signs stay.
func CarryOver(host kernel.Backend, result, was, is mem.Buffer) {
	if !result.Type.IsFloat() || !was.Type.IsFloat() {
		return
	}
	numbers, before, after := inFloat64(host, result), inFloat64(host, was), inFloat64(host, is)
	size, mean := floats.Norm(before, 2)/math.Sqrt(float64(len(before))), stat.Mean(numbers, nil)
	for i, x := range numbers {
		at := i % len(before)
		// An offset that the op has added takes no error.
		change := (after[at] - before[at]) / size * min(math.Abs(x), math.Abs(x-mean))
		if math.Abs(change) < math.Abs(x) {
			numbers[i] += change
		}
	}
	host.Copy(result.Whole(), mem.Of(mem.F64, numbers).Whole())
}

func inFloat64(host kernel.Backend, x mem.Buffer) []float64 {
	numbers := make([]float64, x.Len)
	widen(host, numbers, x)
	return numbers
}
