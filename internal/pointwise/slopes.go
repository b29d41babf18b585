package pointwise

import "math"

// Term is a value of an Algebra.
type Term any

// Algebra is what slopes are written in. The compiler's builds values, and a test's computes numbers.
type Algebra interface {
	Apply(f Fn, args ...Term) Term
	Number(x float64) Term
}

// HasSlope is false for a function that is constant between its jumps.
func (f Fn) HasSlope() bool { return table[f].slope != nil }

// Gradients returns the gradients of x and y, given the gradient g of z = f(x, y). A nil one is zero.
func (f Fn) Gradients(a Algebra, g, z, x, y Term) (ofX, ofY Term) {
	return table[f].slope(algebra{a}, g, z, x, y)
}

type slope func(a algebra, g, z, x, y Term) (ofX, ofY Term)

// algebra shortens the slopes below.
type algebra struct{ Algebra }

func (a algebra) mul(x, y Term) Term                { return a.Apply(Mul, x, y) }
func (a algebra) div(x, y Term) Term                { return a.Apply(Div, x, y) }
func (a algebra) neg(x Term) Term                   { return a.Apply(Neg, x) }
func (a algebra) times(x Term, number float64) Term { return a.mul(x, a.Number(number)) }

func unary(ofX func(a algebra, g, z, x Term) Term) slope {
	return func(a algebra, g, z, x, _ Term) (Term, Term) { return ofX(a, g, z, x), nil }
}

var (
	identitySlope    = unary(func(_ algebra, g, _, _ Term) Term { return g })
	absSlope         = unary(func(a algebra, g, _, x Term) Term { return a.mul(g, a.Apply(Sign, x)) })
	sinSlope         = unary(func(a algebra, g, _, x Term) Term { return a.mul(g, a.Apply(Cos, x)) })
	cosSlope         = unary(func(a algebra, g, _, x Term) Term { return a.neg(a.mul(g, a.Apply(Sin, x))) })
	expSlope         = unary(func(a algebra, g, z, _ Term) Term { return a.mul(g, z) })
	logSlope         = unary(func(a algebra, g, _, x Term) Term { return a.div(g, x) })
	log2Slope        = unary(func(a algebra, g, _, x Term) Term { return a.times(a.div(g, x), math.Log2E) })
	negSlope         = unary(func(a algebra, g, _, _ Term) Term { return a.neg(g) })
	squareSlope      = unary(func(a algebra, g, _, x Term) Term { return a.times(a.mul(g, x), 2) })
	sqrtSlope        = unary(func(a algebra, g, z, _ Term) Term { return a.times(a.div(g, z), 0.5) })
	inverseSlope     = unary(func(a algebra, g, z, _ Term) Term { return a.neg(a.mul(a.mul(g, z), z)) })
	inverseSqrtSlope = unary(func(a algebra, g, z, _ Term) Term { return a.times(a.mul(g, a.Apply(Cube, z)), -0.5) })
	cubeSlope        = unary(func(a algebra, g, _, x Term) Term { return a.times(a.mul(a.mul(g, x), x), 3) })
	tanhSlope        = unary(func(a algebra, g, z, _ Term) Term { return a.Apply(TanhGrad, g, z) })
	sigmoidSlope     = unary(func(a algebra, g, z, _ Term) Term { return a.Apply(SigmoidGrad, g, z) })
	log1pSlope       = unary(func(a algebra, g, _, x Term) Term { return a.div(g, a.Apply(Add, x, a.Number(1))) })
	expm1Slope       = unary(func(a algebra, g, _, x Term) Term { return a.mul(g, a.Apply(Exp, x)) })
	softplusSlope    = unary(func(a algebra, g, _, x Term) Term { return a.mul(g, a.Apply(Sigmoid, x)) })
	reluSlope        = unary(func(a algebra, g, z, _ Term) Term { return a.Apply(ReluGrad, g, z) })
)

func addSlope(_ algebra, g, _, _, _ Term) (Term, Term) { return g, g }
func subSlope(a algebra, g, _, _, _ Term) (Term, Term) { return g, a.neg(g) }
func mulSlope(a algebra, g, _, x, y Term) (Term, Term) { return a.mul(g, y), a.mul(g, x) }

func divSlope(a algebra, g, z, _, y Term) (Term, Term) {
	return a.div(g, y), a.neg(a.mul(a.div(g, y), z))
}

func powSlope(a algebra, g, z, x, y Term) (Term, Term) {
	// The comparisons give x^0 and 0^y their slopes of 0, where the formulas would give NaN.
	lower := a.Apply(Sub, y, a.Apply(Ne, y, a.Number(0)))
	base := a.Apply(Add, x, a.Apply(Eq, x, a.Number(0)))
	return a.mul(a.mul(g, y), a.Apply(Pow, x, lower)), a.mul(a.mul(g, z), a.Apply(Log, base))
}

// choice sends the gradient to x where the comparison holds, and to y elsewhere.
func choice(holds, fails Fn) slope {
	return func(a algebra, g, _, x, y Term) (Term, Term) {
		return a.mul(g, a.Apply(holds, x, y)), a.mul(g, a.Apply(fails, x, y))
	}
}

// The next three serve a cost that holds a gradient itself.

func reluGradSlope(a algebra, g, _, _, y Term) (Term, Term) { return a.Apply(ReluGrad, g, y), nil }

func tanhGradSlope(a algebra, g, _, x, y Term) (Term, Term) {
	return a.Apply(TanhGrad, g, y), a.mul(a.mul(g, x), a.times(y, -2))
}

func sigmoidGradSlope(a algebra, g, _, x, y Term) (Term, Term) {
	return a.Apply(SigmoidGrad, g, y), a.mul(a.mul(g, x), a.Apply(Sub, a.Number(1), a.times(y, 2)))
}
