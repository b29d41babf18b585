package ampgorgonia_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

var fp8 = ampgorgonia.WithPrecision(dtypes.Float8E4M3)

// fp8Layer is y = x·w, whose gradient is upstream.
type fp8Layer struct{ x, w, upstream, y *G.Node }

const fp8Rows, fp8Inputs, fp8Outputs = 72, 136, 120

// spread has magnitudes from size down to below the smallest 8-bit number.
func spread(n int, phase, size float64) []float64 {
	numbers := wave(n, phase, size)
	for i := range numbers {
		numbers[i] *= math.Exp2(-float64(i % 7 * (i % 5)))
	}
	return numbers
}

func newFP8Layer(t *testing.T, size float64) *fp8Layer {
	g := G.NewGraph()
	l := &fp8Layer{
		x: input(g, spread(fp8Rows*fp8Inputs, 1, size), fp8Rows, fp8Inputs), w: input(g, spread(fp8Inputs*fp8Outputs, 2, 0.02), fp8Inputs, fp8Outputs),
		upstream: input(g, spread(fp8Rows*fp8Outputs, 3, 1e-7), fp8Rows, fp8Outputs),
	}
	l.y = must(G.Mul(l.x, l.w))
	differentiate(t, must(G.Sum(must(G.HadamardProd(l.y, l.upstream)))), l.x, l.w)
	return l
}

// inEightBits rounds a matrix to so many digits after the first, once its largest magnitude has been made the format's.
func inEightBits(n *G.Node, digits, leastExponent int, largest float32) *mat.Dense {
	numbers := values(n)
	up := largest / float32(floats.Norm(numbers, math.Inf(1)))
	for i, x := range numbers {
		scaled := float64(float32(x) * up)
		_, exponent := math.Frexp(scaled)
		unit := math.Ldexp(1, max(exponent-1, leastExponent)-digits)
		numbers[i] = math.RoundToEven(scaled/unit) * unit / float64(up)
	}
	return mat.NewDense(n.Shape()[0], n.Shape()[1], numbers)
}

func requireProduct(t *testing.T, x, y mat.Matrix, got []float64) {
	var want mat.Dense
	want.Mul(x, y)
	require.Less(t, floats.Distance(want.RawMatrix().Data, got, 2), 1e-6*floats.Norm(got, 2))
}

func TestAnFP8LayerFollowsItsRecipe(t *testing.T) {
	for _, size := range []float64{1, 1e-20, 1e20, 1e36} {
		l := newFP8Layer(t, size)
		run(t, wrap(t, l.x.Graph(), adam(), fp8, ampgorgonia.WithPublished(l.y)))
		x, w, upstream := inEightBits(l.x, 3, -6, 448), inEightBits(l.w, 3, -6, 448), inEightBits(l.upstream, 2, -14, 57344)
		requireProduct(t, x, w, values(l.y))
		requireProduct(t, upstream, w.T(), gradient(t, l.x))
		requireProduct(t, x.T(), upstream, gradient(t, l.w))
	}
}

// tools/check_fp8.py compares the file with PyTorch.
func TestAnFP8LayerIsExported(t *testing.T) {
	folder := os.Getenv("AMP_EXCHANGE")
	if folder == "" {
		t.Skip("needs PyTorch; see .ci/exchange")
	}
	l := newFP8Layer(t, 3)
	run(t, wrap(t, l.x.Graph(), adam(), fp8, ampgorgonia.WithPublished(l.y)))
	text, err := json.Marshal(map[string]any{
		"rows": fp8Rows, "inputs": fp8Inputs, "x": values(l.x), "w": values(l.w), "upstream": values(l.upstream),
		"y": values(l.y), "dx": gradient(t, l.x), "dw": gradient(t, l.w),
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "fp8-layer.json"), text, 0o644))
}

func TestFP8TakesZeros(t *testing.T) {
	l := newFP8Layer(t, 0)
	run(t, wrap(t, l.x.Graph(), adam(), fp8, ampgorgonia.WithPublished(l.y)))
	require.Zero(t, floats.Norm(slices.Concat(values(l.y), gradient(t, l.w)), 1))
	require.Positive(t, floats.Norm(gradient(t, l.x), 1))
}

// E4M3 has no Inf, so a mere conversion would hide one.
func TestFP8HidesNoInfOrNaN(t *testing.T) {
	warnings(t)
	for _, bad := range []float64{math.Inf(1), math.Inf(-1), math.NaN()} {
		for _, pick := range []func(*fp8Layer) *G.Node{func(l *fp8Layer) *G.Node { return l.x }, func(l *fp8Layer) *G.Node { return l.upstream }} {
			l := newFP8Layer(t, 1)
			elements(pick(l))[77] = float32(bad)
			before, vm := values(l.w), wrap(t, l.x.Graph(), adam(), fp8, ampgorgonia.WithMaxSkips(1))
			run(t, vm)
			require.ErrorContains(t, vm.Step(G.NodesToValueGrads(G.Nodes{l.w})), pick(l).Name())
			require.Equal(t, before, values(l.w))
		}
	}
}

// twoLayers has a rectifier between two large products, and then a small one.
func twoLayers(t *testing.T) (products, params G.Nodes) {
	g := G.NewGraph()
	h := input(g, wave(128*128, 0, 1), 128, 128)
	for i, width := range []int{128, 128, 3} {
		params = append(params, input(g, wave(128*width, float64(i+1), 0.1), 128, width))
		products = append(products, must(G.Mul(h, params[i])))
		h = must(G.Rectify(products[i]))
	}
	differentiate(t, must(G.Sum(h)), params...)
	return products, params
}

func TestOnlyLargeHalfProductsReadFP8(t *testing.T) {
	products, _ := twoLayers(t)
	for _, c := range []struct {
		opts []ampgorgonia.Option
		want G.Nodes
	}{
		{[]ampgorgonia.Option{bf16}, nil},
		{[]ampgorgonia.Option{fp8}, products[:2]},
		{[]ampgorgonia.Option{fp8, ampgorgonia.WithPolicy(casting.Policy{Nodes: map[*G.Node]casting.Class{products[0]: casting.FP32}})}, products[1:2]},
	} {
		plan, err := wrap(t, products[0].Graph(), nil, c.opts...).Explain()
		require.NoError(t, err)
		require.Equal(t, c.want, plan.FP8)
	}
}

// The rectifier's mask is the sign of its result, which must survive in the 8-bit copy even of a number that rounds to 0.
func TestARectifierPassesTheGradientOfWhatFP8RoundsToZero(t *testing.T) {
	const side = 128
	g, numbers, identity := G.NewGraph(), make([]float64, side*side), make([]float64, side*side)
	for i := range numbers {
		numbers[i], identity[i] = []float64{1, 1e-9, -1e-9, -1}[i%4], truth(i/side == i%side)
	}
	x, w := input(g, numbers, side, side), input(g, identity, side, side)
	// A product this small stays in bf16, so the rectifier's result is half.
	sums := must(G.Reshape(must(G.Mul(must(G.Reshape(x, tensor.Shape{side * side / 2, 2})), input(g, []float64{1, 0, 0, 1}, 2, 2))), tensor.Shape{side, side}))
	differentiate(t, must(G.Sum(must(G.HadamardProd(must(G.Mul(must(G.Rectify(sums)), w)), input(g, slices.Repeat([]float64{1}, side*side), side, side))))), x, w)
	run(t, wrap(t, g, adam(), fp8))
	require.InDeltaSlice(t, slices.Repeat([]float64{1, 1, 0, 0}, side*side/4), gradient(t, x), 1e-6)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func TestTheCheckMovesProductsOutOfFP8(t *testing.T) {
	warnings(t)
	products, params := twoLayers(t)
	vm := wrap(t, products[0].Graph(), adam(), fp8, ampgorgonia.WithTolerance(1e-3))
	run(t, vm)
	plan, err := vm.Explain()
	require.NoError(t, err)
	require.Empty(t, plan.FP8)
	exact, exactParams := twoLayers(t)
	run(t, wrap(t, exact[0].Graph(), adam(), ampgorgonia.WithPrecision(tensor.Float32)))
	want := gradient(t, exactParams[0])
	require.Less(t, floats.Distance(want, gradient(t, params[0]), 2), 0.01*floats.Norm(want, 2))

	audit, err := wrap(t, exact[0].Graph(), nil, fp8).Audit()
	require.NoError(t, err)
	require.InDelta(t, 0x1p-5, audit.Layers[0].Error, 0x1p-6)
}

func TestWhatLiesOutsideASliceHasNoPartInItsScale(t *testing.T) {
	results := func(outside float64) []float64 {
		g, numbers := G.NewGraph(), wave(128*129, 0, 1)
		for row := range 128 {
			numbers[129*row+128] = outside
		}
		x, w := input(g, numbers, 128, 129), input(g, wave(128*128, 1, 0.1), 128, 128)
		y := must(G.Mul(must(G.Slice(x, nil, G.S(0, 128))), w))
		joined := must(G.Concat(1, y, input(g, make([]float64, 256), 128, 2)))
		upstream := wave(128*130, 2, 1)
		upstream[129] = min(outside, 1e10)
		differentiate(t, must(G.Sum(must(G.HadamardProd(joined, input(g, upstream, 128, 130))))), w)
		run(t, wrap(t, g, adam(), fp8, ampgorgonia.WithPublished(y)))
		return append(values(y), gradient(t, w)...)
	}
	require.Equal(t, results(0), results(1e30))
}

func TestAnAuditAllowsForTheScalesOfFP8(t *testing.T) {
	l := newFP8Layer(t, 1) // whose gradients are below 1e-7, and span 24 powers of two
	audit, err := wrap(t, l.x.Graph(), adam(), fp8).Audit()
	require.NoError(t, err)
	require.Less(t, audit.Layers[0].Underflow, 0.001)
	require.Zero(t, audit.Layers[0].Overflow)
}
