package autodiff

import (
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

type value = *ir.Value

// algebra shortens the rules below.
type algebra struct {
	*ir.Builder
	shape []int
}

func (a algebra) number(x float64) value { return a.Constant(x, a.shape...) }
func (a algebra) mul(x, y value) value   { return a.Map(pw.Mul, x, y) }
func (a algebra) div(x, y value) value   { return a.Map(pw.Div, x, y) }
func (a algebra) neg(x value) value      { return a.Map(pw.Neg, x) }

// mapRule returns the gradients of x and y, given the gradient g of z = f(x, y).
type mapRule func(a algebra, g, z, x, y value) (ofX, ofY value)

func unary(rule func(a algebra, g, z, x value) value) mapRule {
	return func(a algebra, g, z, x, _ value) (value, value) { return rule(a, g, z, x), nil }
}

// choice sends the gradient to x where the comparison holds, and to y elsewhere.
func choice(holds, fails pw.Fn) mapRule {
	return func(a algebra, g, _, x, y value) (value, value) {
		return a.mul(g, a.Map(holds, x, y)), a.mul(g, a.Map(fails, x, y))
	}
}

// mapRules has no entry for the functions that are constant between their jumps.
var mapRules = [pw.Count]mapRule{
	pw.Identity:    unary(func(_ algebra, g, _, _ value) value { return g }),
	pw.Abs:         unary(func(a algebra, g, _, x value) value { return a.mul(g, a.Map(pw.Sign, x)) }),
	pw.Sin:         unary(func(a algebra, g, _, x value) value { return a.mul(g, a.Map(pw.Cos, x)) }),
	pw.Cos:         unary(func(a algebra, g, _, x value) value { return a.neg(a.mul(g, a.Map(pw.Sin, x))) }),
	pw.Exp:         unary(func(a algebra, g, z, _ value) value { return a.mul(g, z) }),
	pw.Log:         unary(func(a algebra, g, _, x value) value { return a.div(g, x) }),
	pw.Log2:        unary(func(a algebra, g, _, x value) value { return a.With(pw.Mul, a.div(g, x), math.Log2E) }),
	pw.Neg:         unary(func(a algebra, g, _, _ value) value { return a.neg(g) }),
	pw.Square:      unary(func(a algebra, g, _, x value) value { return a.With(pw.Mul, a.mul(g, x), 2) }),
	pw.Sqrt:        unary(func(a algebra, g, z, _ value) value { return a.With(pw.Mul, a.div(g, z), 0.5) }),
	pw.Inverse:     unary(func(a algebra, g, z, _ value) value { return a.neg(a.mul(a.mul(g, z), z)) }),
	pw.InverseSqrt: unary(func(a algebra, g, z, _ value) value { return a.With(pw.Mul, a.mul(g, a.Map(pw.Cube, z)), -0.5) }),
	pw.Cube:        unary(func(a algebra, g, _, x value) value { return a.With(pw.Mul, a.mul(a.mul(g, x), x), 3) }),
	pw.Tanh:        unary(func(a algebra, g, z, _ value) value { return a.Map(pw.TanhGrad, g, z) }),
	pw.Sigmoid:     unary(func(a algebra, g, z, _ value) value { return a.Map(pw.SigmoidGrad, g, z) }),
	pw.Log1p:       unary(func(a algebra, g, _, x value) value { return a.div(g, a.With(pw.Add, x, 1)) }),
	pw.Expm1:       unary(func(a algebra, g, _, x value) value { return a.mul(g, a.Map(pw.Exp, x)) }),
	pw.Softplus:    unary(func(a algebra, g, _, x value) value { return a.mul(g, a.Map(pw.Sigmoid, x)) }),
	pw.Relu:        unary(func(a algebra, g, z, _ value) value { return a.Map(pw.ReluGrad, g, z) }),

	pw.Add: func(_ algebra, g, _, _, _ value) (value, value) { return g, g },
	pw.Sub: func(a algebra, g, _, _, _ value) (value, value) { return g, a.neg(g) },
	pw.Mul: func(a algebra, g, _, x, y value) (value, value) { return a.mul(g, y), a.mul(g, x) },
	pw.Div: func(a algebra, g, z, _, y value) (value, value) { return a.div(g, y), a.neg(a.mul(a.div(g, y), z)) },
	pw.Pow: func(a algebra, g, z, x, y value) (value, value) {
		// The comparisons give x^0 and 0^y their slopes of 0, where the formulas would give NaN.
		lower := a.Map(pw.Sub, y, a.With(pw.Ne, y, 0))
		base := a.Map(pw.Add, x, a.With(pw.Eq, x, 0))
		return a.mul(a.mul(g, y), a.Map(pw.Pow, x, lower)), a.mul(a.mul(g, z), a.Map(pw.Log, base))
	},
	pw.Min: choice(pw.Le, pw.Gt),
	pw.Max: choice(pw.Ge, pw.Lt),

	// These serve a cost that holds a gradient itself.
	pw.ReluGrad: func(a algebra, g, _, _, y value) (value, value) { return a.Map(pw.ReluGrad, g, y), nil },
	pw.TanhGrad: func(a algebra, g, _, x, y value) (value, value) {
		return a.Map(pw.TanhGrad, g, y), a.mul(a.mul(g, x), a.With(pw.Mul, y, -2))
	},
	pw.SigmoidGrad: func(a algebra, g, _, x, y value) (value, value) {
		return a.Map(pw.SigmoidGrad, g, y), a.mul(a.mul(g, x), a.Map(pw.Sub, a.number(1), a.With(pw.Mul, y, 2)))
	},
}
