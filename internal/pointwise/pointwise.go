// Package pointwise is the table of elementwise functions: what each computes, and its slope.
package pointwise

import "math"

// Fn is an elementwise function of one or two arguments.
type Fn uint8

// The functions.
const (
	Identity Fn = iota
	Abs
	Sign
	Ceil
	Floor
	Sin
	Cos
	Exp
	Log
	Log2
	Neg
	Square
	Sqrt
	Inverse
	InverseSqrt
	Cube
	Tanh
	Sigmoid
	Log1p
	Expm1
	Softplus
	Relu

	Add
	Sub
	Mul
	Div
	Pow
	Min
	Max
	Lt
	Gt
	Le
	Ge
	Eq
	Ne
	ReluGrad // of the result's gradient and the result, as are the next two
	TanhGrad
	SigmoidGrad
	Dither // rounds to bf16 by chance, given a uniform number

	Count
)

// Trait is a property of a function that the compiler asks about.
type Trait uint8

// The traits.
const (
	// Sensitive functions stay in fp32 unless the policy says otherwise.
	Sensitive Trait = 1 << iota
	// Cheap functions may be computed again in the backward pass, to save storing their results.
	Cheap
	// Comparison functions give 0 or 1.
	Comparison
	// Internal functions are made only by the compiler, so no policy can name them.
	Internal
	// Saturating functions come so close to a limit that a rounded result no longer tells their slope.
	Saturating
	// Integer functions also take integers, exactly.
	Integer
)

type row struct {
	name string
	// c is the function as an expression of CUDA C++, in the floats x and y.
	c      string
	traits Trait
	// A function has one of these two.
	unary  func(x float64) float64
	binary func(x, y float64) float64
	// slope is nil for a function that is constant between its jumps.
	slope slope
}

var table = [Count]row{
	Identity:    {name: "cast", c: "x", traits: Internal, unary: func(x float64) float64 { return x }, slope: identitySlope},
	Abs:         {name: "abs", c: "fabsf(x)", traits: Cheap, unary: math.Abs, slope: absSlope},
	Sign:        {name: "sign", c: "x != x ? x : float(x > 0) - float(x < 0)", unary: sign},
	Ceil:        {name: "ceil", c: "ceilf(x)", unary: math.Ceil},
	Floor:       {name: "floor", c: "floorf(x)", unary: math.Floor},
	Sin:         {name: "sin", c: "sinf(x)", unary: math.Sin, slope: sinSlope},
	Cos:         {name: "cos", c: "cosf(x)", unary: math.Cos, slope: cosSlope},
	Exp:         {name: "exp", c: "expf(x)", traits: Sensitive, unary: math.Exp, slope: expSlope},
	Log:         {name: "log", c: "logf(x)", traits: Sensitive, unary: math.Log, slope: logSlope},
	Log2:        {name: "log2", c: "log2f(x)", traits: Sensitive, unary: math.Log2, slope: log2Slope},
	Neg:         {name: "neg", c: "-x", traits: Cheap, unary: func(x float64) float64 { return -x }, slope: negSlope},
	Square:      {name: "square", c: "x * x", traits: Sensitive | Cheap, unary: func(x float64) float64 { return x * x }, slope: squareSlope},
	Sqrt:        {name: "sqrt", c: "sqrtf(x)", traits: Sensitive, unary: math.Sqrt, slope: sqrtSlope},
	Inverse:     {name: "inverse", c: "1 / x", traits: Sensitive, unary: func(x float64) float64 { return 1 / x }, slope: inverseSlope},
	InverseSqrt: {name: "rsqrt", c: "1 / sqrtf(x)", traits: Sensitive, unary: func(x float64) float64 { return 1 / math.Sqrt(x) }, slope: inverseSqrtSlope},
	Cube:        {name: "cube", c: "x * x * x", traits: Sensitive, unary: func(x float64) float64 { return x * x * x }, slope: cubeSlope},
	Tanh:        {name: "tanh", c: "tanhf(x)", traits: Saturating, unary: math.Tanh, slope: tanhSlope},
	Sigmoid:     {name: "sigmoid", c: "1 / (1 + expf(-x))", traits: Saturating, unary: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, slope: sigmoidSlope},
	Log1p:       {name: "log1p", c: "log1pf(x)", traits: Sensitive, unary: math.Log1p, slope: log1pSlope},
	Expm1:       {name: "expm1", c: "expm1f(x)", traits: Sensitive, unary: math.Expm1, slope: expm1Slope},
	Softplus:    {name: "softplus", c: "fmaxf(x, 0) + log1pf(expf(-fabsf(x)))", traits: Sensitive, unary: softplus, slope: softplusSlope},
	Relu:        {name: "relu", c: "x < 0 ? -0.0f : fabsf(x)", traits: Cheap, unary: relu, slope: reluSlope},

	Add:         {name: "add", c: "x + y", traits: Cheap | Integer, binary: func(x, y float64) float64 { return x + y }, slope: addSlope},
	Sub:         {name: "sub", c: "x - y", traits: Cheap | Integer, binary: func(x, y float64) float64 { return x - y }, slope: subSlope},
	Mul:         {name: "mul", c: "x * y", traits: Cheap | Integer, binary: func(x, y float64) float64 { return x * y }, slope: mulSlope},
	Div:         {name: "div", c: "x / y", traits: Cheap | Integer, binary: func(x, y float64) float64 { return x / y }, slope: divSlope},
	Pow:         {name: "pow", c: "powf(x, y)", traits: Sensitive, binary: math.Pow, slope: powSlope},
	Min:         {name: "min", c: "x != x || x < y ? x : y", binary: func(x, y float64) float64 { return min(x, y) }, slope: choice(Le, Gt)},
	Max:         {name: "max", c: "x != x || x > y ? x : y", binary: func(x, y float64) float64 { return max(x, y) }, slope: choice(Ge, Lt)},
	Lt:          {name: "lt", c: "x < y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x < y) }},
	Gt:          {name: "gt", c: "x > y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x > y) }},
	Le:          {name: "le", c: "x <= y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x <= y) }},
	Ge:          {name: "ge", c: "x >= y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x >= y) }},
	Eq:          {name: "eq", c: "x == y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x == y) }},
	Ne:          {name: "ne", c: "x != y", traits: Comparison | Cheap | Integer, binary: func(x, y float64) float64 { return truth(x != y) }},
	ReluGrad:    {name: "relu'", c: "__float_as_uint(y) >> 31 ? 0 : x", traits: Internal, binary: reluGrad, slope: reluGradSlope},
	TanhGrad:    {name: "tanh'", c: "x * (1 - y * y)", traits: Internal, binary: func(dy, y float64) float64 { return dy * (1 - y*y) }, slope: tanhGradSlope},
	SigmoidGrad: {name: "sigmoid'", c: "x * y * (1 - y)", traits: Internal, binary: func(dy, y float64) float64 { return dy * y * (1 - y) }, slope: sigmoidGradSlope},
	Dither:      {name: "dither", c: ditherInC, traits: Internal, binary: dither},
}

func (f Fn) String() string { return table[f].name }

// C returns f as an expression of CUDA C++, in the floats x and y.
func (f Fn) C() string { return table[f].c }

// Is reports whether f has a trait.
func (f Fn) Is(trait Trait) bool { return table[f].traits&trait != 0 }

// Arity is the number of arguments.
func (f Fn) Arity() int {
	if table[f].binary != nil {
		return 2
	}
	return 1
}

// Eval computes f. A function of one argument ignores y.
func (f Fn) Eval(x, y float64) float64 {
	if table[f].binary != nil {
		return table[f].binary(x, y)
	}
	return table[f].unary(x)
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func sign(x float64) float64 {
	if x != x {
		return x
	}
	return truth(x > 0) - truth(x < 0)
}

// relu gives -0 below zero and +0 at zero. The sign bit of the result is then the mask that the
// gradient needs, which is 1 at zero, and neither the argument nor a mask has to be stored.
func relu(x float64) float64 {
	if x < 0 {
		return math.Copysign(0, -1)
	}
	return math.Abs(x)
}

func reluGrad(dy, y float64) float64 {
	if math.Signbit(y) {
		return 0
	}
	return dy
}

// dither adds 16 random bits to those that bf16 lacks, and cuts them off. The chance of a carry is
// the share of the way that x has come to the next bf16 number, so the mean of the result is x.
func dither(x, uniform float64) float64 {
	if x != x {
		return x
	}
	noise := math.Float32bits(1+float32(uniform)) >> 7 & 0xffff
	return float64(math.Float32frombits((math.Float32bits(float32(x)) + noise) &^ 0xffff))
}

const ditherInC = "x != x ? x : __uint_as_float((__float_as_uint(x) + (__float_as_uint(1 + y) >> 7 & 0xffff)) & 0xffff0000u)"
