//go:build !oldgorgonia

package differential

import (
	"fmt"
	"math"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// stage is some ops that stock gorgonia gets right.
type stage struct {
	name  string
	build func(n *net, x *G.Node) *G.Node
}

func (s stage) String() string { return s.name }

// stages keep the shape 3×3.
var stages = []stage{
	{"x·w", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(x, n.weight(3, 3))) }},
	{"w·x", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(n.weight(3, 3), x)) }},
	// Two biases in a row would share a gradient, which stock applies to only one.
	{"sin(x+b)", func(n *net, x *G.Node) *G.Node {
		return G.Must(G.Sin(G.Must(G.BroadcastAdd(x, n.weight(1, 3), nil, []byte{0}))))
	}},
	{"x⊙w", func(n *net, x *G.Node) *G.Node { return G.Must(G.HadamardProd(x, n.weight(3, 3))) }},
	{"x·scalar", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(x, n.weight())) }},
	{"x·w-x", func(n *net, x *G.Node) *G.Node { return G.Must(G.Sub(G.Must(G.Mul(x, n.weight(3, 3))), x)) }},
	{"tanh", func(_ *net, x *G.Node) *G.Node { return G.Must(G.Tanh(x)) }},
	{"sigmoid", func(_ *net, x *G.Node) *G.Node { return G.Must(G.Sigmoid(x)) }},
	{"sin", func(_ *net, x *G.Node) *G.Node { return G.Must(G.Sin(x)) }},
	{"rectify", func(_ *net, x *G.Node) *G.Node { return G.Must(G.Rectify(x)) }},
}

// normStage has a large epsilon, since three rows can have next to no variance.
var normStage = stage{"sin(norm)", func(n *net, x *G.Node) *G.Node {
	y, _, _, op, err := G.BatchNorm(x, n.weight(1, 3), n.weight(1, 3), 0.25, 0.1)
	check(err)
	n.norm = op
	return G.Must(G.Sin(y))
}}

// heads end a graph in a value of some rank.
var heads = []stage{
	{"matrix", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(x, n.weight(3, 2))) }},
	{"vector", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(x, n.weight(3))) }},
	{"scalar", func(n *net, x *G.Node) *G.Node { return G.Must(G.Mul(G.Must(G.Sum(x, 0)), n.weight(3))) }},
}

// net is one graph of a program, and its machines.
type net struct {
	g *G.ExprGraph
	// x is three rows of data, from firstRow on.
	data, x, out, cost *G.Node
	firstRow           int
	// grads matches params, and forward is the nodes from before G.Grad.
	params, grads, forward G.Nodes
	norm                   *G.BatchNormOp
	read                   G.Value
	machines               []*machine
	source                 weightSource
}

// weightSource gives a new graph the value of each weight.
type weightSource func(position int, shape []int) G.Value

// building is held while a graph is built, since G.Grad writes to constants that all graphs share.
var building sync.Mutex

func newNet(s *script, data G.Value, source weightSource) *net {
	building.Lock()
	defer building.Unlock()
	n := &net{g: G.NewGraph(), source: source}
	n.data = G.NodeFromAny(n.g, data, G.WithName("data"))
	n.x = n.data
	if s.sliced {
		n.x = G.Must(G.Slice(n.data, G.S(0, 3)))
	}
	n.out = n.x
	for _, stage := range s.stages {
		n.out = stage.build(n, n.out)
	}
	n.cost = G.Must(G.Square(n.out))
	if !n.cost.IsScalar() {
		n.cost = G.Must(G.Mean(n.cost))
	}
	n.forward = slices.Clone(n.g.AllNodes())
	G.Read(n.out, &n.read)
	wrt := slices.Clone(n.params)
	if s.dataHasGradient {
		wrt = append(wrt, n.data)
	}
	n.grads = must(G.Grad(n.cost, wrt...))[:len(n.params)]
	return n
}

func (n *net) weight(shape ...int) *G.Node {
	position := len(n.params)
	w := G.NodeFromAny(n.g, n.source(position, shape), G.WithName(fmt.Sprint("w", position)))
	n.params = append(n.params, w)
	return w
}

func (n *net) shared(position int, _ []int) G.Value { return n.params[position].Value() }

func (n *net) cloned(position int, _ []int) G.Value {
	return must(G.CloneValue(n.params[position].Value()))
}

func (n *net) moveSlice(firstRow int) {
	n.firstRow = firstRow
	check(G.UnsafeLet(n.x, G.S(firstRow, firstRow+3)))
}

// statistics returns the batch norm's own tensors, if there is one.
func (n *net) statistics() []G.Value {
	if n.norm == nil {
		return nil
	}
	runningMean, runningVariance := n.norm.Stats()
	return []G.Value{runningMean, runningVariance}
}

func (n *net) copyStatisticsFrom(other *net) {
	if n.norm != nil {
		check(n.norm.SetStats(other.norm.Stats()))
	}
}

// keepStatistics returns a function that puts back the statistics as they are now.
func (n *net) keepStatistics() (restore func()) {
	var kept [][]float64
	for _, statistic := range n.statistics() {
		kept = append(kept, elementsOf(statistic))
	}
	return func() {
		for i, statistic := range n.statistics() {
			overwrite(statistic, kept[i])
		}
	}
}

// setMode is SetTraining without its reset of the statistics.
func (n *net) setMode(training bool) {
	if n.norm != nil {
		defer n.keepStatistics()()
		check(n.norm.SetTraining(training))
	}
}

// someValue returns other elements for each number. With larger ones a deep graph can diverge, and
// float32 then parts from float64 on stock too.
func someValue(dt tensor.Dtype, number int, shape []int) G.Value {
	if len(shape) == 0 {
		x := 0.9 + 0.3*math.Sin(float64(number))
		if dt == tensor.Float32 {
			return G.NewF32(float32(x))
		}
		return G.NewF64(x)
	}
	v := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	elements := make([]float64, v.Size())
	for i := range elements {
		elements[i] = 0.75 * math.Sin(float64(i*i+7*number))
	}
	overwrite(v, elements)
	return v
}

// elementsOf returns a copy.
func elementsOf(v G.Value) (elements []float64) {
	if view, ok := v.(*tensor.Dense); ok && view.IsMaterializable() {
		v = view.Materialize()
	}
	switch data := v.Data().(type) {
	case float32:
		return []float64{float64(data)}
	case float64:
		return []float64{data}
	case []float32:
		for _, x := range data {
			elements = append(elements, float64(x))
		}
		return elements
	default:
		return slices.Clone(data.([]float64))
	}
}

func overwrite(v G.Value, elements []float64) {
	switch v := v.(type) {
	case *G.F32:
		*v = G.F32(elements[0])
	case *G.F64:
		*v = G.F64(elements[0])
	case *tensor.Dense:
		for i, x := range elements {
			if v.Dtype() == tensor.Float32 {
				v.SetF32(i, float32(x))
			} else {
				v.SetF64(i, x)
			}
		}
	}
}
