package optim_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/ampgorgonia/amp/dtypes"
	_ "github.com/ampgorgonia/amp/internal/seeded"
	"github.com/ampgorgonia/amp/optim"
)

// param is a G.ValueGrad that needs no graph.
type param struct{ value, grad *tensor.Dense }

func (p *param) Value() G.Value         { return p.value }
func (p *param) Grad() (G.Value, error) { return p.grad, nil }

func vector(dt tensor.Dtype, values ...float64) *tensor.Dense {
	v, _ := dtypes.Convert(tensor.New(tensor.WithShape(len(values)), tensor.WithBacking(values)), dt)
	return v
}

func numbers(v *tensor.Dense) []float64 {
	wide, _ := dtypes.Convert(v, tensor.Float64)
	return wide.Float64s()
}

func TestFollowsTheFormula(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		maybe := func(name string, off, on float64) float64 { return rapid.SampledFrom([]float64{off, on}).Draw(t, name) }
		l1, l2, decay, batch := maybe("l1", 0, 0.125), maybe("l2", 0, 0.25), maybe("decay", 0, 0.3), maybe("batch", 1, 4)
		clip, limit := maybe("clip", math.Inf(1), 0.5), maybe("norm", math.Inf(1), 2)
		solver, err := optim.NewAdamW(optim.WithL1Reg(l1), optim.WithL2Reg(l2), optim.WithWeightDecay(decay), optim.WithBatchSize(batch),
			optim.WithClip(clip), optim.WithClipNorm(limit), optim.WithBetas(0.8, 0.9), optim.WithEpsilon(0.01))
		require.NoError(t, err)
		dt, n := rapid.SampledFrom([]tensor.Dtype{tensor.Float32, tensor.Float64}).Draw(t, "dtype"), rapid.IntRange(2, 40).Draw(t, "n")
		w := rapid.SliceOfN(rapid.Float64Range(1, 3), n, n).Draw(t, "weights")
		w[0] = -w[0]
		a, b := &param{value: vector(dt, w[:1]...)}, &param{value: vector(dt, w[1:]...)}
		m, v := make([]float64, n), make([]float64, n)
		for step := 1.0; step <= 4; step++ {
			grads, rate, squares := rapid.SliceOfN(rapid.Float64Range(-3, 3), n, n).Draw(t, "grads"), 0.1/step, 0.0
			for _, g := range grads {
				squares += g * g
			}
			for i, g := range grads {
				g = (g*min(1, limit/math.Sqrt(squares)) + math.Copysign(l1, w[i]) + l2*w[i]) / batch
				g = max(-clip, min(clip, g))
				m[i], v[i] = 0.8*m[i]+0.2*g, 0.9*v[i]+0.1*g*g
				w[i] -= rate * (decay*w[i] + m[i]/(1-math.Pow(0.8, step))/(math.Sqrt(v[i]/(1-math.Pow(0.9, step)))+0.01))
			}
			a.grad, b.grad = vector(dt, grads[:1]...), vector(dt, grads[1:]...)
			require.NoError(t, solver.Set(optim.WithLearnRate(rate)))
			require.NoError(t, solver.Step([]G.ValueGrad{a, b}))
			require.InDeltaSlice(t, w, slices.Concat(numbers(a.value), numbers(b.value)), 3e-6)
			require.Equal(t, make([]float64, n-1), numbers(b.grad))
		}
	})
}

func TestSmallUpdatesAddUpInHalfParameters(t *testing.T) {
	for _, dt := range []tensor.Dtype{dtypes.BFloat16, dtypes.Float16} {
		solver, err := optim.NewAdam(optim.WithLearnRate(1e-4))
		require.NoError(t, err)
		p := &param{value: vector(dt, 1, 1)}
		for step := range 1250 {
			if step == 625 { // an edit must reach the master copy
				p.value.Set(1, vector(dt, 0.5, 0).Get(0))
			}
			p.grad = vector(dt, -1, -1)
			require.NoError(t, solver.Step([]G.ValueGrad{p}))
		}
		require.Equal(t, []float64{1.125, 0.5625}, numbers(p.value))
	}
}

func TestFloat64WeightsKeepTheirDigits(t *testing.T) {
	solver, err := optim.NewAdam()
	require.NoError(t, err)
	p := &param{vector(tensor.Float64, math.Pi, math.E), vector(tensor.Float64, 0, 0)}
	require.NoError(t, solver.Step([]G.ValueGrad{p}))
	require.Equal(t, []float64{math.Pi, math.E}, numbers(p.value))
}

func TestNonFiniteGradientChangesNothing(t *testing.T) {
	solver, err := optim.NewAdam(optim.WithLearnRate(0.5))
	require.NoError(t, err)
	a, b := &param{vector(tensor.Float32, 1, 2), vector(tensor.Float32, 9, 9)}, &param{vector(tensor.Float32, 3, 4), vector(tensor.Float32, 0, math.NaN())}
	require.ErrorIs(t, solver.Step([]G.ValueGrad{a, b}), optim.ErrNonFinite)
	require.Equal(t, []float64{0, 0, 0, 0}, slices.Concat(numbers(a.grad), numbers(b.grad)))
	a.grad = vector(tensor.Float32, 1, -1)
	require.NoError(t, solver.Step([]G.ValueGrad{a, b}))
	// Only a first step moves by exactly the learning rate.
	require.InDeltaSlice(t, []float64{0.5, 2.5, 3, 4}, slices.Concat(numbers(a.value), numbers(b.value)), 1e-6)
}

func TestBadInput(t *testing.T) {
	for want, opt := range map[string]optim.Option{
		"learning rate": optim.WithLearnRate(-1), "beta2": optim.WithBetas(0.9, 1), "epsilon": optim.WithEpsilon(math.NaN()),
		"clip": optim.WithClip(0), "norm": optim.WithClipNorm(-1), "batch size": optim.WithBatchSize(0), "nil": nil,
	} {
		_, err := optim.NewAdam(opt)
		require.ErrorContains(t, err, want)
	}
	solver, err := optim.NewAdam()
	require.NoError(t, err)
	two := vector(tensor.Float32, 1, 2)
	for want, p := range map[string]G.ValueGrad{
		"it is nil": nil, "no gradient": &param{value: two}, "its gradient's is (3)": &param{two, vector(tensor.Float32, 1, 2, 3)},
		"floating-point": &param{tensor.New(tensor.WithBacking([]int{1, 2})), two},
	} {
		require.ErrorContains(t, solver.Step([]G.ValueGrad{p}), want)
	}
}

func ExampleNewAdam() {
	g := G.NewGraph()
	w := G.NewScalar(g, G.Float32, G.WithName("w"), G.WithValue(float32(3)))
	_, _ = G.Grad(G.Must(G.Square(w)), w)

	solver, _ := optim.NewAdam(optim.WithLearnRate(0.5), optim.WithClipNorm(1))
	_ = G.NewTapeMachine(g, G.BindDualValues(w)).RunAll()
	_ = solver.Step([]G.ValueGrad{w})
	fmt.Printf("%.2f\n", w.Value().Data())
	// Output: 2.50
}

func TestGroups(t *testing.T) {
	build := func() (params G.Nodes) {
		g := G.NewGraph()
		for _, name := range []string{"a", "b", "c"} {
			params = append(params, G.NewScalar(g, G.Float64, G.WithName(name), G.WithValue(0.0), G.WithGrad(0.0)))
		}
		return params
	}
	params := build()
	solver, err := optim.NewAdam(optim.WithBetas(0, 0), optim.WithEpsilon(0), optim.WithLearnRate(1),
		optim.WithGroup(params[1:], optim.WithLearnRate(2)), optim.WithGroup(params[2:], optim.WithClip(0.5)))
	require.NoError(t, err)
	// Without moments, each weight moves by its learning rate.
	requireRates := func(params G.Nodes, want ...float64) {
		t.Helper()
		for _, p := range params {
			require.NoError(t, G.Let(p, 0.0))
			G.WithGrad(-1.0)(p)
		}
		require.NoError(t, solver.Step(G.NodesToValueGrads(params)))
		for i, p := range params {
			require.Equal(t, want[i], p.Value().Data())
		}
	}
	requireRates(params, 1, 2, 2)
	copied := *solver
	for range 1000 {
		require.NoError(t, solver.Set(optim.WithLearnRate(3), optim.WithGroup(params[2:], optim.WithLearnRate(4))))
	}
	requireRates(params, 3, 2, 4)
	requireRates(build(), 3, 2, 4)
	require.InDelta(t, math.Sqrt(3), solver.GradientNorm(), 1e-9)

	for want, opt := range map[string]optim.Option{
		"not of a group": optim.WithGroup(params, optim.WithClipNorm(1)), "is nil": optim.WithGroup(G.Nodes{nil}),
		"learning rate is -1": optim.WithGroup(params, optim.WithLearnRate(-1)),
	} {
		require.ErrorContains(t, solver.Set(opt), want)
	}
	requireRates(params, 3, 2, 4)
	solver = &copied
	requireRates(params, 1, 2, 2)
}

func ExampleWithGroup() {
	g := G.NewGraph()
	w := G.NewScalar(g, G.Float32, G.WithName("w"), G.WithValue(float32(1)), G.WithGrad(float32(0)))
	gain := G.NewScalar(g, G.Float32, G.WithName("gain"), G.WithValue(float32(1)), G.WithGrad(float32(0)))

	solver, _ := optim.NewAdamW(optim.WithLearnRate(0.1), optim.WithWeightDecay(0.5), optim.WithClipNorm(1),
		optim.WithGroup(G.Nodes{gain}, optim.WithWeightDecay(0)))
	_ = solver.Step([]G.ValueGrad{w, gain})
	fmt.Println(w.Value().Data(), gain.Value().Data())
	// Output: 0.95 1
}
