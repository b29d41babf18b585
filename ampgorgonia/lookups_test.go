//go:build !oldgorgonia

package ampgorgonia_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/scaler"
)

func integers(g *G.ExprGraph, data []int, shape ...int) *G.Node {
	return named(g, fmt.Sprint("ids", len(g.AllNodes())), tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)))
}

func TestIntegerArithmeticIsExactAndNotForeign(t *testing.T) {
	const huge = 1<<62 + 1
	g := G.NewGraph()
	x, y := integers(g, []int{huge, -7, 7, 4}, 2, 2), integers(g, []int{huge - 1, 2, -2, 4}, 2, 2)
	want := map[*G.Node]any{
		must(G.Sub(x, y)):                         []int{1, -9, 9, 0},
		must(G.Add(x, G.NewConstant(2))):          []int{huge + 2, -5, 9, 6},
		must(G.HadamardProd(x, y)):                []int{1 << 62, -14, -14, 16},
		must(G.Add(must(G.HadamardDiv(x, y)), y)): []int{huge, -1, -5, 5},
		must(G.Gt(x, y, true)):                    []int{1, 0, 1, 0},
		must(G.Eq(x, y, false)):                   []bool{false, false, false, true},
		must(G.Transpose(x)):                      []int{huge, 7, -7, 4},
		must(G.Slice(x, nil, G.S(0))):             []int{huge, 7},
		must(G.Concat(1, x, y)):                   []int{huge, -7, huge - 1, 2, 7, 4, -2, 4},
		must(G.BroadcastAdd(x, integers(g, []int{1, 2}, 1, 2), nil, []byte{0})): []int{huge + 1, -5, 8, 6},
		must(G.ByIndices(x, integers(g, []int{1, 0}, 2), 0)):                    []int{7, 4, huge, -7},
	}
	vm := wrap(t, g, nil)
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.NotContains(t, plan.String(), "foreign")
	run(t, vm)
	for n, numbers := range want {
		require.Equal(t, numbers, n.Value().Data(), n.Name())
	}
	y.Value().Data().([]int)[1] = 0
	vm.Reset()
	require.ErrorContains(t, vm.RunAll(), "divided by zero")
}

func TestManyLookupsShareTheGradientOfTheirTable(t *testing.T) {
	const rows, width = 20000, 256
	for dt, most := range map[tensor.Dtype]int{tensor.Float32: 2 << 20, tensor.Float64: 4 << 20} {
		g := G.NewGraph()
		table := named(g, "table", tensor.New(tensor.Of(dt), tensor.WithShape(rows, width)))
		h := named(g, "h", tensor.New(tensor.Of(dt), tensor.WithShape(2, width)))
		for step := range 64 {
			h = must(G.Add(h, must(G.ByIndices(table, integers(g, []int{0, step}, 2), 0))))
		}
		differentiate(t, must(G.Sum(h)), table)
		vm := byDefault(t, g, adam())
		require.Less(t, activations(t, vm), most)
		run(t, vm)
		run(t, vm)
		grad := gradient(t, table)
		require.Equal(t, []float64{130, 2, 2, 0}, []float64{grad[0], grad[width], grad[64*width-1], grad[64*width]})
	}
}

func TestATiedTableGetsBothGradientsUnscaledAndChecked(t *testing.T) {
	g := G.NewGraph()
	table, weights := input(g, []float64{1, 2, 3, 4, 5, 6}, 3, 2), input(g, []float64{1, 0, 0, 0, 0, 2}, 2, 3)
	logits := must(G.Mul(must(G.ByIndices(table, integers(g, []int{1, 1}, 2), 0)), must(G.Transpose(table))))
	differentiate(t, must(G.Sum(must(G.HadamardProd(logits, weights)))), table)
	scale, err := scaler.Fixed(8)
	require.NoError(t, err)
	vm := wrap(t, g, adam(), fp16, ampgorgonia.WithScaler(scale))
	run(t, vm)
	require.Equal(t, []float64{3, 4, 11, 14, 6, 8}, gradient(t, table))

	elements(table)[0] = float32(math.Inf(1)) // which reaches only the looked-up row's gradient
	run(t, vm)
	require.NoError(t, vm.Step(G.NodesToValueGrads(G.Nodes{table})))
	require.Equal(t, []float64{2, 3, 4, 5, 6}, values(table)[1:])
}

func TestATiledLossPublishesItsLogits(t *testing.T) {
	g := G.NewGraph()
	w := input(g, wave(4*90, 1, 1), 4, 90)
	logits := must(G.Mul(input(g, wave(70*4, 0, 1), 70, 4), w))
	logs := must(G.Log(must(G.SoftMax(logits))))
	labels := integers(g, []int{3, 95, 6299}, 3)
	differentiate(t, must(G.Mean(must(G.ByIndices(must(G.Ravel(logs)), labels, 0)))), w)
	run(t, wrap(t, g, adam(), fp32))
	want := values(logits, logs)
	clear(elements(logits))
	t.Setenv("AMP_DEBUG", "tiles")
	vm := wrap(t, g, adam(), fp32, ampgorgonia.WithProfile())
	run(t, vm)
	require.NotContains(t, vm.Profile().String(), "exp")
	requireAlike(t, want, values(logits, logs))

	labels.Value().Data().([]int)[1] = 6300
	vm.Reset()
	require.ErrorContains(t, vm.RunAll(), "index 6300, at position 1, is outside")
}
