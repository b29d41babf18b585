package cpu

import (
	"math"

	"github.com/ampgorgonia/amp/internal/half"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// interval bounds some numbers. With a NaN at either end it says nothing, and they may be NaN too.
type interval struct{ low, high float32 }

var (
	infinity = float32(math.Inf(1))
	// empty holds no number, and unknown any.
	empty   = interval{infinity, -infinity}
	unknown = interval{float32(math.NaN()), float32(math.NaN())}
)

func (x interval) with(y interval) interval { return interval{min(x.low, y.low), max(x.high, y.high)} }

func (x interval) isKnown() bool { return x.low <= x.high }

func (x interval) isZero() bool { return x.low == 0 && x.high == 0 }

func (x interval) holdsZero() bool { return x.low <= 0 && 0 <= x.high }

func (x interval) isFinite() bool { return -infinity < x.low && x.high < infinity }

func (x interval) largest() float32 { return max(-x.low, x.high) }

func (x interval) rounded(t mem.Type) interval {
	if t == mem.BF16 {
		return interval{half.FromBF16(half.ToBF16(x.low)), half.FromBF16(half.ToBF16(x.high))}
	}
	return interval{half.FromF16(half.ToF16(x.low)), half.FromF16(half.ToF16(x.high))}
}

// apply bounds what the kernels give for fn. It knows the functions that attention is written with.
func apply(fn pointwise.Fn, x, y interval) interval {
	switch {
	case !x.isKnown() || !y.isKnown():
		return unknown
	case fn.Is(pointwise.Comparison) && (x.low != x.high || y.low != y.high):
		return interval{0, 1}
	case fn == pointwise.Mul && (x.holdsZero() && !y.isFinite() || y.holdsZero() && !x.isFinite()), fn == pointwise.Div && y.holdsZero():
		return unknown
	}
	switch fn {
	case pointwise.Add, pointwise.Sub, pointwise.Mul, pointwise.Div, pointwise.Neg, pointwise.Min, pointwise.Max:
		return corners(fn, x, y)
	case pointwise.Exp:
		const underflows = -110
		if x.high < underflows {
			return interval{}
		}
		return interval{0, 2*corners(fn, x, y).high + 1}
	case pointwise.Tanh:
		return interval{-1, 1}
	case pointwise.TanhGrad:
		return apply(pointwise.Mul, x, apply(pointwise.Sub, interval{1, 1}, apply(pointwise.Mul, y, y)))
	}
	if fn.Is(pointwise.Comparison) {
		return corners(fn, x, y)
	}
	return unknown
}

// corners serves a function that is monotonic in each argument.
func corners(fn pointwise.Fn, x, y interval) interval {
	bounds := empty
	for _, p := range [...]float32{x.low, x.high} {
		for _, q := range [...]float32{y.low, y.high} {
			z := float32(fn.Eval(float64(p), float64(q)))
			bounds = bounds.with(interval{z, z})
		}
	}
	return bounds
}
