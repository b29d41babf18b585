package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// These are the small inputs of docs/compatibility.md, for which stock gorgonia is wrong.

func counting(n int) []float64 { return tensor.Range(tensor.Float64, 0, n).([]float64) }

func TestSoftMaxOfDistantRows(t *testing.T) {
	y := must(G.SoftMax(input(G.NewGraph(), []float64{100, 0, 0, 1}, 2, 2)))
	require.InDeltaSlice(t, []float64{1, 0, 0.2689414, 0.7310586}, evaluate(t, y), 1e-6)
}

func TestAddLeavesAReshapedInput(t *testing.T) {
	g := G.NewGraph()
	x := input(g, counting(4), 4)
	y := must(G.Add(must(G.Reshape(x, tensor.Shape{2, 2})), input(g, []float64{1, 1, 1, 1}, 2, 2)))
	require.Equal(t, []float64{1, 2, 3, 4}, evaluate(t, y))
	require.Equal(t, counting(4), values(x))
}

func TestMulOfAColumnView(t *testing.T) {
	g := G.NewGraph()
	view, err := dense(tensor.Float32, counting(6), 2, 3).Slice(nil, G.S(1, 3))
	require.NoError(t, err)
	require.Equal(t, []float64{1, 2, 4, 5}, evaluate(t, must(G.Mul(named(g, "view", view), input(g, []float64{1, 0, 0, 1}, 2, 2)))))
}

func TestReductionsAlongInnerAxes(t *testing.T) {
	x := input(G.NewGraph(), counting(120), 2, 3, 4, 5)
	require.Equal(t, []float64{30, 34, 38, 42, 46, 110}, evaluate(t, must(G.Sum(x, 2)))[:6])
	require.Equal(t, []float64{15, 16, 17, 18, 19, 35}, evaluate(t, must(G.Max(x, 2)))[:6])
	require.Equal(t, []float64{9.5, 29.5, 49.5, 69.5, 89.5, 109.5}, evaluate(t, must(G.Mean(x, 2, 3))))

	small := input(x.Graph(), make([]float64, 30), 2, 3, 1, 5)
	differentiate(t, must(G.Sum(must(G.BroadcastHadamardProd(x, small, nil, []byte{2})))), small)
	run(t, wrap(t, x.Graph(), nil))
	require.Equal(t, []float64{30, 34, 38, 42, 46, 110}, gradient(t, small)[:6])
}

func TestSlopesOfLog2AndInverseSqrt(t *testing.T) {
	g := G.NewGraph()
	a, b := input(g, []float64{1, 4}, 2), input(g, []float64{1, 4}, 2)
	differentiate(t, must(G.Sum(must(G.Add(must(G.Log2(a)), must(G.InverseSqrt(b)))))), a, b)
	run(t, wrap(t, g, nil))
	require.InDeltaSlice(t, []float64{math.Log2E, math.Log2E / 4, -0.5, -0.0625}, append(gradient(t, a), gradient(t, b)...), 1e-6)
}

func TestRectifyOfMinusInfinity(t *testing.T) {
	require.Equal(t, []float64{0, 2}, evaluate(t, must(G.Rectify(input(G.NewGraph(), []float64{math.Inf(-1), 2}, 2)))))
}

func TestMiddleValuesAreNotOverwritten(t *testing.T) {
	g := G.NewGraph()
	middle := must(G.Neg(input(g, []float64{1, 2}, 2)))
	must(G.Exp(middle))
	run(t, wrap(t, g, nil, ampgorgonia.WithPublished(middle)))
	require.Equal(t, []float64{-1, -2}, values(middle))
}
