package ampgorgonia_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// newRecurrence is steps of h = tanh(h·w), from a state that the program carries between runs.
func newRecurrence(g *G.ExprGraph, width, steps int) (first, last, y *G.Node) {
	first = input(g, wave(width*width, 0, 1), width, width)
	w := input(g, wave(width*width, 1, 2/math.Sqrt(float64(width))), width, width)
	last = first
	for range steps {
		last = must(G.Tanh(must(G.Mul(last, w))))
	}
	return first, last, must(G.Mul(last, input(g, wave(width*2, 2, 1), width, 2)))
}

func TestARecurrentStateIsCarriedByItsValue(t *testing.T) {
	for _, c := range []struct{ width, steps int }{{3, 1}, {300, 1}, {150, 4}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			outputs := func(machine func(g *G.ExprGraph) G.VM) (all []float64) {
				g := G.NewGraph()
				first, last, y := newRecurrence(g, c.width, c.steps)
				vm := machine(g)
				for range 2 {
					run(t, vm)
					all = append(all, slices.Clone(values(y))...)
					require.NoError(t, G.Let(first, last.Value()))
				}
				return all
			}
			want := outputs(func(g *G.ExprGraph) G.VM { return G.NewTapeMachine(g, G.TraceExec()) })
			require.InDeltaSlice(t, want, outputs(func(g *G.ExprGraph) G.VM { return ampgorgonia.NewTapeMachine(g, ampgorgonia.VMOpt(fp32)) }), 1e-3)
		})
	}
}

func TestANodeThatHasAValueHasItsGradient(t *testing.T) {
	eachPrecision(t, func(t *testing.T, precision ampgorgonia.Option) {
		n := &net{g: G.NewGraph()}
		n.params = G.Nodes{input(n.g, []float64{1, 2, 3, 4}, 2, 2)}
		out := must(G.Mul(identity(n.g), n.params[0]))
		differentiate(t, must(G.Mean(out)), n.params...)
		run(t, tape(n, true, precision))
		require.Equal(t, []float64{1, 2, 3, 4}, values(out))
		require.Equal(t, []float64{0.25, 0.25, 0.25, 0.25}, gradient(t, out))
	})
}

func TestALargeGraphShowsItsNamedNodes(t *testing.T) {
	const side = 300
	n := &net{g: G.NewGraph()}
	n.params = G.Nodes{input(n.g, slices.Repeat([]float64{2}, side*side), side, side)}
	unnamed := must(G.Square(n.params[0]))
	doubled := must(G.Add(unnamed, unnamed))
	G.WithName("doubled")(doubled)
	differentiate(t, must(G.Sum(must(G.Mul(doubled, input(n.g, slices.Repeat([]float64{-1}, side), side))))), n.params...)
	run(t, tape(n, true))
	require.Equal(t, slices.Repeat([]float64{8}, side*side), values(doubled))
	require.Equal(t, slices.Repeat([]float64{-1}, side*side), gradient(t, doubled))
	require.True(t, unnamed.Value() == nil)
}
