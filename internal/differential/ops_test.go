package differential

import (
	"math"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"
)

// ops holds, by name, the functions that each add a term of one op to a graph.
var ops = map[string]func(g *graph) *term{}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// spoilsSoftmax reports whether gorgonia would turn x from a softmax into a log-softmax, for its
// other readers too. G.Log does, and G.Grad takes the log of a power's base.
func spoilsSoftmax(op string, x *term) bool {
	return (op == "Log" || op == "Pow") && strings.HasPrefix(x.node.Name(), "Softmax")
}

func fromZero(x float64) float64 { return x }

func unary(name string, build func(*G.Node) (*G.Node, error), f, margin func(float64) float64) {
	ops[name] = func(g *graph) *term {
		x := g.ranked(0, 4)
		if spoilsSoftmax(name, x) {
			return nil
		}
		return g.add(func() (*G.Node, error) { return build(x.node) }, func(e *evaluation, x []array) array {
			for i := 0; margin != nil && i < len(x[0].data); i++ {
				e.near(margin(x[0].data[i]))
			}
			if name == "Tanh" || name == "Sigmoid" || name == "Mish" {
				return e.blurSlope(x[0], f)
			}
			return x[0].apply(f)
		}, x)
	}
}

type (
	builder     = func(a, b *G.Node) (*G.Node, error)
	broadcaster = func(a, b *G.Node, left, right []byte) (*G.Node, error)
)

func binary(name string, build builder, broadcast broadcaster, f, margin func(x, y float64) float64) {
	compute := func(e *evaluation, x, y array) array {
		if margin != nil {
			e.margins = append(e.margins, combine(x, y, margin).data...)
		}
		return combine(x, y, f)
	}
	ops[name] = func(g *graph) *term {
		x := g.ranked(0, 4)
		y := g.shaped(pick(g, x.value.shape, x.value.shape, nil)...)
		if g.IntN(2) == 0 {
			x, y = y, x
		}
		if spoilsSoftmax(name, x) {
			return nil
		}
		return g.add(func() (*G.Node, error) { return build(x.node, y.node) }, func(e *evaluation, x []array) array { return compute(e, x[0], x[1]) }, x, y)
	}
	if broadcast == nil {
		return
	}
	ops["Broadcast"+name] = func(g *graph) *term {
		x := g.ranked(1, 4)
		if spoilsSoftmax(name, x) {
			return nil
		}
		small, shape := slices.Clone(x.value.shape), x.value.shape
		var along []byte
		for _, axis := range g.axes(x) {
			small[axis], along = 1, append(along, byte(axis))
		}
		y := g.shaped(small...)
		return g.add(func() (*G.Node, error) { return broadcast(x.node, y.node, nil, along) }, func(e *evaluation, x []array) array {
			return compute(e, x[0], generate(shape, func(i []int) float64 { return x[1].at(i...) }))
		}, x, y)
	}
}

func (g *graph) axes(x *term) []int {
	rank := len(x.value.shape)
	return slices.Sorted(slices.Values(g.Perm(rank)[:1+g.IntN(rank)]))
}

func init() {
	fromWhole := func(x float64) float64 { return x - math.Round(x) }
	inside := func(x float64) float64 { return max(x, 0) / 50 }
	unary("Abs", G.Abs, math.Abs, fromZero)
	unary("Sign", G.Sign, func(x float64) float64 { return math.Copysign(1, x) }, fromZero)
	unary("Ceil", G.Ceil, math.Ceil, fromWhole)
	unary("Floor", G.Floor, math.Floor, fromWhole)
	unary("Sin", G.Sin, math.Sin, nil)
	unary("Cos", G.Cos, math.Cos, nil)
	unary("Exp", G.Exp, math.Exp, nil)
	unary("Log", G.Log, math.Log, inside)
	unary("Log2", G.Log2, math.Log2, inside)
	unary("Neg", G.Neg, func(x float64) float64 { return -x }, nil)
	unary("Square", G.Square, func(x float64) float64 { return x * x }, nil)
	unary("Sqrt", G.Sqrt, math.Sqrt, inside)
	unary("Inverse", G.Inverse, func(x float64) float64 { return 1 / x }, fromZero)
	unary("InverseSqrt", G.InverseSqrt, func(x float64) float64 { return math.Pow(x, -0.5) }, inside)
	unary("Cube", G.Cube, func(x float64) float64 { return x * x * x }, nil)
	unary("Tanh", G.Tanh, math.Tanh, nil)
	unary("Sigmoid", G.Sigmoid, func(x float64) float64 { return (1 + math.Tanh(x/2)) / 2 }, nil)
	unary("Log1p", G.Log1p, math.Log1p, func(x float64) float64 { return inside(x + 1) })
	unary("Expm1", G.Expm1, math.Expm1, nil)
	unary("Softplus", G.Softplus, func(x float64) float64 { return math.Log(1 + math.Exp(x)) }, nil)
	unary("Rectify", G.Rectify, func(x float64) float64 { return max(x, 0) }, fromZero)
	unary("LeakyRelu", func(x *G.Node) (*G.Node, error) { return G.LeakyRelu(x, 0.25) }, func(x float64) float64 { return max(x, x/4) }, fromZero)
	unary("Mish", G.Mish, func(x float64) float64 { return x * math.Tanh(math.Log(1+math.Exp(x))) }, nil)

	binary("Add", G.Add, G.BroadcastAdd, func(x, y float64) float64 { return x + y }, nil)
	binary("Sub", G.Sub, G.BroadcastSub, difference, nil)
	binary("HadamardProd", G.HadamardProd, G.BroadcastHadamardProd, func(x, y float64) float64 { return x * y }, nil)
	binary("HadamardDiv", G.HadamardDiv, G.BroadcastHadamardDiv, func(x, y float64) float64 { return x / y }, func(_, y float64) float64 { return y / 50 })
	binary("Pow", G.Pow, G.BroadcastPow, math.Pow, func(x, _ float64) float64 { return inside(x) })
	for name, c := range map[string]struct {
		build func(a, b *G.Node, retSame bool) (*G.Node, error)
		holds func(x, y float64) bool
	}{
		"Lt": {G.Lt, func(x, y float64) bool { return x < y }}, "Lte": {G.Lte, func(x, y float64) bool { return x <= y }},
		"Gt": {G.Gt, func(x, y float64) bool { return x > y }}, "Gte": {G.Gte, func(x, y float64) bool { return x >= y }},
		"Eq": {G.Eq, func(x, y float64) bool { return x == y }}, "Ne": {G.Ne, func(x, y float64) bool { return x != y }},
	} {
		build := func(a, b *G.Node) (*G.Node, error) { return c.build(a, b, true) }
		binary(name, build, nil, func(x, y float64) float64 { return truth(c.holds(x, y)) }, difference)
	}

	for name := range reductions {
		ops[name] = func(g *graph) *term {
			x := g.ranked(1, 4)
			return g.reduce(name, x, g.axes(x)...)
		}
	}
	ops["SoftMax"] = func(g *graph) *term { return g.softmax(G.SoftMax, fromZero) }
	ops["Reshape"], ops["Transpose"], ops["Slice"], ops["Concat"] = (*graph).reshape, (*graph).transpose, (*graph).slice, (*graph).concat
	ops["Mul"], ops["OuterProd"], ops["BatchedMatMul"], ops["Tensordot"] = (*graph).mul, (*graph).outer, (*graph).batched, (*graph).tensordot
	ops["Conv2d"], ops["Im2Col"], ops["Upsample2D"] = (*graph).conv, (*graph).im2col, (*graph).upsample
	ops["MaxPool2D"] = func(g *graph) *term {
		return g.pool(G.MaxPool2D, func(e *evaluation, inside []float64, _ int) float64 { return e.max(inside) })
	}
	ops["GlobalAveragePool2D"] = func(g *graph) *term {
		x := g.ranked(4, 4)
		return g.add(func() (*G.Node, error) { return G.GlobalAveragePool2D(x.node) }, func(_ *evaluation, x []array) array { return x[0].fold([]int{2, 3}, mean) }, x)
	}
}

var reductions = map[string]struct {
	build func(*G.Node, ...int) (*G.Node, error)
	fold  func(*evaluation, []float64) float64
}{
	"Sum":  {G.Sum, func(_ *evaluation, x []float64) float64 { return sum(x) }},
	"Mean": {G.Mean, func(_ *evaluation, x []float64) float64 { return mean(x) }},
	"Max":  {G.Max, (*evaluation).max},
}

func (g *graph) reduce(name string, x *term, axes ...int) *term {
	r := reductions[name]
	return g.add(func() (*G.Node, error) { return r.build(x.node, slices.Clone(axes)...) }, func(e *evaluation, x []array) array {
		return x[0].fold(axes, func(x []float64) float64 { return r.fold(e, x) })
	}, x)
}

func difference(x, y float64) float64 { return x - y }

func (g *graph) softmax(build func(*G.Node, ...int) (*G.Node, error), then func(float64) float64) *term {
	x := g.ranked(1, 4)
	return g.softmaxOf(x, g.IntN(len(x.value.shape)), build, then)
}

func (g *graph) softmaxOf(x *term, axis int, build func(*G.Node, ...int) (*G.Node, error), then func(float64) float64) *term {
	return g.add(func() (*G.Node, error) { return build(x.node, axis) }, softmaxTwin(axis, then, func(a array) array { return a }), x)
}

func softmaxTwin(axis int, then func(float64) float64, mask func(array) array) twin {
	return func(e *evaluation, x []array) array {
		total := func(a array) array { return mask(a).apply(math.Exp).fold([]int{axis}, sum) }
		totals, masked := total(x[0]), mask(x[0])
		if e.noise > 0 {
			totals = e.blurBothWays(totals, total(e.rest))
		}
		return generate(x[0].shape, func(i []int) float64 { return then(math.Exp(masked.at(i...)) / totals.at(i...)) })
	}
}
