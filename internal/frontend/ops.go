package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

var kindNames = map[stock.Kind]string{
	stock.MatMul: "matmul", stock.MatVec: "matmul", stock.Dot: "matmul", stock.Outer: "matmul", stock.Tensordot: "matmul",
	stock.Softmax: "softmax", stock.Concat: "concat", stock.ByIndices: "gather", stock.GlobalAveragePool: "sum",
	stock.MaxPool: "maxpool", stock.AveragePool: "avgpool", stock.Dropout: "dropout",
	stock.BatchNorm: "batchnorm", stock.GroupNorm: "groupnorm", stock.Foreign: "foreign", stock.Convert: "cast",
	stock.Uniform: "random", stock.Gaussian: "random", stock.Binomial: "random",
}

func kindName(op *stock.Op) string {
	switch {
	case op.Kind == stock.Pointwise && isComparison(op.Fn):
		return "compare"
	case op.Kind == stock.Pointwise:
		return op.Fn.String()
	case op.Kind == stock.Reduce && op.Fn == pw.Max:
		return "reducemax"
	case op.Kind == stock.Reduce:
		return "sum"
	case kindNames[op.Kind] == "":
		return "layout"
	}
	return kindNames[op.Kind]
}

func isComparison(fn pw.Fn) bool { return pw.Lt <= fn && fn <= pw.Ne }

// IsProduct reports whether n is a matrix product or a convolution.
func (r *Reader) IsProduct(n *G.Node) bool { return kindNames[r.Op(n).Kind] == "matmul" }

// DtypeOf is n.Dtype, with an error instead of a panic.
func DtypeOf(n *G.Node) tensor.Dtype {
	defer func() {
		if recover() != nil {
			fail(n, "it has no dtype")
		}
	}()
	return n.Dtype()
}

// TypeOf returns the type that n declares.
func TypeOf(n *G.Node) mem.Type { return tensors.TypeOf(DtypeOf(n)) }

func (im *Importer) translate(n *G.Node) *ir.Value {
	op, children := im.Op(n), im.Children(n)
	switch op.Kind {
	case stock.Input, stock.Constant:
		return im.leaf(n)
	case stock.Read, stock.Set:
		fail(n, "a statement has no value")
	case stock.Stateful:
		fail(n, "it is a step of gorgonia's own backward pass, which is not run; take one cost for each G.Grad or G.Backpropagate, and read the gradients that it returns")
	case stock.Size:
		im.begin(n, "layout")
		if shape := children[0].Shape(); op.Axes[0] < len(shape) {
			return im.Constant(float64(shape[op.Axes[0]]))
		}
		return im.Constant(1)
	}
	if v := im.pattern(n); v != nil {
		return v
	}
	return im.Apply(n, im.arguments(n, children...))
}

func (im *Importer) arguments(n *G.Node, sources ...*G.Node) []*ir.Value {
	im.sources[n] = sources
	args := make([]*ir.Value, len(sources))
	for i, source := range sources {
		args[i] = im.Value(source)
	}
	return args
}

// Apply computes the op of n on the given values.
func (im *Importer) Apply(n *G.Node, args []*ir.Value) *ir.Value {
	op := im.Op(n)
	if own, ok := n.Op().(Own); ok {
		im.begin(n, "cast")
		return own.Import(im, n, args)
	}
	if op.Kind == stock.Pointwise && op.Fn == pw.Count {
		fail(n, "gorgonia does not record which function it applies to %v; cast its argument to float32 first", DtypeOf(n))
	}
	if !im.isNative(n, args) {
		im.begin(n, "foreign")
		return im.foreign(n, args)
	}
	im.begin(n, kindName(op))
	v := im.native(n, op, args)
	// The user's own half-typed nodes hold exactly what their dtype can.
	if t := TypeOf(n); t.IsHalf() && (v.Base().Type != t || op.Kind == stock.Convert) {
		return im.Pin(v, t)
	}
	return v
}

// isNative reports whether our kernels can run n. They compute in fp32, which cannot hold every integer.
func (im *Importer) isNative(n *G.Node, args []*ir.Value) bool {
	op, result := im.Op(n), TypeOf(n)
	exact := func(child *G.Node) bool { return TypeOf(child).IsFloat() || TypeOf(child) == mem.Bool }
	switch children := im.Children(n); op.Kind {
	case stock.Foreign:
		return false
	case stock.Reshape:
		return true
	case stock.Convert:
		return result.IsFloat() && TypeOf(children[0]) != mem.Bytes
	case stock.ByIndices:
		return exact(n) && TypeOf(children[1]) == mem.Int
	case stock.Repeat:
		return exact(n) && args[1].Op == ir.Constant
	case stock.Binomial:
		return exact(n) && op.Numbers[0] <= maxTrials
	default:
		return exact(n) && !slices.ContainsFunc(children, func(child *G.Node) bool { return !exact(child) })
	}
}

func (im *Importer) native(n *G.Node, op *stock.Op, args []*ir.Value) *ir.Value {
	switch op.Kind {
	case stock.Uniform, stock.Gaussian, stock.Binomial:
		return im.random(op, shapeOf(n))
	case stock.Pointwise:
		for i, arg := range args {
			args[i] = im.fit(n, arg)
		}
		return im.Map(op.Fn, args...)
	case stock.MatMul, stock.MatVec, stock.Dot, stock.Outer, stock.Tensordot:
		return im.product(n, op, args[0], args[1])
	case stock.Reduce:
		return im.Reduce(op.Fn, args[0], axesOf(n, args[0], op.Axes)...)
	case stock.Softmax:
		x := args[0]
		if len(x.Shape) == 0 {
			x = im.Reshape(x, 1)
		}
		if op.Log {
			return im.LogSoftmax(x, axesOf(n, x, op.Axes)[0])
		}
		return im.Softmax(x, axesOf(n, x, op.Axes)[0])
	case stock.Convert:
		if args[0].Type.IsFloat() && !args[0].Type.IsHalf() {
			return args[0]
		}
		return im.Pin(args[0], mem.F32)
	case stock.Im2Col, stock.MaxPool, stock.AveragePool, stock.GlobalAveragePool:
		return im.image(n, op, args[0])
	case stock.Dropout:
		return im.dropout(n, op, args[0])
	case stock.BatchNorm:
		return im.batchNorm(n, op, args[0])
	case stock.GroupNorm:
		return im.groupNorm(n, op, args[0])
	}
	return im.layout(n, op, args)
}

// fit gives an argument of an elementwise op the shape of the result.
func (im *Importer) fit(n *G.Node, x *ir.Value) *ir.Value {
	switch shape := shapeOf(n); x.Count() {
	case mem.Count(shape):
		return im.Reshape(x, shape...)
	case 1:
		return im.Broadcast(x, shape...)
	}
	fail(n, "an argument has shape %v, but the result has %v", x.Shape, n.Shape())
	return nil
}

// axesOf checks axes of x, and counts negative ones from the end. None means all.
func axesOf(n *G.Node, x *ir.Value, axes []int) []int {
	if len(axes) == 0 {
		return ir.Axes(len(x.Shape))
	}
	axes = slices.Clone(axes)
	for i, axis := range axes {
		if axis < -len(x.Shape) || axis >= len(x.Shape) {
			fail(n, "a tensor of shape %v has no axis %d", x.Shape, axis)
		}
		axes[i] = (axis + len(x.Shape)) % len(x.Shape)
	}
	return axes
}

// pattern translates the groups of nodes that gorgonia builds for Rectify and Conv2d. It returns
// nil for any other node.
func (im *Importer) pattern(n *G.Node) *ir.Value {
	op, children := im.Op(n), im.Children(n)
	// is reports whether x has the given kind and can be looked through.
	is := func(x *G.Node, kind stock.Kind) bool {
		return im.Op(x).Kind == kind && !im.tapped[x] && len(x.DerivOf()) == 0
	}
	switch {
	case op.Kind == stock.Pointwise && op.Fn == pw.Mul && is(children[1], stock.Pointwise) && im.Op(children[1]).Fn == pw.Ge:
		x, compared := children[0], im.Children(children[1])
		if compared[0] != x || !is(compared[1], stock.Constant) || !TypeOf(x).IsFloat() || TypeOf(x).IsHalf() {
			return nil
		}
		if zero := im.Value(compared[1]); zero.Op == ir.Constant && zero.Number == 0 {
			args := im.arguments(n, x)
			im.begin(n, "relu")
			return im.Map(pw.Relu, args...)
		}
	case op.Kind == stock.MatMul && op.TransB && !op.TransA && is(children[0], stock.Reshape) && children[0].Shape().Dims() == 2:
		if patches := im.Children(children[0])[0]; is(patches, stock.Im2Col) && patches.Shape()[3] == children[0].Shape()[1] {
			return im.conv(n, patches, children[1])
		}
	}
	return nil
}
