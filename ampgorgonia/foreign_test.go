package ampgorgonia_test

import (
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"math"
	"testing"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

var nan = float32(math.NaN())

// custom is a user's op on one tensor. Its gradient is that of doubling.
type custom struct {
	name string
	do   func(x *tensor.Dense) (G.Value, error)
}

func (custom) Arity() int                                        { return 1 }
func (custom) Type() hm.Type                                     { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }
func (custom) InferShape(in ...G.DimSizer) (tensor.Shape, error) { return in[0].(tensor.Shape), nil }
func (custom) ReturnsPtr() bool                                  { return true }
func (custom) CallsExtern() bool                                 { return false }
func (custom) OverwritesInput() int                              { return 0 }
func (custom) DiffWRT(int) []bool                                { return []bool{true} }
func (c custom) String() string                                  { return c.name }
func (c custom) WriteHash(h hash.Hash)                           { _, _ = fmt.Fprint(h, c.name) }
func (c custom) Do(in ...G.Value) (G.Value, error)               { return c.do(in[0].(*tensor.Dense)) }

func (c custom) Hashcode() uint32 {
	h := fnv.New32a()
	c.WriteHash(h)
	return h.Sum32()
}

func (custom) SymDiff(_ G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	doubled, err := G.ApplyOp(doubling, grad)
	return G.Nodes{doubled}, err
}

var doubling = &custom{"double", func(x *tensor.Dense) (G.Value, error) { return x.Add(x, tensor.UseUnsafe()) }}

func TestCustomOpRunsInItsDeclaredDtype(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		g := G.NewGraph()
		x := named(g, "x", dense(tensor.Float64, []float64{1, 2, 3, math.Pi}, 2, 2))
		w := named(g, "w", dense(tensor.Float64, []float64{1, 0, 0, 1}, 2, 2))
		exact := must(G.ApplyOp(doubling, x))
		differentiate(t, must(G.Mean(must(G.Mul(must(G.ApplyOp(doubling, must(G.Mul(x, w)))), w)))), x)
		run(t, wrap(t, g, nil, precision))
		require.Equal(t, []float64{2, 4, 6, 2 * math.Pi}, values(exact))
		require.Equal(t, []float64{1, 2, 3, math.Pi}, values(x), "an op that overwrites its argument must get a copy")
		require.Equal(t, []float64{0.5, 0.5, 0.5, 0.5}, gradient(t, x))
	})
}

func TestFaultyOpsGiveErrors(t *testing.T) {
	for want, do := range map[string]func(*tensor.Dense) (G.Value, error){
		"panicked: boom":     func(*tensor.Dense) (G.Value, error) { panic("boom") },
		"refused":            func(*tensor.Dense) (G.Value, error) { return nil, errors.New("refused") },
		"the value is nil":   func(*tensor.Dense) (G.Value, error) { return nil, nil },
		"what the node decl": func(*tensor.Dense) (G.Value, error) { return dense(tensor.Float32, wave(3, 0, 1), 3), nil },
	} {
		g := G.NewGraph()
		must(G.ApplyOp(custom{"faulty", do}, input(g, []float64{1, 2}, 2)))
		err := wrap(t, g, nil).RunAll()
		require.ErrorContains(t, err, `node faulty with "x0"`)
		require.ErrorContains(t, err, want)
	}
}

// badGradient is an op whose gradient fails.
type badGradient struct{ custom }

func (badGradient) SymDiff(_ G.Nodes, _, grad *G.Node) (G.Nodes, error) {
	n, err := G.ApplyOp(custom{"refusing", func(*tensor.Dense) (G.Value, error) { return nil, errors.New("refused") }}, grad)
	return G.Nodes{n}, err
}

func TestAFailureInAGradientNamesTheBackwardPass(t *testing.T) {
	g := G.NewGraph()
	x := input(g, []float64{1, 2}, 2)
	differentiate(t, must(G.Sum(must(G.ApplyOp(badGradient{*doubling}, x)))), x)
	require.Regexp(t, "the backward pass of node double.*refused", wrap(t, g, nil).RunAll())
}

func TestARunThatFailsLeavesNoGradient(t *testing.T) {
	n, fails := newNet(t, tensor.Float32), false
	must(G.ApplyOp(custom{"faulty", func(x *tensor.Dense) (G.Value, error) {
		if fails {
			return nil, errors.New("refused")
		}
		return x, nil
	}}, n.params[0].Deriv()))
	vm := wrap(t, n.g, adam())
	run(t, vm)
	fails = true
	vm.Reset()
	require.ErrorContains(t, vm.RunAll(), "refused")
	require.Equal(t, make([]float64, 120), gradient(t, n.params[2]))
}

// requireLikeStock builds a cost twice, and compares the wrapper with the tape machine.
func requireLikeStock(t *testing.T, build func(g *G.ExprGraph) (cost *G.Node, params G.Nodes)) {
	t.Helper()
	var results [2][]float64
	for i := range results {
		g := G.NewGraph()
		cost, params := build(g)
		var read G.Value
		G.Read(cost, &read)
		if len(params) > 0 {
			differentiate(t, cost, params...)
		}
		if i == 0 {
			run(t, G.NewTapeMachine(g, G.BindDualValues(params...)))
		} else {
			run(t, wrap(t, g, nil, fp32))
		}
		results[i] = numbers(read)
		for _, p := range params {
			results[i] = append(results[i], gradient(t, p)...)
		}
	}
	require.InDeltaSlice(t, results[0], results[1], 1e-5)
}

// weighed sums y with a different weight for each element.
func weighed(y *G.Node) *G.Node {
	weights := named(y.Graph(), "weights", dense(y.Dtype(), wave(y.Shape().TotalSize(), 5, 1), y.Shape()...))
	return must(G.Sum(must(G.HadamardProd(y, weights))))
}

func TestRareAndCompoundOps(t *testing.T) {
	for name, c := range map[string]struct {
		shape       []int
		build       func(x *G.Node) (*G.Node, error)
		forwardOnly bool
	}{
		"Upsample2D": {shape: []int{1, 2, 2, 3}, build: func(x *G.Node) (*G.Node, error) { return G.Upsample2D(x, 2) }},
		"Sparsemax":  {shape: []int{5}, build: func(x *G.Node) (*G.Node, error) { return G.Sparsemax(x) }},
		"Norm":       {shape: []int{3, 4}, build: func(x *G.Node) (*G.Node, error) { return G.Norm(x, 1, 2) }},
		"Ravel":      {shape: []int{3, 4}, build: G.Ravel},
		"MaxPool1D":  {shape: []int{1, 2, 1, 6}, build: func(x *G.Node) (*G.Node, error) { return G.MaxPool1D(x, 2, 0, 2) }},
		"MaxPool2D with four pads": {shape: []int{1, 2, 4, 5}, build: func(x *G.Node) (*G.Node, error) {
			return G.MaxPool2D(x, tensor.Shape{2, 2}, []int{0, 1, 1, 0}, []int{1, 1})
		}},
		"Conv1d": {shape: []int{1, 2, 1, 6}, build: func(x *G.Node) (*G.Node, error) {
			return G.Conv1d(x, input(x.Graph(), wave(12, 1, 1), 2, 2, 1, 3), 3, 1, 1, 1)
		}},
		"BinaryXent": {shape: []int{4}, build: func(x *G.Node) (*G.Node, error) {
			return G.BinaryXent(must(G.Sigmoid(x)), input(x.Graph(), []float64{0, 1, 1, 0}, 4))
		}},
		"Unconcat": {shape: []int{4, 3}, build: func(x *G.Node) (*G.Node, error) {
			parts, err := G.Unconcat(x, 0, 2)
			return must(G.Sub(parts[0], parts[1])), err
		}},
		"YOLOv3": {shape: []int{1, 6, 2, 2}, forwardOnly: true, build: func(x *G.Node) (*G.Node, error) {
			return G.YOLOv3(x, []float32{10, 13}, []int{0}, 4, 1, 0.5)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			requireLikeStock(t, func(g *G.ExprGraph) (*G.Node, G.Nodes) {
				x := input(g, wave(tensor.Shape(c.shape).TotalSize(), 0.5, 1), c.shape...)
				if c.forwardOnly {
					return weighed(must(c.build(x))), nil
				}
				return weighed(must(c.build(x))), G.Nodes{x}
			})
		})
	}
	g := G.NewGraph()
	require.Equal(t, []float64{1, 0, 0, 2}, evaluate(t, must(G.DiagFlat(input(g, []float64{1, 2}, 2)))))
	require.Equal(t, []float64{6}, evaluate(t, must(G.At(input(g, []float64{1, 2, 3, 4, 5, 6}, 2, 3), 1, 2))))
}

func TestBatchNormNormalises(t *testing.T) {
	g := G.NewGraph()
	x := input(g, []float64{1, 3, 10, 30, 1, 3, 10, 30}, 2, 2, 1, 2)
	scale, bias := input(g, []float64{1, 1, 1, 1, 1, 1, 1, 1}, 2, 2, 1, 2), input(g, make([]float64, 8), 2, 2, 1, 2)
	y, _, _, _, err := G.BatchNorm(x, scale, bias, 0.9, 1e-9)
	require.NoError(t, err)
	differentiate(t, weighed(y), x, scale)
	require.InDeltaSlice(t, []float64{-1, 1, -1, 1, -1, 1, -1, 1}, evaluate(t, y), 1e-5)
	grad := gradient(t, x)
	require.NotZero(t, grad[0])
	require.InDelta(t, 0, grad[0]+grad[1]+grad[4]+grad[5], 1e-5, "moving a whole channel changes nothing")
}
