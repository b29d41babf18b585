package differential

import (
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

var silent = ampgorgonia.WithHealing(slog.New(slog.NewTextHandler(io.Discard, nil)))

// scaledNet is layers on badly scaled data.
type scaledNet struct {
	*rand.Rand
	g            *G.ExprGraph
	dtype        tensor.Dtype
	params       G.Nodes
	output, cost G.Value
	text         string
}

func (n *scaledNet) matrix(rows, cols int, element func(row, col int) float64) *G.Node {
	data := make([]float64, rows*cols)
	for i := range data {
		data[i] = element(i/cols, i%cols)
	}
	value := must(dtypes.Convert(tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(data)), n.dtype))
	return G.NodeFromAny(n.g, value, G.WithName(fmt.Sprint("m", len(n.g.AllNodes()))))
}

func (n *scaledNet) choose(what string, choices ...string) string {
	chosen := choices[n.IntN(len(choices))]
	n.text += fmt.Sprintf(" %s=%s", what, chosen)
	return chosen
}

// newScaledNet keeps its offsets where the declared dtype still has digits to spare.
func newScaledNet(seed uint64) *scaledNet {
	n := &scaledNet{Rand: rand.New(rand.NewPCG(seed, 1)), g: G.NewGraph(), dtype: G.Float32}
	digits, reach := 3.0, 3.0
	if n.choose("dtype", "float32", "float64") == "float64" {
		n.dtype, digits, reach = G.Float64, 9, 50
	}
	rows, width := 256, 64+32*n.IntN(2)
	if n.choose("size", "small", "large", "large") == "small" {
		rows, width = 12, 6
	}
	offset, sizes := 0.0, make([]float64, width)
	floats.AddConst(1, sizes)
	switch n.choose("data", "plain", "offset", "offset", "ranges") {
	case "offset":
		offset = math.Pow(10, digits*n.Float64())
	case "ranges":
		for col := range sizes {
			sizes[col] = math.Pow(10, reach*(2*n.Float64()-1))
		}
	}
	h := n.matrix(rows, width, func(_, col int) float64 { return offset + sizes[col]*n.NormFloat64() })
	for layer := range 1 + n.IntN(3) {
		h = n.layer(h, sizes, layer == 0 && offset > 3, digits)
		clear(sizes)
		floats.AddConst(1, sizes)
	}
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(h, n.matrix(rows, width, func(int, int) float64 { return n.NormFloat64() })))))))
	G.Read(h, &n.output)
	G.Read(cost, &n.cost)
	must(G.Grad(cost, n.params...))
	return n
}

func (n *scaledNet) layer(x *G.Node, sizes []float64, cancels bool, digits float64) *G.Node {
	width := len(sizes)
	above := make([]float64, width)
	w := n.matrix(width, width, func(row, col int) float64 {
		if cancels && row%2 == 1 {
			return -above[col]
		}
		above[col] = n.NormFloat64() / math.Sqrt(float64(width)) / sizes[row]
		return above[col]
	})
	n.params = append(n.params, w)
	h := G.Must(G.Mul(x, w))
	switch n.choose("then", "nothing", "relu", "tanh", "there and back") {
	case "relu":
		return G.Must(G.Rectify(h))
	case "tanh":
		return G.Must(G.Tanh(h))
	case "there and back":
		far := math.Pow(10, digits*n.Float64())
		shift := n.matrix(x.Shape()[0], width, func(int, int) float64 { return far })
		return G.Must(G.Sub(G.Must(G.Abs(G.Must(G.Add(h, shift)))), shift))
	}
	return h
}

func (n *scaledNet) results(t *testing.T, vm G.VM) (output, cost []float64, grads [][]float64) {
	require.NoError(t, vm.RunAll(), n.text)
	for _, p := range n.params {
		grads = append(grads, numbers(t, must(p.Grad())))
	}
	return numbers(t, n.output), numbers(t, n.cost), grads
}

func TestBadlyScaledDataGivesStocksResultsByDefault(t *testing.T) {
	moved, narrow := 0, 0
	for _, seed := range seeds(2 * graphs()) {
		n := newScaledNet(seed)
		wantOutput, wantCost, wantGrads := n.results(t, G.NewTapeMachine(n.g, G.BindDualValues(n.params...)))
		values, gradients, opts := 0.1, 0.5, []ampgorgonia.Option{silent}
		if seed%2 == 1 {
			values, gradients, opts = 0.01, 0.01, append(opts, ampgorgonia.WithTolerance(0.01))
		}
		n = newScaledNet(seed)
		vm := ampgorgonia.NewTapeMachine(n.g, G.BindDualValues(n.params...), ampgorgonia.VMOpt(opts...))
		output, cost, grads := n.results(t, vm)
		where := fmt.Sprint("seed ", seed, n.text)
		spread := stat.StdDev(wantOutput, nil) * math.Sqrt(float64(len(output)))
		require.LessOrEqual(t, floats.Distance(wantOutput, output, 2), values*spread, where)
		require.InEpsilonSlice(t, wantCost, cost, values, where)
		largest := 0.0
		for _, want := range wantGrads {
			largest = max(largest, floats.Norm(want, 2))
		}
		for i, want := range wantGrads {
			require.LessOrEqual(t, floats.Distance(want, grads[i], 2), gradients*max(floats.Norm(want, 2), largest/10), where)
		}
		if len(must(vm.Explain()).Moved) > 0 {
			moved++
		} else if len(output) > 1000 {
			narrow++
		}
	}
	require.Greater(t, min(moved, narrow), graphs()/5, "both outcomes must occur")
}

// With a policy that rounds every product, and no tolerance to speak of, a float64 graph of any ops must find its way back.
func TestRandomFloat64GraphsReachTheirDeclaredResults(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	allHalf := ampgorgonia.WithPolicy(casting.Policy{Ops: map[string]casting.Class{"matmul": casting.Half, "conv": casting.Half, "add": casting.Half}})
	tight := ampgorgonia.WithTolerance(1e-11)
	for _, seed := range seeds(3 * graphs()) {
		m := build(seed, randomOps)
		if m.cost == nil || m.dtype != G.Float64 {
			continue
		}
		results := func(opts ...ampgorgonia.Option) []float64 {
			vm := must(ampgorgonia.Wrap(m.g, G.NewVanillaSolver(), append(opts, silent, ampgorgonia.WithPublished(m.cost.node))...))
			require.NoError(t, vm.RunAll(), m.text)
			require.NoError(t, vm.Close())
			all := numbers(t, m.cost.node.Value())
			for _, p := range m.params {
				all = append(all, numbers(t, must(p.node.Grad()))...)
				G.ZeroValue(must(p.node.Grad()))
			}
			return all
		}
		want := results(ampgorgonia.WithPrecision(tensor.Float64))
		for i, opts := range [][]ampgorgonia.Option{nil, {allHalf, tight}, {ampgorgonia.WithPrecision(dtypes.BFloat16), tight}} {
			require.InDeltaSlice(t, want, results(opts...), 1e-9*floats.Norm(want, 2), "seed %d, options %d\n%s", seed, i, m.text)
		}
	}
}
