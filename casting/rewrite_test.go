package casting_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wave(g *G.ExprGraph, name string, amplitude float64, shape ...int) *G.Node {
	data := make([]float32, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(amplitude * math.Sin(float64(i*i)*0.37+float64(len(g.AllNodes()))))
	}
	return G.NodeFromAny(g, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), G.WithName(name))
}

// convnet has a residual connection, so that a half node has two readers.
type convnet struct {
	g                       *G.ExprGraph
	x, hidden, logits, cost *G.Node
	params                  G.Nodes
}

func newConvnet() *convnet {
	g := G.NewGraph()
	n := &convnet{g: g, x: wave(g, "x", 1, 4, 2, 6, 6)}
	n.params = G.Nodes{wave(g, "filter", 0.3, 3, 2, 3, 3), wave(g, "w1", 0.3, 27, 27), wave(g, "bias", 0.3, 1, 27), wave(g, "w2", 0.3, 27, 5)}
	h := must(G.Rectify(must(G.Conv2d(n.x, n.params[0], tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))))
	h = must(G.Reshape(must(G.MaxPool2D(h, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2})), tensor.Shape{4, 27}))
	n.hidden = must(G.Add(h, must(G.Tanh(must(G.BroadcastAdd(must(G.Mul(h, n.params[1])), n.params[2], nil, []byte{0}))))))
	n.logits = must(G.Mul(n.hidden, n.params[3]))
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(n.logits, wave(g, "y", 1, 4, 5)))))))
	return n
}

func gradients(t *testing.T, vm G.VM, params G.Nodes) (all []float32) {
	require.NoError(t, vm.RunAll())
	for _, p := range params {
		grad, err := p.Grad()
		require.NoError(t, err)
		all = append(all, grad.Data().([]float32)...)
	}
	return all
}

func mapped(nodes map[*G.Node]*G.Node, old G.Nodes) (made G.Nodes) {
	for _, n := range old {
		made = append(made, nodes[n])
	}
	return made
}

func TestRewrittenGraphRunsOnTheTapeMachine(t *testing.T) {
	stock := newConvnet()
	var wantCost G.Value
	G.Read(stock.cost, &wantCost)
	_, err := G.Grad(stock.cost, stock.params...)
	require.NoError(t, err)
	want := gradients(t, G.NewTapeMachine(stock.g, G.BindDualValues(stock.params...)), stock.params)

	for dt, tolerance := range map[tensor.Dtype]float64{tensor.Float32: 1e-5, dtypes.BFloat16: 0x1p-5, dtypes.Float16: 0x1p-8} {
		for _, wrapped := range []bool{false, true} {
			n := newConvnet()
			var cost G.Value
			G.Read(n.cost, &cost)
			if wrapped { // gradients in the old graph must not matter
				_, err = G.Grad(n.cost, n.params...)
				require.NoError(t, err)
			}
			before := len(n.g.AllNodes())
			g, nodes, err := casting.Rewrite(n.g, casting.WithPrecision(dt))
			require.NoError(t, err)
			require.Len(t, n.g.AllNodes(), before)
			require.Equal(t, []tensor.Dtype{dt, tensor.Float32}, []tensor.Dtype{nodes[n.hidden].Dtype(), nodes[n.logits].Dtype()})

			params := mapped(nodes, n.params)
			_, err = G.Grad(nodes[n.cost], params...)
			require.NoError(t, err)
			var vm G.VM = G.NewTapeMachine(g, G.BindDualValues(params...))
			if wrapped {
				vm, err = ampgorgonia.Wrap(g, nil, ampgorgonia.WithPrecision(tensor.Float32))
				require.NoError(t, err)
			}
			got := gradients(t, vm, params)
			require.InDeltaSlice(t, want, got, tolerance, "%v, wrapped %v", dt, wrapped)
			require.InEpsilon(t, wantCost.Data(), cost.Data(), tolerance)
			require.Contains(t, g.ToDot(), "matmul")
		}
	}
}

func TestRewrittenGraphLearns(t *testing.T) {
	n := newConvnet()
	var cost G.Value
	G.Read(n.cost, &cost)
	g, nodes, err := casting.Rewrite(n.g)
	require.NoError(t, err)
	require.Contains(t, g.ToDot(), "cast to bf16")
	params := mapped(nodes, n.params)
	_, err = G.Grad(nodes[n.cost], params...)
	require.NoError(t, err)
	vm, solver := G.NewTapeMachine(g, G.BindDualValues(params...)), G.NewMomentum(G.WithLearnRate(0.02))
	for range 100 {
		require.NoError(t, vm.RunAll())
		require.NoError(t, solver.Step(G.NodesToValueGrads(params)))
		vm.Reset()
	}
	require.Less(t, cost.Data(), float32(0.001))
	require.Same(t, n.params[0].Value(), params[0].Value())
}

func TestRewriteFollowsThePolicy(t *testing.T) {
	n := newConvnet()
	for _, policy := range []casting.Policy{
		{Ops: map[string]casting.Class{"tanh": casting.FP32}}, {Nodes: map[*G.Node]casting.Class{n.logits: casting.FP32}},
	} {
		_, nodes, err := casting.Rewrite(n.g, casting.WithPolicy(policy))
		require.NoError(t, err)
		require.Equal(t, tensor.Float32, nodes[n.hidden].Dtype())
	}
	_, _, err := casting.Rewrite(n.g, casting.WithPrecision(tensor.Int))
	require.ErrorContains(t, err, "the precision int")
	_, _, err = casting.Rewrite(nil)
	require.ErrorContains(t, err, "nil")
}

func TestCastByHand(t *testing.T) {
	for _, rewritten := range []bool{false, true} {
		g := G.NewGraph()
		x := G.NodeFromAny(g, tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1.001, 2, 3, 4})), G.WithName("x"))
		narrow, err := dtypes.Convert(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 0, 0, 2})), dtypes.BFloat16)
		require.NoError(t, err)
		product := must(G.Mul(must(casting.Cast(x, dtypes.BFloat16)), G.NodeFromAny(g, narrow, G.WithName("w"))))
		cost := must(G.Sum(must(casting.Cast(product, tensor.Float32))))
		var total G.Value
		G.Read(cost, &total)
		if rewritten {
			var nodes map[*G.Node]*G.Node
			g, nodes, err = casting.Rewrite(g)
			require.NoError(t, err)
			x, cost = nodes[x], nodes[cost]
		}
		_, err = G.Grad(cost, x)
		require.NoError(t, err)
		var vm G.VM = G.NewTapeMachine(g, G.BindDualValues(x))
		if !rewritten {
			vm, err = ampgorgonia.Wrap(g, nil)
			require.NoError(t, err)
		}
		require.Equal(t, []float32{1, 2, 1, 2}, gradients(t, vm, G.Nodes{x}))
		require.Equal(t, float32(16), total.Data())
	}
	_, err := casting.Cast(G.NewScalar(G.NewGraph(), G.Int, G.WithName("count")), dtypes.Float16)
	require.ErrorContains(t, err, `"count" cannot be cast`)
}

func ExampleRewrite() {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(2, 2), G.WithName("x"), G.WithInit(G.Ones()))
	w := G.NewMatrix(g, G.Float32, G.WithShape(2, 2), G.WithName("w"), G.WithInit(G.Ones()))
	hidden := G.Must(G.Rectify(G.Must(G.Mul(x, w))))
	cost := G.Must(G.Sum(G.Must(G.Mul(hidden, w))))

	mixed, nodes, _ := casting.Rewrite(g)
	_, _ = G.Grad(nodes[cost], nodes[w])
	_ = G.NewTapeMachine(mixed, G.BindDualValues(nodes[w])).RunAll()

	grad, _ := nodes[w].Grad()
	fmt.Println(nodes[hidden].Dtype(), nodes[cost].Dtype(), grad.Data())
	// Output: BF16 float32 [8 8 8 8]
}
