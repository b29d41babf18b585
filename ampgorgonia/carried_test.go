package ampgorgonia_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func identity(g *G.ExprGraph) *G.Node { return input(g, []float64{1, 0, 0, 1}, 2, 2) }

func TestSmallIncrementsAddUp(t *testing.T) {
	for name, c := range map[string]struct {
		next func(x, first, eye *G.Node) *G.Node
		want float64
	}{
		"through a product": {func(x, _, eye *G.Node) *G.Node {
			return must(G.Add(x, must(G.Mul(must(G.Mul(x, eye)), constant(0.002)))))
		}, math.Pow(1.002, 100)},
		"of one term": {func(x, first, _ *G.Node) *G.Node { return must(G.Add(x, must(G.Mul(first, constant(0.002))))) }, 1.2},
		"by a factor": {func(x, _, _ *G.Node) *G.Node { return must(G.Mul(x, constant(0.9995))) }, math.Pow(0.9995, 100)},
	} {
		t.Run(name, func(t *testing.T) {
			eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
				g := G.NewGraph()
				eye := identity(g)
				first := must(G.Mul(input(g, []float64{1, 1, 1, 1}, 2, 2), eye))
				x, readers := first, G.Nodes{}
				for range 100 {
					readers = append(readers, must(G.Mul(x, eye)))
					x = c.next(x, first, eye)
				}
				run(t, wrap(t, g, nil, precision, ampgorgonia.WithPublished(append(readers, x)...)))
				require.InDelta(t, c.want, values(x)[0], 2e-4)
			})
		})
	}
}

func TestSaturatedFunctionsKeepTheirSlopes(t *testing.T) {
	const at = 6.5
	for name, c := range map[string]struct {
		fn    func(*G.Node) (*G.Node, error)
		slope float64
	}{
		"sigmoid": {G.Sigmoid, 1 / (2 + 2*math.Cosh(at))},
		"tanh":    {func(x *G.Node) (*G.Node, error) { return G.Tanh(must(G.Mul(x, constant(0.5)))) }, 1 / (1 + math.Cosh(at))},
		"softmax": {func(x *G.Node) (*G.Node, error) { return G.SoftMax(x) }, 1 / (2 + 2*math.Cosh(at))},
	} {
		t.Run(name, func(t *testing.T) {
			eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
				g := G.NewGraph()
				x := input(g, []float64{at, 0, at, 0}, 2, 2)
				hidden := must(c.fn(must(G.Mul(x, identity(g)))))
				differentiate(t, must(G.Sum(must(G.Mul(hidden, input(g, []float64{0.25, 0, 0, 0}, 2, 2))))), x)
				run(t, wrap(t, g, nil, precision, unscaled))
				require.InEpsilon(t, c.slope/4, gradient(t, x)[0], 0.01)
			})
		})
	}
}

func TestAProductThatSumsNothingRoundsNothing(t *testing.T) {
	positions, frequencies := []float64{257, 1001, 4095}, []float64{1, 0.5}
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		g := G.NewGraph()
		for _, angles := range []*G.Node{
			must(G.OuterProd(input(g, positions, 3), input(g, frequencies, 2))),
			must(G.Mul(input(g, positions, 3, 1), input(g, frequencies, 1, 2))),
		} {
			got := evaluate(t, must(G.Cos(angles)), precision)
			for i := range got {
				require.InDelta(t, math.Cos(positions[i/2]*frequencies[i%2]), got[i], 1e-6)
			}
		}
	})
}
