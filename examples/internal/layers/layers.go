// Package layers builds the pieces that several examples share, with stock gorgonia only unless
// parameters are to be half.
package layers

import (
	"math"
	"math/rand/v2"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// Net is a float32 graph and its weights.
type Net struct {
	Graph  *G.ExprGraph
	Params G.Nodes
	Rand   *rand.Rand
	// HalfParams makes Param declare bf16 weights, which the model reads as float32.
	HalfParams bool
}

// New returns an empty net, whose initial weights follow from the seed.
func New(seed uint64) *Net { return &Net{Graph: G.NewGraph(), Rand: rand.New(rand.NewPCG(seed, 0))} }

// Input adds a tensor of zeros, to be filled in place.
func (n *Net) Input(name string, shape ...int) (*G.Node, *tensor.Dense) {
	value := tensor.New(tensor.Of(G.Float32), tensor.WithShape(shape...))
	return G.NodeFromAny(n.Graph, value, G.WithName(name)), value
}

// Param adds a weight that starts uniform between -limit and limit.
func (n *Net) Param(name string, limit float64, shape ...int) *G.Node {
	weights := make([]float32, tensor.Shape(shape).TotalSize())
	for i := range weights {
		weights[i] = float32(limit * (2*n.Rand.Float64() - 1))
	}
	value := tensor.New(tensor.WithShape(shape...), tensor.WithBacking(weights))
	if n.HalfParams {
		value, _ = dtypes.Convert(value, dtypes.BFloat16) // which fails only for what is no float
	}
	node := G.NodeFromAny(n.Graph, value, G.WithName(name))
	n.Params = append(n.Params, node)
	if n.HalfParams {
		return G.Must(casting.Cast(node, tensor.Float32))
	}
	return node
}

// Filled adds a weight whose elements all start at one value.
func (n *Net) Filled(name string, value float32, shape ...int) *G.Node {
	node := n.Param(name, 0, shape...)
	weights := node.Value().Data().([]float32)
	for i := range weights {
		weights[i] = value
	}
	return node
}

// Linear adds a dense layer with a bias.
func (n *Net) Linear(name string, x *G.Node, width int) *G.Node {
	limit := 1 / math.Sqrt(float64(x.Shape()[1]))
	product := G.Must(G.Mul(x, n.Param(name+".weight", limit, x.Shape()[1], width)))
	return G.Must(G.BroadcastAdd(product, n.Param(name+".bias", limit, 1, width), nil, []byte{0}))
}

// Classifier adds the 784-512-256-10 network, and returns its logits.
func (n *Net) Classifier(x *G.Node) *G.Node {
	x = G.Must(G.Rectify(n.Linear("first", x, 512)))
	x = G.Must(G.Rectify(n.Linear("second", x, 256)))
	return n.Linear("output", x, 10)
}

// CrossEntropy returns the mean loss of rows of logits, given one-hot labels.
func CrossEntropy(logits, labels *G.Node) *G.Node {
	picked := G.Must(G.HadamardProd(G.Must(G.Log(G.Must(G.SoftMax(logits)))), labels))
	return G.Must(G.Neg(G.Must(G.Mean(G.Must(G.Sum(picked, 1))))))
}
