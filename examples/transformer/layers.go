// Package transformer builds GPT-2 and BERT in plain gorgonia, with the names that Hugging Face's files give
// their weights. Import it, or copy the layers that you need.
package transformer

import (
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// Net is a float32 graph. Its layers panic on shapes that do not fit, as G.Must does.
type Net struct {
	Graph *G.ExprGraph
	// Weights have no values until they are loaded.
	Weights G.Nodes
	// Half makes the matrices bf16, for weights that are not trained.
	Half bool
	// Rank, unless 0, gives each Dense a LoRA adapter. Adapters holds the two factors of each in turn. Both start as
	// zeros, so give the first random numbers.
	Rank     int
	Adapters G.Nodes
}

// NewNet returns an empty one.
func NewNet() *Net { return &Net{Graph: G.NewGraph()} }

// Input adds a node without a value.
func (n *Net) Input(name string, dt tensor.Dtype, shape ...int) *G.Node {
	return G.NewTensor(n.Graph, dt, len(shape), G.WithShape(shape...), G.WithName(name))
}

// Weight adds one, and returns it as float32.
func (n *Net) Weight(name string, shape ...int) *G.Node {
	if n.Half && len(shape) == 2 && shape[0] > 1 {
		n.Weights = append(n.Weights, n.Input(name, dtypes.BFloat16, shape...))
		return G.Must(casting.Cast(n.Weights[len(n.Weights)-1], G.Float32))
	}
	n.Weights = append(n.Weights, n.Input(name, G.Float32, shape...))
	return n.Weights[len(n.Weights)-1]
}

// Dense is x·W + b, as GPT-2 stores its layers.
func (n *Net) Dense(name string, x *G.Node, width int) *G.Node {
	in := x.Shape()[1]
	y := G.Must(G.Mul(x, n.Weight(name+".weight", in, width)))
	if n.Rank > 0 {
		down := G.NewMatrix(n.Graph, G.Float32, G.WithShape(in, n.Rank), G.WithName(name+".down"), G.WithInit(G.Zeroes()))
		up := G.NewMatrix(n.Graph, G.Float32, G.WithShape(n.Rank, width), G.WithName(name+".up"), G.WithInit(G.Zeroes()))
		n.Adapters = append(n.Adapters, down, up)
		y = G.Must(G.Add(y, G.Must(G.Mul(G.Must(G.Mul(x, down)), up))))
	}
	return n.addBias(name, y)
}

// Linear is x·Wᵀ + b, as PyTorch stores its layers.
func (n *Net) Linear(name string, x *G.Node, width int) *G.Node {
	return n.addBias(name, G.Must(G.Mul(x, G.Must(G.Transpose(n.Weight(name+".weight", width, x.Shape()[1]))))))
}

func (n *Net) addBias(name string, x *G.Node) *G.Node {
	return G.Must(G.BroadcastAdd(x, n.Weight(name+".bias", 1, x.Shape()[1]), nil, []byte{0}))
}

// LayerNorm normalises each row of a matrix.
func (n *Net) LayerNorm(name string, x *G.Node, epsilon float64) *G.Node {
	mean := func(x *G.Node) *G.Node { return Reshape(G.Must(G.Mean(x, 1)), x.Shape()[0], 1) }
	centred := G.Must(G.BroadcastSub(x, mean(x), nil, []byte{1}))
	spread := G.Must(G.Sqrt(G.Must(G.Add(mean(G.Must(G.Square(centred))), Number(epsilon)))))
	unit := G.Must(G.BroadcastHadamardDiv(centred, spread, nil, []byte{1}))
	return n.addBias(name, G.Must(G.BroadcastHadamardProd(unit, n.Weight(name+".weight", 1, x.Shape()[1]), nil, []byte{0})))
}

// Embed looks up (sequences, tokens) in a table of words, and adds the positions from the first on. It gives a row for each token.
func Embed(ids, words, positions *G.Node, first int) *G.Node {
	sequences, tokens, width := ids.Shape()[0], ids.Shape()[1], words.Shape()[1]
	x := Reshape(G.Must(G.ByIndices(words, Reshape(ids, sequences*tokens), 0)), sequences, tokens, width)
	places := Reshape(G.Must(G.Slice(positions, G.S(first, first+tokens))), 1, tokens, width)
	return Reshape(G.Must(G.BroadcastAdd(x, places, nil, []byte{0})), sequences*tokens, width)
}

// Heads turns a row for each token into (sequences, heads, tokens, features).
func Heads(x *G.Node, sequences, heads int) *G.Node {
	return G.Must(G.Transpose(Reshape(x, sequences, x.Shape()[0]/sequences, heads, x.Shape()[1]/heads), 0, 2, 1, 3))
}

// Attend takes what Heads gives, and returns a row for each query. The mask is added to the scores,
// (sequences, heads, queries, keys), and is repeated along its axes of size 1.
func Attend(queries, keys, values, mask *G.Node) *G.Node {
	sequences, heads, tokens, features := queries.Shape()[0], queries.Shape()[1], queries.Shape()[2], queries.Shape()[3]
	stack := func(x *G.Node) *G.Node { return Reshape(x, sequences*heads, x.Shape()[2], x.Shape()[3]) }
	scores := G.Must(G.BatchedMatMul(stack(queries), G.Must(G.Transpose(stack(keys), 0, 2, 1))))
	scores = Reshape(G.Must(G.Mul(scores, Number(1/math.Sqrt(float64(features))))), sequences, heads, tokens, keys.Shape()[2])
	var repeated []byte
	for axis, side := range mask.Shape() {
		if side == 1 {
			repeated = append(repeated, byte(axis))
		}
	}
	weights := G.Must(G.SoftMax(stack(G.Must(G.BroadcastAdd(scores, mask, nil, repeated)))))
	mixed := Reshape(G.Must(G.BatchedMatMul(weights, stack(values))), sequences, heads, tokens, features)
	return Reshape(G.Must(G.Transpose(mixed, 0, 2, 1, 3)), sequences*tokens, heads*features)
}

// CausalMask hides from each of some tokens those after it. So many others have come before them.
func (n *Net) CausalMask(past, tokens int) *G.Node {
	mask := make([]float32, tokens*(past+tokens))
	for i := range mask {
		if query, key := past+i/(past+tokens), i%(past+tokens); key > query {
			mask[i] = float32(math.Inf(-1))
		}
	}
	return G.NodeFromAny(n.Graph, tensor.New(tensor.WithShape(1, 1, tokens, past+tokens), tensor.WithBacking(mask)), G.WithName("causal mask"))
}

// TanhGELU is GPT-2's approximation.
func TanhGELU(x *G.Node) *G.Node {
	inner := G.Must(G.HadamardProd(x, polynomial(G.Must(G.Square(x)), 2*math.Sqrt(2/math.Pi), 2*math.Sqrt(2/math.Pi)*0.044715)))
	return G.Must(G.HadamardProd(x, G.Must(G.Sigmoid(inner))))
}

// GELU is x times the normal distribution function. Gorgonia has no erf, so the tail is by formula
// 26.2.17 of Abramowitz and Stegun, which is right to 7.5e-8.
func GELU(x *G.Node) *G.Node {
	size := G.Must(G.Abs(x))
	t := G.Must(G.Inverse(polynomial(size, 1, 0.2316419)))
	series := G.Must(G.HadamardProd(t, polynomial(t, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)))
	density := G.Must(G.Exp(polynomial(G.Must(G.Square(x)), -math.Log(2*math.Pi)/2, -0.5)))
	return G.Must(G.Sub(G.Must(G.Rectify(x)), G.Must(G.HadamardProd(size, G.Must(G.HadamardProd(density, series))))))
}

// polynomial takes at least two coefficients, the constant one first.
func polynomial(x *G.Node, coefficients ...float64) *G.Node {
	rest := Number(coefficients[1])
	if len(coefficients) == 2 {
		return G.Must(G.Add(G.Must(G.Mul(x, rest)), Number(coefficients[0])))
	}
	return G.Must(G.Add(G.Must(G.HadamardProd(x, polynomial(x, coefficients[1:]...))), Number(coefficients[0])))
}

// Number returns a float32 constant.
func Number(x float64) *G.Node { return G.NewConstant(float32(x)) }

// Reshape is G.Reshape.
func Reshape(x *G.Node, shape ...int) *G.Node { return G.Must(G.Reshape(x, shape)) }

// IDs returns sequences of one length as a tensor.
func IDs(sequences ...[]int) *tensor.Dense {
	var all []int
	for _, ids := range sequences {
		all = append(all, ids...)
	}
	return tensor.New(tensor.WithShape(len(sequences), len(sequences[0])), tensor.WithBacking(all))
}
