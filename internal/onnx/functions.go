package onnx

import (
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// sameOps holds the functions that ONNX has.
var sameOps = map[pw.Fn]string{
	pw.Abs: "Abs", pw.Sign: "Sign", pw.Ceil: "Ceil", pw.Floor: "Floor", pw.Sin: "Sin", pw.Cos: "Cos", pw.Exp: "Exp", pw.Log: "Log",
	pw.Neg: "Neg", pw.Sqrt: "Sqrt", pw.Inverse: "Reciprocal", pw.Tanh: "Tanh", pw.Softplus: "Softplus", pw.Relu: "Relu",
	pw.Add: "Add", pw.Sub: "Sub", pw.Mul: "Mul", pw.Div: "Div", pw.Pow: "Pow", pw.Min: "Min", pw.Max: "Max",
	pw.Lt: "Less", pw.Gt: "Greater", pw.Le: "LessOrEqual", pw.Ge: "GreaterOrEqual", pw.Eq: "Equal",
}

func readsSignOfZero(v *ir.Value) bool { return v.Op == ir.Map && v.Fn == pw.ReluGrad }

func (e *exporter) mapped(v *ir.Value) tensor {
	if t, isNorm := e.affineNorm(v); isNorm {
		return t
	}
	var args []tensor
	for _, arg := range v.Args {
		args = append(args, e.value(arg))
	}
	f, x := formula{e, arithmetic(v), len(v.Shape)}, args[0]
	switch {
	case v.IsCast() && v.Type == mem.F32 && !v.Pinned:
		return e.cast(x, f.typ)
	case v.IsCast():
		return e.cast(x, v.Type)
	case v.Fn == pw.Sigmoid:
		// ONNX Runtime's own has no digits in its lower tail, which a logarithm or a quotient needs.
		return f.op("Reciprocal", f.op("Add", f.op("Exp", f.op("Neg", x)), f.number(1)))
	case x.typ == mem.F16 && v.Fn == pw.Relu && !e.signedZeros:
		f.typ = mem.F16 // which is exact
	}
	if t, isOwn := f.own(v.Fn, x, args[len(args)-1]); isOwn {
		return t
	}
	result := f.op(sameOps[v.Fn], args...)
	if result.typ == mem.Bool && v.Type != mem.Bool {
		return e.cast(result, f.typ)
	}
	return result
}

// formula computes in one type.
type formula struct {
	*exporter
	typ  mem.Type
	rank int
}

func (f formula) op(op string, args ...tensor) tensor { return f.elementwise(op, f.typ, args...) }

func (f formula) number(x float64) tensor { return number(x, f.rank) }

// own returns the functions that ONNX lacks, or that its runtimes lack for float64.
func (f formula) own(fn pw.Fn, x, y tensor) (result tensor, ok bool) {
	switch one := f.number(1); {
	case fn == pw.Square:
		return f.op("Mul", x, x), true
	case fn == pw.Cube:
		return f.op("Mul", f.op("Mul", x, x), x), true
	case fn == pw.InverseSqrt:
		return f.op("Reciprocal", f.op("Sqrt", x)), true
	case fn == pw.Log2:
		return f.op("Mul", f.op("Log", x), f.number(math.Log2E)), true
	case fn == pw.Log1p:
		return f.log1p(x), true
	case fn == pw.Expm1:
		half := f.op("Tanh", f.op("Mul", x, f.number(0.5)))
		return f.nearZero(x, f.op("Div", f.op("Add", half, half), f.op("Sub", one, half)), f.op("Sub", f.op("Exp", x), one)), true
	case fn == pw.Ne:
		return f.cast(f.elementwise("Not", mem.Bool, f.op("Equal", x, y)), f.typ), true
	case fn == pw.Cos && f.typ == mem.F64:
		half := f.op("Sin", f.op("Mul", x, f.number(0.5)))
		return f.op("Sub", one, f.op("Mul", f.op("Add", half, half), half)), true
	case fn == pw.Softplus && f.typ == mem.F64:
		return f.op("Add", f.op("Relu", x), f.log1p(f.op("Exp", f.op("Neg", f.op("Abs", x))))), true
	case fn == pw.Relu && f.signedZeros:
		return f.op("Mul", f.op("Abs", f.op("Relu", x)), f.op("Where", f.op("Less", x, f.number(0)), f.number(-1), one)), true
	case fn == pw.ReluGrad:
		return f.op("Where", f.op("Less", f.op("Reciprocal", y), f.number(0)), f.number(0), x), true
	case fn == pw.TanhGrad:
		return f.op("Mul", x, f.op("Sub", one, f.op("Mul", y, y))), true
	case fn == pw.SigmoidGrad:
		return f.op("Mul", f.op("Mul", x, y), f.op("Sub", one, y)), true
	}
	return result, false
}

// log1p adds back what rounding has taken from 1 + x.
func (f formula) log1p(x tensor) tensor {
	sum := f.op("Add", x, f.number(1))
	plain, lost := f.op("Log", sum), f.op("Sub", x, f.op("Sub", sum, f.number(1)))
	return f.nearZero(x, f.op("Add", plain, f.op("Div", lost, sum)), plain)
}

func (f formula) nearZero(x, near, far tensor) tensor {
	return f.op("Where", f.op("Less", f.op("Abs", x), f.number(0.5)), near, far)
}
