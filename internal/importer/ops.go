package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

func (im *importer) translate(n *G.Node) *ir.Value {
	op, children := im.Op(n), im.Children(n)
	if err := im.unreadable[n]; err != nil {
		fail(n, "%w", err)
	}
	switch op.Kind {
	case stock.Input, stock.Constant:
		return im.leaf(n)
	case stock.Read, stock.Set:
		fail(n, "a statement has no value")
	case stock.Stateful:
		fail(n, "it is a step of gorgonia's own backward pass, which is not run; take one cost for each G.Grad or G.Backpropagate, and read the gradients that it returns")
	case stock.Derivative:
		im.refuseVarying(n)
		args := im.arguments(n, children...)
		total := im.total(children[0])
		im.begin(n, "gradient")
		return im.Gradient(total, args[1])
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
	return im.apply(n, im.arguments(n, children...))
}

func (im *importer) arguments(n *G.Node, sources ...*G.Node) []*ir.Value {
	im.sources[n] = sources
	args := make([]*ir.Value, len(sources))
	for i, source := range sources {
		if im.Op(n).Kind == stock.Repeat && i > 0 {
			args[i] = im.value(source)
		} else {
			args[i] = im.number(source)
		}
	}
	return args
}

// apply computes the op of n on the given values.
func (im *importer) apply(n *G.Node, args []*ir.Value) *ir.Value {
	op := im.Op(n)
	if own, ok := n.Op().(Own); ok {
		im.begin(n, "cast")
		return im.own(n, own.Recipe(), args)
	}
	if op.Kind == stock.Pointwise && op.Fn == pw.Count {
		fail(n, "gorgonia does not record which function it applies to %v; cast its argument to float32 first", dtypeOf(n))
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

// isNative reports whether our kernels can run n. They compute in fp32, which cannot hold every
// integer, so an op may not mix the two.
func (im *importer) isNative(n *G.Node, args []*ir.Value) bool {
	op, result := im.Op(n), TypeOf(n)
	exact := func(child *G.Node) bool { return TypeOf(child).IsFloat() || TypeOf(child) == mem.Bool }
	if isIntegerWork(op, result, args) {
		return true
	}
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

// isIntegerWork reports whether an op is arithmetic on indices, or only moves them.
func isIntegerWork(op *stock.Op, result mem.Type, args []*ir.Value) bool {
	all := !slices.ContainsFunc(args, func(arg *ir.Value) bool { return arg.Type != mem.Int })
	switch op.Kind {
	case stock.Pointwise:
		return all && op.Fn.Is(pw.Integer) && (result == mem.Int || result == mem.Bool)
	case stock.Transpose, stock.Slice, stock.Concat, stock.ByIndices, stock.At:
		return all
	case stock.Repeat:
		return args[0].Type == mem.Int && args[1].Op == ir.Constant
	}
	return false
}

func (im *importer) native(n *G.Node, op *stock.Op, args []*ir.Value) *ir.Value {
	switch op.Kind {
	case stock.Uniform, stock.Gaussian, stock.Binomial:
		return im.random(op, shapeOf(n))
	case stock.Pointwise:
		for i, arg := range args {
			args[i] = im.fit(n, arg)
		}
		if args[0].Type == mem.Int {
			return im.Add(ir.Value{Op: ir.Map, Fn: op.Fn, Args: args, Shape: args[0].Shape, Type: TypeOf(n)})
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
	case stock.Im2Col, stock.MaxPool, stock.AveragePool, stock.GlobalAveragePool, stock.Upsample:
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
func (im *importer) fit(n *G.Node, x *ir.Value) *ir.Value {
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
func (im *importer) pattern(n *G.Node) *ir.Value {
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
		if zero := im.value(compared[1]); zero.Op == ir.Constant && zero.Number == 0 {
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
