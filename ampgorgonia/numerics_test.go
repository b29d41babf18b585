package ampgorgonia_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/optim"
	"github.com/ampgorgonia/amp/scaler"
)

func requirePyTorchCurve(t *testing.T, name string, solver G.Solver) {
	data, err := os.ReadFile("testdata/curves.json")
	require.NoError(t, err)
	var recorded struct{ Curves map[string][]float64 }
	require.NoError(t, json.Unmarshal(data, &recorded))
	n := newNet(t, tensor.Float32)
	vm := wrap(t, n.g, solver, fp32)
	require.InEpsilonSlice(t, recorded.Curves[name], n.train(t, vm, vm, 60), 1e-4, name)
}

func TestFP32FollowsPyTorch(t *testing.T) {
	own := func(opts ...optim.Option) G.Solver {
		solver, err := optim.NewAdam(append(opts, optim.WithLearnRate(0.01))...)
		require.NoError(t, err)
		return solver
	}
	requirePyTorchCurve(t, "adam", adam())
	requirePyTorchCurve(t, "adamL2", G.NewAdamSolver(G.WithLearnRate(0.01), G.WithL2Reg(0.05)))
	requirePyTorchCurve(t, "adamW", own(optim.WithWeightDecay(0.5)))
	requirePyTorchCurve(t, "clipNorm", own(optim.WithClipNorm(0.1)))
}

func TestHalfFollowsFP32(t *testing.T) {
	var want []float64
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n := newNet(t, tensor.Float32)
		vm := wrap(t, n.g, adam(), precision)
		costs := n.train(t, vm, vm, 60)
		if want == nil {
			want = costs
			return
		}
		require.NotEqual(t, want, costs)
		require.InDeltaSlice(t, want, costs, 0.01)
	})
}

// line returns the graph of sum(x·w), with x all of one number and w all 1.
func line(t *testing.T, x float64) (cost, w *G.Node) {
	g := G.NewGraph()
	w = input(g, slices.Repeat([]float64{1}, 4), 2, 2)
	cost = must(G.Sum(must(G.Mul(input(g, slices.Repeat([]float64{x}, 4), 2, 2), w))))
	return cost, w
}

func TestSmallUpdatesAddUp(t *testing.T) {
	cost, w := line(t, -0.5)
	differentiate(t, cost, w)
	vm := wrap(t, w.Graph(), G.NewVanillaSolver(G.WithLearnRate(1e-4)))
	for range 1000 {
		run(t, vm)
		require.NoError(t, vm.Step([]G.ValueGrad{w}))
	}
	require.InDelta(t, 1.1, values(w)[0], 1e-4)
	require.InDelta(t, -4.4, values(cost)[0], 0.02, "the half copy must follow the master weights")
}

func TestTinyGradientSurvivesFP16(t *testing.T) {
	for want, opts := range map[float64][]ampgorgonia.Option{1e-8: {fp16}, 0: {fp16, ampgorgonia.WithScaler(scaler.None())}} {
		cost, w := line(t, 0.5)
		differentiate(t, must(G.Mul(cost, constant(1e-8))), w)
		run(t, wrap(t, w.Graph(), adam(), opts...))
		require.InDelta(t, want, gradient(t, w)[0], 1e-11)
	}
}

func TestOverflowSkipsTheStepAndHalvesTheScale(t *testing.T) {
	// Both nets take the same clean steps at the same scales. Only one overflows in between.
	train := func(overflow bool) []float64 {
		s, err := scaler.Dynamic()
		require.NoError(t, err)
		n := newNet(t, tensor.Float32)
		vm := wrap(t, n.g, adam(), fp16, ampgorgonia.WithScaler(s))
		n.train(t, vm, vm, 3)
		require.Equal(t, ampgorgonia.Stats{Scale: 65536, Steps: 3}, vm.Stats())
		if overflow {
			before := values(n.params...)
			require.NoError(t, s.Restore(scaler.State{Scale: 0x1p30}))
			run(t, vm)
			require.Equal(t, make([]float64, 480), gradient(t, n.params[0]))
			require.NoError(t, vm.Step(G.NodesToValueGrads(n.params)))
			require.Equal(t, ampgorgonia.Stats{Scale: 0x1p29, Steps: 4, Skipped: 1, LastSkipped: true}, vm.Stats())
			require.Equal(t, before, values(n.params...))
			require.NoError(t, s.Restore(scaler.State{Scale: 65536}))
		}
		n.train(t, vm, vm, 3)
		require.False(t, vm.Stats().LastSkipped)
		return values(n.params...)
	}
	require.Equal(t, train(false), train(true), "the moments and the step count must have stood still")
}

func TestScaleFindsItsLevelAndGrows(t *testing.T) {
	cost, w := line(t, 1)
	differentiate(t, must(G.Mul(cost, constant(3))), w)
	vm := wrap(t, w.Graph(), G.NewVanillaSolver(G.WithLearnRate(0)), fp16)
	var scales []float64
	for range 2003 {
		run(t, vm)
		require.NoError(t, vm.Step([]G.ValueGrad{w}))
		scales = append(scales, vm.Stats().Scale)
	}
	require.Equal(t, []float64{32768, 16384, 16384}, scales[:3])
	require.Equal(t, []float64{16384, 32768, 16384}, scales[2000:])
}

func TestNonFiniteGradientNeverReachesAWeight(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n := newNet(t, tensor.Float32)
		vm := wrap(t, n.g, G.NewVanillaSolver(), precision)
		before, x := values(n.params...), n.x.Value().Data().([]float32)
		// One bad batch among those that a step adds up spoils the step.
		for _, first := range []float32{0, float32(math.NaN()), 0} {
			x[0] = first
			run(t, vm)
		}
		require.NoError(t, vm.Step(G.NodesToValueGrads(n.params[:1])))
		require.NoError(t, vm.Step(G.NodesToValueGrads(n.params[1:])))

		run(t, vm)
		grad, _ := n.params[2].Grad()
		grad.Data().([]float32)[3] = float32(math.Inf(1))
		require.NoError(t, vm.Step(G.NodesToValueGrads(n.params)))
		require.Equal(t, before, values(n.params...))
		require.Equal(t, []int{2, 2}, []int{vm.Stats().Steps, vm.Stats().Skipped}, "two calls after one run are one step")
	})
}

func TestSumsAreFP32(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		g, ones := G.NewGraph(), slices.Repeat([]float64{1}, 4096)
		dot := must(G.Mul(input(g, ones, 4096), input(g, ones, 4096)))
		require.Equal(t, []float64{4096}, evaluate(t, dot, precision))
	})
}

func TestExpOfALogitIsFiniteInFP16(t *testing.T) {
	g := G.NewGraph()
	logits := must(G.Mul(input(g, []float64{3, 0, 0, 0}, 2, 2), input(g, []float64{4, 0, 0, 0}, 2, 2)))
	require.InEpsilon(t, math.Exp(12), evaluate(t, must(G.Exp(logits)), fp16)[0], 1e-6)
}

func TestMaskSurvivesFP16(t *testing.T) {
	g := G.NewGraph()
	identity := input(g, []float64{1, 0, 0, 1}, 2, 2)
	masked := must(G.Add(must(G.Mul(identity, identity)), input(g, []float64{0, -1e10, -1e10, -1e10}, 2, 2)))
	mixed := must(G.Mul(must(G.SoftMax(masked)), identity))
	require.Equal(t, []float64{1, 0, 0.5, 0.5}, evaluate(t, mixed, fp16))
}

func TestPolicy(t *testing.T) {
	const fine = 1 + 0x1p-10 // which bf16 rounds to 1
	g := G.NewGraph()
	identity := input(g, []float64{1, 0, 0, 1}, 2, 2)
	first := must(G.Mul(input(g, []float64{fine, 0, 0, 1}, 2, 2), identity))
	second := must(G.Mul(must(G.Abs(first)), identity))
	type ops = map[string]casting.Class
	type nodes = map[*G.Node]casting.Class
	for _, c := range []struct {
		policy casting.Policy
		want   float64
	}{
		{casting.Policy{}, 1},
		{casting.Policy{Ops: ops{"matmul": casting.FP32}}, fine},
		{casting.Policy{Nodes: nodes{first: casting.FP32}}, 1},
		{casting.Policy{Nodes: nodes{first: casting.FP32, second: casting.FP32}}, fine},
		{casting.Policy{Ops: ops{"matmul": casting.FP32}, Nodes: nodes{second: casting.Half}}, 1},
		{casting.Policy{Ops: ops{"matmul": casting.FP32, "abs": casting.Half}}, 1},
	} {
		require.Equal(t, c.want, evaluate(t, second, ampgorgonia.WithPolicy(c.policy))[0], "%v", c.policy)
	}
}
