package quantise

import (
	"fmt"
	"math"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Round returns the bytes and the scale that stand for the elements of a weight of the given shape.
// The largest magnitude of each channel becomes the largest number of the format.
func (w Weight) Round(host kernel.Backend, src mem.View, shape []int) (elements, scale mem.Buffer, err error) {
	wide, err := store.Converted(host, src, mem.F32)
	if err != nil {
		return elements, scale, err
	} else if !host.Finite(wide) {
		return elements, scale, fmt.Errorf("it holds Inf or NaN, so no scale fits it: %w", store.ErrOverflow)
	}
	elements, scale = mem.Alloc(w.Type, wide.Len), mem.Alloc(mem.F32, mem.Count(w.ScaleShape))
	values, factors := mem.As[float32](wide), mem.As[float32](scale)
	where := mem.Dense(w.ScaleShape...).Broadcast(shape).Simplify()
	run, step := where.Shape[len(where.Shape)-1], where.Strides[len(where.Shape)-1]
	for first := 0; first < len(values); first += run {
		largest := factors[where.At(first):]
		for i, x := range values[first:][:run] {
			if magnitude := float32(math.Abs(float64(x))); magnitude > largest[i*step] {
				largest[i*step] = magnitude
			}
		}
	}
	limits, _ := dtypes.LimitsOf(tensors.DtypeOf(w.Type))
	for i := range factors {
		const smallestNormal = 0x1p-126 // the kernels read less as 0
		factors[i] = max(factors[i]/float32(limits.Max), smallestNormal)
	}
	scaled := make([]float32, run)
	for first := 0; first < len(values); first += run {
		divisors := factors[where.At(first):]
		for i, x := range values[first:][:run] {
			scaled[i] = x / divisors[i*step]
		}
		host.Copy(elements.Slice(first, run).Whole(), mem.Of(mem.F32, scaled).Whole())
	}
	return elements, scale, nil
}
