package accuracy

import (
	"fmt"
	"math"
	"math/rand/v2"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// line is one op of a model, as the Python side reads it.
type line struct {
	Op   string    `json:"op"`
	Args []int     `json:"args"`
	Ints []int     `json:"ints"`
	Data []float32 `json:"data"`
}

// builder makes a graph, and a listing from which PyTorch makes the same model.
type builder struct {
	g      *G.ExprGraph
	rng    *rand.Rand
	lines  []line
	params G.Nodes
}

// value is a node, and its line.
type value struct {
	*builder
	node  *G.Node
	index int
}

func newBuilder() *builder { return &builder{g: G.NewGraph(), rng: rand.New(rand.NewPCG(1, 2))} }

func (b *builder) add(n *G.Node, l line, args ...value) value {
	for _, arg := range args {
		l.Args = append(l.Args, arg.index)
	}
	b.lines = append(b.lines, l)
	return value{b, n, len(b.lines) - 1}
}

func (b *builder) tensor(op string, element func(i int) float64, shape ...int) value {
	data := make([]float32, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(element(i))
	}
	n := G.NodeFromAny(b.g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), G.WithName(fmt.Sprint(op, len(b.lines))))
	if op == "param" {
		b.params = append(b.params, n)
	}
	return b.add(n, line{Op: op, Ints: shape, Data: data})
}

func (b *builder) input(shape ...int) value {
	return b.tensor("input", func(int) float64 { return b.rng.NormFloat64() }, shape...)
}

func (b *builder) param(mean, deviation float64, shape ...int) value {
	return b.tensor("param", func(int) float64 { return mean + deviation*b.rng.NormFloat64() }, shape...)
}

func (b *builder) matrix(in, out int) value { return b.param(0, 1/math.Sqrt(float64(in)), in, out) }

// dense returns a layer whose bias has the given mean.
func (b *builder) dense(in, out int, bias float64) func(x value) value {
	w, shift := b.matrix(in, out), b.param(bias, 0.1, 1, out)
	return func(x value) value { return x.matmul(w).plus(shift) }
}

func (b *builder) number(x float32) value {
	return b.add(G.NewConstant(x), line{Op: "number", Data: []float32{x}})
}

var functions = map[string]func(*G.Node) (*G.Node, error){
	"tanh": G.Tanh, "sigmoid": G.Sigmoid, "relu": G.Rectify, "sin": G.Sin, "cos": G.Cos, "exp": G.Exp, "log": G.Log,
	"square": G.Square, "sqrt": G.Sqrt, "softplus": G.Softplus,
	"mean":      func(x *G.Node) (*G.Node, error) { return G.Mean(x) },
	"softmax":   func(x *G.Node) (*G.Node, error) { return G.SoftMax(x) },
	"transpose": func(x *G.Node) (*G.Node, error) { return G.Transpose(x) },
	"rowmean": func(x *G.Node) (*G.Node, error) {
		return G.Reshape(G.Must(G.Mean(x, 1)), tensor.Shape{x.Shape()[0], 1})
	},
	"maxpool": func(x *G.Node) (*G.Node, error) {
		return G.MaxPool2D(x, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2})
	},
}

func (x value) then(ops ...string) value {
	for _, op := range ops {
		x = x.add(G.Must(functions[op](x.node)), line{Op: op}, x)
	}
	return x
}

// binary repeats a y that is one row or one column.
func (x value) binary(op string, build func(x, y *G.Node) (*G.Node, error), y value) value {
	left, right := x.node, y.node
	if !left.IsScalar() && !right.IsScalar() && left.Shape().TotalSize() > right.Shape().TotalSize() {
		axis := byte(0)
		if right.Shape()[0] > 1 {
			axis = 1
		}
		var err error
		if left, right, err = G.Broadcast(left, right, G.NewBroadcastPattern(nil, []byte{axis})); err != nil {
			panic(err)
		}
	}
	return x.add(G.Must(build(left, right)), line{Op: op}, x, y)
}

func (x value) plus(y value) value          { return x.binary("add", G.Add, y) }
func (x value) minus(y value) value         { return x.binary("sub", G.Sub, y) }
func (x value) times(y value) value         { return x.binary("mul", G.HadamardProd, y) }
func (x value) over(y value) value          { return x.binary("div", G.HadamardDiv, y) }
func (x value) scaled(factor float32) value { return x.times(x.number(factor)) }

func (x value) matmul(y value) value {
	return x.add(G.Must(G.Mul(x.node, y.node)), line{Op: "matmul"}, x, y)
}

func (x value) derivative(by value) value {
	return x.add(G.Must(ampgorgonia.Derivative(x.node, by.node)), line{Op: "derivative"}, x, by)
}

func (x value) columns(from, to int) value {
	return x.add(G.Must(G.Slice(x.node, nil, G.S(from, to))), line{Op: "columns", Ints: []int{from, to}}, x)
}

func (x value) beside(y value) value {
	return x.add(G.Must(G.Concat(1, x.node, y.node)), line{Op: "beside"}, x, y)
}

func (x value) reshape(shape ...int) value {
	return x.add(G.Must(G.Reshape(x.node, shape)), line{Op: "reshape", Ints: shape}, x)
}

func (x value) conv(filter value) value {
	return x.add(G.Must(G.Conv2d(x.node, filter.node, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1})), line{Op: "conv"}, x, filter)
}
