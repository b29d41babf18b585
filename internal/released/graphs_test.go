//go:build !oldgorgonia

package released

import (
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

var must = G.Must

// wave returns a tensor of numbers that look random. They are whole multiples of amplitude/1024,
// so that the last bit of a processor's sine does not show.
func wave(t *testing.T, dt tensor.Dtype, phase, amplitude float64, shape ...int) *tensor.Dense {
	data := make([]float64, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = math.Round(1024*math.Sin(float64(i*i)*0.37+phase)) / 1024 * amplitude
	}
	return dense(t, dt, data, shape...)
}

func dense(t *testing.T, dt tensor.Dtype, data []float64, shape ...int) *tensor.Dense {
	converted, err := dtypes.Convert(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), dt)
	require.NoError(t, err)
	return converted
}

func numbers(t *testing.T, v G.Value) []float64 {
	switch v := v.(type) {
	case *G.F32:
		return []float64{float64(*v)}
	case *G.F64:
		return []float64{float64(*v)}
	}
	wide, err := dtypes.Convert(v.(tensor.Tensor), tensor.Float64)
	require.NoError(t, err)
	return wide.Float64s()
}

// net is a graph, and the nodes that the tests feed and read.
type net struct {
	t               *testing.T
	g               *G.ExprGraph
	x, y, out, cost *G.Node
	params          G.Nodes
	norm            *G.BatchNormOp
	// carried is an input that is state, but no parameter.
	carried *G.Node
	// feed binds the batch of that number.
	feed func(batch int)
}

func newNet(t *testing.T) *net { return &net{t: t, g: G.NewGraph()} }

func (n *net) input(name string, value *tensor.Dense) *G.Node {
	return G.NodeFromAny(n.g, value, G.WithName(name))
}

func (n *net) param(name string, value *tensor.Dense) *G.Node {
	p := n.input(name, value)
	n.params = append(n.params, p)
	return p
}

func (n *net) let(input *G.Node, value *tensor.Dense) { require.NoError(n.t, G.Let(input, value)) }

func (n *net) batchNorm(h, gain, shift *G.Node) *G.Node {
	const momentum = 0.1 // low, so that the statistics of a file still show some steps later
	normed, _, _, op, err := G.BatchNorm(h, gain, shift, momentum, 1e-5)
	require.NoError(n.t, err)
	n.norm = op
	return normed
}

func (n *net) differentiate(cost *G.Node) {
	n.cost = cost
	_, err := G.Grad(cost, n.params...)
	require.NoError(n.t, err)
}

// state returns the parameters and the statistics, by name.
func (n *net) state() map[string][]float64 {
	state := map[string][]float64{}
	for _, p := range n.params {
		state[p.Name()] = numbers(n.t, p.Value())
	}
	if n.norm != nil {
		mean, variance := n.norm.Stats()
		state["mean"] = numbers(n.t, mean)
		state["variance"] = numbers(n.t, variance)
	}
	return state
}

// regression describes two layers with a batch norm between them.
type regression struct {
	// graph is the dtype of the arithmetic, and params that of the parameters.
	graph, params tensor.Dtype
	dropout       bool
	// rank chooses the data.
	rank int
}

var plain = regression{graph: tensor.Float32, params: tensor.Float32}

// building lets one rank at a time build a graph: G.Grad writes to constants that all graphs share.
var building sync.Mutex

func (r regression) build(t *testing.T) *net {
	building.Lock()
	defer building.Unlock()
	n := newNet(t)
	param := func(name string, phase float64, shape ...int) *G.Node {
		p := n.param(name, wave(t, r.params, phase, 0.7, shape...))
		if r.params == r.graph {
			return p
		}
		return must(casting.Cast(p, r.graph))
	}
	n.x = n.input("x", wave(t, r.graph, 0, 1, 8, 4))
	n.y = n.input("y", wave(t, r.graph, 0, 1, 8, 3))
	n.carried = n.input("carried", wave(t, r.graph, 9, 0.1, 8, 4))
	h := must(G.Add(n.x, n.carried))
	h = must(G.Mul(h, param("w1", 1, 4, 5)))
	h = n.batchNorm(h, param("gain", 2, 1, 5), param("shift", 3, 1, 5))
	h = must(G.Tanh(h))
	if r.dropout {
		h = must(G.Dropout(h, 0.25))
	}
	n.out = must(G.Mul(h, param("w2", 4, 5, 3)))
	n.differentiate(must(G.Mean(must(G.Square(must(G.Sub(n.out, n.y)))))))
	n.feed = func(batch int) {
		phase := float64(batch) + 0.4*float64(r.rank)
		n.let(n.x, wave(t, r.graph, phase, 1, 8, 4))
		n.let(n.y, wave(t, r.graph, 2*phase, 1, 8, 3))
	}
	return n
}

// newOverflowing has a first product that is past fp16's range, if the inputs' amplitude is 1000.
func newOverflowing(t *testing.T, rows int, amplitude float64) *net {
	n := newNet(t)
	n.x = n.input("x", wave(t, tensor.Float32, 0, amplitude, rows, 6))
	h := must(G.Mul(n.x, n.param("w1", wave(t, tensor.Float32, 1, 200, 6, 6))))
	n.out = must(G.Mul(h, n.param("w2", wave(t, tensor.Float32, 2, 1e-5, 6, 6))))
	n.differentiate(must(G.Mean(must(G.Square(n.out)))))
	n.feed = func(batch int) { n.let(n.x, wave(t, tensor.Float32, float64(batch), amplitude, rows, 6)) }
	return n
}

// newSaturating takes log(1 - sigmoid(h)) in a float64 graph. In fp32 that is -Inf in the first
// batch. In the others it is finite but wrong, so only the file can tell that it needs float64.
func newSaturating(t *testing.T) *net {
	n := newNet(t)
	n.x = n.input("x", wave(t, tensor.Float64, 0, 1, 2, 2))
	h := must(G.Mul(n.x, n.param("w", dense(t, tensor.Float64, []float64{1, 0, 0, 1}, 2, 2))))
	n.out = must(G.Log(must(G.Sub(G.NewConstant(1.0), must(G.Sigmoid(h))))))
	n.differentiate(must(G.Mean(n.out)))
	n.feed = func(batch int) {
		data := []float64{15, 14.5, 1, float64(batch % 3)}
		if batch == 0 {
			data[0] = 20
		}
		n.let(n.x, dense(t, tensor.Float64, data, 2, 2))
	}
	return n
}

// newClassifier has a convolution, a batch norm, a pooling and a product, and no gradients. Its
// weights follow from the phase.
func newClassifier(t *testing.T, rows int, phase float64) *net {
	n := newNet(t)
	param := func(name string, shape ...int) *G.Node {
		return n.param(name, wave(t, tensor.Float32, phase+float64(len(n.params)), 0.7, shape...))
	}
	n.x = n.input("x", images(t, rows, 0))
	h := must(G.Conv2d(n.x, param("filter", 3, 2, 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
	h = n.batchNorm(h, param("gain", 1, 3, 1, 1), param("shift", 1, 3, 1, 1))
	h = must(G.Rectify(h))
	h = must(G.MaxPool2D(h, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	h = must(G.Reshape(h, tensor.Shape{rows, 12}))
	h = must(G.Mul(h, param("w", 12, 5)))
	h = must(G.BroadcastAdd(h, param("b", 1, 5), nil, []byte{0}))
	n.out = must(G.SoftMax(h))
	n.feed = func(batch int) { n.let(n.x, images(t, rows, batch)) }
	return n
}

// images returns a batch for the classifier. A shorter one is the start of a longer one.
func images(t *testing.T, rows, batch int) *tensor.Dense {
	return wave(t, tensor.Float32, float64(batch), 1, rows, 2, 4, 4)
}
