package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/optim"
)

// The 17th run is checked, while the gradient holds the shares of 16 others.
func TestEarlierGradientsAreNoErrorOfARun(t *testing.T) {
	want := smallestLargeLayer(t, tensor.Float32, 0).onStock(t)[2]
	floats.Scale(17, want)
	l := smallestLargeLayer(t, tensor.Float32, 0)
	option, compared := comparisons()
	vm := byDefault(t, l.g, adam(), option)
	for range 17 {
		run(t, vm)
	}
	require.Equal(t, []int{1, 17}, compared())
	require.Empty(t, moved(t, vm))
	requireNear(t, [][]float64{want}, [][]float64{gradient(t, l.params[0])}, 0.01)
}

// Some squares become Inf in fp32, which tanh turns into 1. No input grows enough to bring a check.
func TestAnInfThatTanhHidesBringsACheck(t *testing.T) {
	warnings(t)
	build := func(size float64) (scale, out *G.Node) {
		g, rng := G.NewGraph(), seeded.Rand(1)
		scalar := func(name string, x float64) *G.Node { return G.NodeFromAny(g, x, G.WithName(name)) }
		h := must(G.Mul(wide(g, "x", normals(rng, 256*64, 0, 1), 256, 64), wide(g, "w1", normals(rng, 64*64, 0, 0.125), 64, 64)))
		scale = scalar("scale", size)
		h = must(G.Square(must(G.Mul(h, scale))))
		h = must(G.Tanh(must(G.Mul(must(G.Mul(h, scalar("a", 1e-20))), scalar("b", 2e-20)))))
		return scale, must(G.Mul(h, wide(g, "w2", normals(rng, 64*64, 0, 1), 64, 64)))
	}
	var want G.Value
	_, out := build(8e18)
	G.Read(out, &want)
	run(t, G.NewTapeMachine(out.Graph()))

	scale, out := build(2e18)
	vm := byDefault(t, out.Graph(), nil, ampgorgonia.WithPublished(out))
	run(t, vm)
	require.Empty(t, moved(t, vm))
	require.NoError(t, G.Let(scale, 8e18))
	run(t, vm)
	requireNear(t, [][]float64{numbers(want)}, [][]float64{values(out)}, 0.05)
}

// In fp32 these would be off by far less than they vary, so no check would object.
func TestFloat64NumbersThatOnlyMoveStayWholeBesideALargeProduct(t *testing.T) {
	l := smallestLargeLayer(t, tensor.Float64, 0)
	times := []float64{1700000001, 1600000003, 1500000005, 1400000007}
	turned := must(G.Transpose(wide(l.g, "times", times, 2, 2)))
	vm := byDefault(t, l.g, adam(), ampgorgonia.WithPublished(turned))
	run(t, vm)
	require.Equal(t, []float64{times[0], times[2], times[1], times[3]}, values(turned))
	require.Empty(t, moved(t, vm))
}

// A float64 update leaves out its penalties while all are 0, so each must count when it is the only one.
func TestAFloat64UpdateHasEachPenalty(t *testing.T) {
	const rate, epsilon, slope = 0.1, 1.0, 0.5
	for _, c := range []struct{ l1, l2, decay float64 }{{}, {l1: 0.3}, {l2: 0.3}, {decay: 0.3}} {
		n, want := &net{g: G.NewGraph()}, []float64{2, -3}
		n.params = G.Nodes{wide(n.g, "w", []float64{2, -3}, 2)}
		n.cost = must(G.Sum(must(G.Mul(n.params[0], G.NewConstant(slope)))))
		differentiate(t, n.cost, n.params...)
		solver, err := optim.NewAdamW(optim.WithLearnRate(rate), optim.WithEpsilon(epsilon),
			optim.WithL1Reg(c.l1), optim.WithL2Reg(c.l2), optim.WithWeightDecay(c.decay))
		require.NoError(t, err)
		vm := byDefault(t, n.g, solver)
		n.train(t, vm, vm, 1)
		for i, w := range want {
			g := slope + math.Copysign(c.l1, w) + c.l2*w // Adam's first moments are g and g²
			want[i] -= rate * (g/(math.Abs(g)+epsilon) + c.decay*w)
		}
		require.InEpsilonSlice(t, want, values(n.params...), 1e-14, "%+v", c)
	}
}
