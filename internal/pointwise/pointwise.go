// Package pointwise names the elementwise functions and defines what each computes.
package pointwise

import "math"

// Fn is an elementwise function of one or two arguments.
type Fn uint8

// The functions. Those from Add on take two arguments.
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

	Count
)

var definitions = [Count]struct {
	name   string
	unary  func(x float64) float64
	binary func(x, y float64) float64
}{
	Identity:    {name: "cast", unary: func(x float64) float64 { return x }},
	Abs:         {name: "abs", unary: math.Abs},
	Sign:        {name: "sign", unary: sign},
	Ceil:        {name: "ceil", unary: math.Ceil},
	Floor:       {name: "floor", unary: math.Floor},
	Sin:         {name: "sin", unary: math.Sin},
	Cos:         {name: "cos", unary: math.Cos},
	Exp:         {name: "exp", unary: math.Exp},
	Log:         {name: "log", unary: math.Log},
	Log2:        {name: "log2", unary: math.Log2},
	Neg:         {name: "neg", unary: func(x float64) float64 { return -x }},
	Square:      {name: "square", unary: func(x float64) float64 { return x * x }},
	Sqrt:        {name: "sqrt", unary: math.Sqrt},
	Inverse:     {name: "inverse", unary: func(x float64) float64 { return 1 / x }},
	InverseSqrt: {name: "rsqrt", unary: func(x float64) float64 { return 1 / math.Sqrt(x) }},
	Cube:        {name: "cube", unary: func(x float64) float64 { return x * x * x }},
	Tanh:        {name: "tanh", unary: math.Tanh},
	Sigmoid:     {name: "sigmoid", unary: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }},
	Log1p:       {name: "log1p", unary: math.Log1p},
	Expm1:       {name: "expm1", unary: math.Expm1},
	Softplus:    {name: "softplus", unary: func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }},
	Relu:        {name: "relu", unary: relu},

	Add:         {name: "add", binary: func(x, y float64) float64 { return x + y }},
	Sub:         {name: "sub", binary: func(x, y float64) float64 { return x - y }},
	Mul:         {name: "mul", binary: func(x, y float64) float64 { return x * y }},
	Div:         {name: "div", binary: func(x, y float64) float64 { return x / y }},
	Pow:         {name: "pow", binary: math.Pow},
	Min:         {name: "min", binary: func(x, y float64) float64 { return min(x, y) }},
	Max:         {name: "max", binary: func(x, y float64) float64 { return max(x, y) }},
	Lt:          {name: "lt", binary: func(x, y float64) float64 { return truth(x < y) }},
	Gt:          {name: "gt", binary: func(x, y float64) float64 { return truth(x > y) }},
	Le:          {name: "le", binary: func(x, y float64) float64 { return truth(x <= y) }},
	Ge:          {name: "ge", binary: func(x, y float64) float64 { return truth(x >= y) }},
	Eq:          {name: "eq", binary: func(x, y float64) float64 { return truth(x == y) }},
	Ne:          {name: "ne", binary: func(x, y float64) float64 { return truth(x != y) }},
	ReluGrad:    {name: "relu'", binary: reluGrad},
	TanhGrad:    {name: "tanh'", binary: func(dy, y float64) float64 { return dy * (1 - y*y) }},
	SigmoidGrad: {name: "sigmoid'", binary: func(dy, y float64) float64 { return dy * y * (1 - y) }},
}

func (f Fn) String() string { return definitions[f].name }

// Arity is the number of arguments.
func (f Fn) Arity() int {
	if f >= Add {
		return 2
	}
	return 1
}

// Eval computes f. A function of one argument ignores y.
func (f Fn) Eval(x, y float64) float64 {
	if f >= Add {
		return definitions[f].binary(x, y)
	}
	return definitions[f].unary(x)
}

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
