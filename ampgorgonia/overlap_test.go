package ampgorgonia_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

// stepOnViews takes three steps of rate 1 on two views, whose gradients are all 1 and all 10.
func stepOnViews(t *testing.T, first, second tensor.Tensor, solver G.Solver) error {
	g := G.NewGraph()
	params := G.Nodes{G.NodeFromAny(g, first, G.WithName("first")), G.NodeFromAny(g, second, G.WithName("second"))}
	tenfold := must(G.Mul(must(G.Sum(params[1])), G.NewConstant(float32(10))))
	differentiate(t, must(G.Add(must(G.Sum(params[0])), tenfold)), params...)
	vm := ampgorgonia.NewTapeMachine(g, G.BindDualValues(params...))
	for range 3 {
		run(t, vm)
		if err := ampgorgonia.Step(solver, G.NodesToValueGrads(params)); err != nil {
			return err
		}
	}
	return nil
}

func columnsOf(t *testing.T, whole *tensor.Dense, first, end int) tensor.Tensor {
	view, err := whole.Slice(nil, G.S(first, end))
	require.NoError(t, err)
	return view
}

func TestWeightsThatShareElementsGetBothUpdates(t *testing.T) {
	for name, c := range map[string]struct {
		views func(whole *tensor.Dense) (first, second tensor.Tensor)
		row   []float32
	}{
		"transposed": {func(whole *tensor.Dense) (_, _ tensor.Tensor) {
			turned := tensor.New(tensor.WithShape(3, 4), tensor.WithBacking(whole.Data()))
			require.NoError(t, turned.T())
			return whole, turned
		}, []float32{-33, -33, -33, -33}},
		"some columns": {func(whole *tensor.Dense) (_, _ tensor.Tensor) { return whole, columnsOf(t, whole, 0, 2) }, []float32{-33, -33, -3, -3}},
		"overlapping columns": {func(whole *tensor.Dense) (_, _ tensor.Tensor) {
			return columnsOf(t, whole, 0, 3), columnsOf(t, whole, 2, 4)
		}, []float32{-3, -3, -33, -30}},
	} {
		whole := tensor.New(tensor.WithShape(3, 4), tensor.Of(tensor.Float32))
		first, second := c.views(whole)
		require.NoError(t, stepOnViews(t, first, second, G.NewVanillaSolver(G.WithLearnRate(1))))
		require.Equal(t, c.row, whole.Float32s()[8:], name)
	}
}

func TestMasterCopiesOfTheSameElementsAreRefused(t *testing.T) {
	for end, isRefused := range map[int]bool{2: false, 3: true} {
		whole, err := dtypes.Convert(tensor.Ones(tensor.Float32, 3, 4), dtypes.BFloat16)
		require.NoError(t, err)
		g := G.NewGraph()
		params := G.Nodes{G.NodeFromAny(g, columnsOf(t, whole, 0, end), G.WithName("first")), G.NodeFromAny(g, columnsOf(t, whole, 2, 4), G.WithName("second"))}
		sum := func(x *G.Node) *G.Node { return must(G.Sum(must(casting.Cast(x, tensor.Float32)))) }
		differentiate(t, must(G.Add(sum(params[0]), sum(params[1]))), params...)
		run(t, ampgorgonia.NewTapeMachine(g, G.BindDualValues(params...)))
		if err := ampgorgonia.Step(G.NewAdamSolver(), G.NodesToValueGrads(params)); isRefused {
			require.ErrorContains(t, err, "different views of the same elements")
		} else {
			require.NoError(t, err)
		}
	}
}

func TestAnInputMayLieInAGradient(t *testing.T) {
	const side = 300
	for _, opts := range [][]ampgorgonia.Option{{ampgorgonia.WithPrecision(tensor.Float32)}, {ampgorgonia.WithTolerance(1e-4)}} {
		gradient := func(input func(gradient *tensor.Dense) G.Value) []float32 {
			g := G.NewGraph()
			square := func() *tensor.Dense { return tensor.New(tensor.WithShape(side, side), tensor.Of(tensor.Float32)) }
			x, w := named(g, "x", square()), named(g, "w", square())
			for i := range elements(w) {
				elements(w)[i] = float32(i%13-6) / 100
			}
			differentiate(t, must(G.Sum(must(G.Square(must(G.Mul(x, w)))))), w)
			vm := ampgorgonia.NewTapeMachine(g, G.BindDualValues(w), ampgorgonia.VMOpt(opts...))
			run(t, vm)
			value, err := w.Grad()
			require.NoError(t, err)
			held := value.(*tensor.Dense)
			for i := range held.Float32s() {
				held.Float32s()[i] = float32(i%7-3) / 10
			}
			require.NoError(t, G.Let(x, input(held)))
			run(t, vm)
			value, err = w.Grad()
			require.NoError(t, err)
			return value.Data().([]float32)
		}
		want := gradient(func(held *tensor.Dense) G.Value { return held.Clone().(*tensor.Dense) })
		require.True(t, slices.Equal(want, gradient(func(held *tensor.Dense) G.Value { return held })))
	}
}
