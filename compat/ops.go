package compat

import (
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

// plainOps need none of their fields read.
var plainOps = map[string]stock.Op{
	"constantScalar": {Kind: stock.Constant}, "constantTensor": {Kind: stock.Constant}, "letOp": {Kind: stock.Set},
	"reshapeOp": {Kind: stock.Reshape}, "Iop": {Kind: stock.Reshape, Writable: true}, "dtConvOp": {Kind: stock.Convert},
	"minBetween": {Kind: stock.Pointwise, Fn: pw.Min}, "maxBetween": {Kind: stock.Pointwise, Fn: pw.Max},
	"globalAveragePoolOp": {Kind: stock.GlobalAveragePool},
	"maxPoolDiffOp":       {Kind: stock.Stateful}, "avgPoolDiffOp": {Kind: stock.Stateful},
	"dropoutDiffOp": {Kind: stock.Stateful}, "groupNormDiffOp": {Kind: stock.Stateful},
}

// The functions, by the names under which gorgonia prints them.
var functions = map[string]pw.Fn{
	"abs": pw.Abs, "sign": pw.Sign, "ceil": pw.Ceil, "floor": pw.Floor, "sin": pw.Sin, "cos": pw.Cos, "exp": pw.Exp,
	"ln": pw.Log, "log2": pw.Log2, "neg": pw.Neg, "square": pw.Square, "sqrt": pw.Sqrt, "inv": pw.Inverse,
	"invSqrt": pw.InverseSqrt, "cube": pw.Cube, "tanh": pw.Tanh, "sigmoid": pw.Sigmoid, "log1p": pw.Log1p,
	"expm1": pw.Expm1, "softplus": pw.Softplus,
	"+": pw.Add, "-": pw.Sub, "⊙": pw.Mul, "÷": pw.Div, "^": pw.Pow,
	"<": pw.Lt, ">": pw.Gt, "<=": pw.Le, ">=": pw.Ge, "==": pw.Eq, "!=": pw.Ne,
}

func (a *access) Describe(op G.Op) (stock.Op, error) {
	name := stockName(op)
	if op == nil {
		return stock.Op{Kind: stock.Input}, nil
	} else if plain, ok := plainOps[name]; ok || name == "" {
		return plain, nil
	}
	f := fieldsOf(op)
	described := describe(name, f)
	return described, f.err
}

func describe(name string, f *fields) stock.Op {
	ints := func(name string) []int { return slices.Clone(get[[]int](f, name)) }
	axis := func(name string) []int { return []int{get[int](f, name)} }
	number := func(name string) float64 { return get[float64](f, name) }
	switch name {
	case "elemUnaryOp":
		return function(get[fmt.Stringer](f, "ʘUnaryOperator"))
	case "elemBinOp":
		return function(get[fmt.Stringer](f, "ʘBinaryOperator"))
	case "linAlgBinOp":
		kind := choose(f, "āBinaryOperator", stock.MatMul, stock.MatVec, stock.Dot, stock.Outer, stock.MatMul)
		return stock.Op{Kind: kind, TransA: get[bool](f, "transA"), TransB: get[bool](f, "transB")}
	case "tensordotOp":
		return stock.Op{Kind: stock.Tensordot, Axes: ints("aAxes"), OtherAxes: ints("bAxes")}
	case "sumOp":
		return stock.Op{Kind: stock.Reduce, Fn: pw.Add, Axes: ints("along")}
	case "maxOp":
		return stock.Op{Kind: stock.Reduce, Fn: pw.Max, Axes: ints("along")}
	case "softmaxOp":
		return stock.Op{Kind: stock.Softmax, Axes: axis("axis"), Log: get[bool](f, "isLog")}
	case "sizeOp":
		return stock.Op{Kind: stock.Size, Axes: axis("axis")}
	case "repeatOp":
		return stock.Op{Kind: stock.Repeat, Axes: axis("along")}
	case "transposeOp":
		return stock.Op{Kind: stock.Transpose, Axes: ints("pattern")}
	case "sliceOp":
		return stock.Op{Kind: stock.Slice, Axes: axis("along"), Slice: pointer[tensor.Slice](f, "Slice")}
	case "concatOp":
		return stock.Op{Kind: stock.Concat, Axes: axis("axis")}
	case "byIndicesOp":
		return stock.Op{Kind: stock.ByIndices, Axes: axis("axis")}
	case "atOp":
		return stock.Op{Kind: stock.At, Axes: ints("coordinates")}
	case "readOp":
		return stock.Op{Kind: stock.Read, Into: get[*G.Value](f, "into")}
	case "randomOp":
		kind := choose(f, "which", stock.Uniform, stock.Gaussian, stock.Binomial)
		return stock.Op{Kind: kind, Numbers: [2]float64{number("a"), number("b")}}
	case "im2colOp":
		return stock.Op{Kind: stock.Im2Col, Sliding: sliding(f, pair(f, "padH", "padW"), pair(f, "dilationH", "dilationW"))}
	case "maxPoolOp":
		return pooling(f, stock.MaxPool)
	case "avgPoolOp":
		return pooling(f, stock.AveragePool)
	case "upsampleOp":
		return stock.Op{Kind: stock.Upsample, Axes: []int{get[int](f, "stride") + 1}}
	case "dropoutOp":
		return stock.Op{Kind: stock.Dropout, Numbers: [2]float64{number("probability")}, Training: pointer[bool](f, "isTraining")}
	case "GroupNormOp":
		return stock.Op{Kind: stock.GroupNorm, Numbers: [2]float64{number("epsilon")}, Axes: axis("numGroups")}
	case "BatchNormOp":
		if hasOldBatchNorm {
			return stock.Op{
				Kind: stock.BatchNorm, Numbers: [2]float64{number("epsilon"), 1 - number("momentum")}, Training: pointer[bool](f, "training"),
				Running: [2]**tensor.Dense{pointer[*tensor.Dense](f, "mean"), pointer[*tensor.Dense](f, "variance")},
				Weight:  pointer[*tensor.Dense](f, "ma"),
			}
		}
		return stock.Op{
			Kind: stock.BatchNorm, Numbers: [2]float64{number("epsilon"), number("momentum")}, Training: pointer[bool](f, "training"),
			Running: [2]**tensor.Dense{pointer[*tensor.Dense](f, "runningMean"), pointer[*tensor.Dense](f, "runningVariance")},
		}
	case "batchnormDiffOp":
		return stock.Op{Kind: stock.Stateful}
	}
	return stock.Op{}
}

// hasOldBatchNorm is true before v0.9.18, where the statistics are weighted sums, and the momentum is
// the weight of the past.
var _, hasOldBatchNorm = reflect.TypeFor[G.BatchNormOp]().FieldByName("ma")

func function(operator fmt.Stringer) stock.Op {
	if operator == nil {
		return stock.Op{Kind: stock.Pointwise, Fn: pw.Count}
	}
	if fn, ok := functions[operator.String()]; ok {
		return stock.Op{Kind: stock.Pointwise, Fn: fn}
	}
	return stock.Op{}
}

// choose returns the kind that a field of enumeration type picks, or Foreign past the last.
func choose(f *fields, name string, kinds ...stock.Kind) stock.Kind {
	if i := int(get[byte](f, name)); i < len(kinds) {
		return kinds[i]
	}
	return stock.Foreign
}

func pair(f *fields, first, second string) [2]int {
	return [2]int{get[int](f, first), get[int](f, second)}
}

func sliding(f *fields, before, dilation [2]int) ir.Sliding {
	return ir.Sliding{Size: pair(f, "h", "w"), Stride: pair(f, "strideH", "strideW"), Before: before, Dilation: dilation}
}

func pooling(f *fields, kind stock.Kind) stock.Op {
	before, after := pair(f, "padNorth", "padWest"), pair(f, "padSouth", "padEast")
	if get[bool](f, "explicitPadding") {
		// Given four pads, gorgonia puts "south" and "east" first.
		before, after = after, before
	}
	return stock.Op{Kind: kind, Sliding: sliding(f, before, [2]int{1, 1}), Uneven: before != after}
}
