package differential

import (
	"math"
	"math/rand/v2"
	"slices"
)

// array is a dense float64 tensor.
type array struct {
	shape []int
	data  []float64
}

func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// each calls f with every index in turn. f must neither change nor keep it.
func each(shape []int, f func(index []int)) {
	index := make([]int, len(shape))
	for range count(shape) {
		f(index)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			if index[axis]++; index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
}

func generate(shape []int, f func(index []int) float64) array {
	a := array{shape, make([]float64, 0, count(shape))}
	each(shape, func(index []int) { a.data = append(a.data, f(index)) })
	return a
}

// at reads an element. An axis of size 1 takes any index.
func (a array) at(index ...int) float64 {
	flat := 0
	for axis, size := range a.shape {
		i := index[axis]
		if i >= size { // which is rare, and dividing is slow
			i %= size
		}
		flat = flat*size + i
	}
	return a.data[flat]
}

func (a array) apply(f func(float64) float64) array {
	out := array{a.shape, make([]float64, len(a.data))}
	for i, x := range a.data {
		out.data[i] = f(x)
	}
	return out
}

func combine(a, b array, f func(x, y float64) float64) array {
	if len(a.data) == 1 && len(b.data) > 1 {
		a = generate(b.shape, func([]int) float64 { return a.data[0] })
	}
	out := array{a.shape, make([]float64, len(a.data))}
	for i, x := range a.data {
		out.data[i] = f(x, b.data[i%len(b.data)])
	}
	return out
}

func with(values []int, i, value int) []int {
	values = slices.Clone(values)
	values[i] = value
	return values
}

// fold applies f to the elements along the axes, and leaves those with size 1.
func (a array) fold(axes []int, f func([]float64) float64) array {
	kept, folded := slices.Clone(a.shape), slices.Repeat([]int{1}, len(a.shape))
	for _, axis := range axes {
		kept[axis], folded[axis] = 1, a.shape[axis]
	}
	index := make([]int, len(a.shape))
	return generate(kept, func(outer []int) float64 {
		return f(generate(folded, func(inner []int) float64 {
			for axis := range index {
				index[axis] = outer[axis] + inner[axis]
			}
			return a.at(index...)
		}).data)
	})
}

func sum(values []float64) (total float64) {
	for _, x := range values {
		total += x
	}
	return total
}

func mean(values []float64) float64 { return sum(values) / float64(len(values)) }

func (a array) standardise(e *evaluation, axes []int, epsilon float64) array {
	means := e.blur(a.fold(axes, mean))
	centred := generate(a.shape, func(i []int) float64 { return a.at(i...) - means.at(i...) })
	variances := e.blur(centred.apply(func(x float64) float64 { return x * x }).fold(axes, mean))
	return generate(a.shape, func(i []int) float64 { return centred.at(i...) / math.Sqrt(variances.at(i...)+epsilon) })
}

func (a array) largest() (most float64) {
	for _, x := range a.data {
		most = max(most, math.Abs(x))
	}
	return most
}

// evaluation is one run of the reference.
type evaluation struct {
	// noise is the relative size of the errors that rng adds to each argument and result.
	noise float64
	rng   *rand.Rand
	// rest is where the first argument of the current op lies with no noise and no nudge.
	rest array
	// margins is the distances from the jumps and kinks that the run came past.
	margins []float64
}

// factor is 1, with a random error.
func (e *evaluation) factor() float64 { return 1 + e.noise*(2*e.rng.Float64()-1) }

func (e *evaluation) blur(a array) array {
	if e.noise == 0 {
		return a
	}
	return a.apply(func(x float64) float64 { return x * e.factor() })
}

// blurBothWays also gives the gradient that passes through a an error of its own, by stretching
// a's distance from where it rests.
func (e *evaluation) blurBothWays(a, rest array) array {
	if e.noise == 0 {
		return a
	}
	out := array{rest.shape, make([]float64, len(a.data))}
	for i, x := range a.data {
		out.data[i] = rest.data[i] + (x-rest.data[i])*e.factor()
	}
	for i := range out.data {
		out.data[i] *= e.factor()
	}
	return out
}

// blurSlope applies a function whose slope is computed from its result, such as 1-y² for tanh. That
// slope is off by a rounding of 1, however small it is.
func (e *evaluation) blurSlope(a array, f func(float64) float64) array {
	if e.noise == 0 {
		return a.apply(f)
	}
	moved := combine(a, e.rest, difference)
	return combine(a.apply(f), combine(e.blur(moved), moved, difference), func(y, slip float64) float64 { return y + slip })
}

func (e *evaluation) near(margin float64) { e.margins = append(e.margins, margin) }

func (e *evaluation) max(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	if n := len(sorted); n > 1 {
		e.near(sorted[n-1] - sorted[n-2])
	}
	return sorted[len(sorted)-1]
}
