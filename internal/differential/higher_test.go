package differential

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

func (m *model) someDirection(p *term) array {
	return generate(p.value.shape, func([]int) float64 { return float64(float32(2*m.Float64() - 1)) })
}

// along returns the slope of y along a direction of p, as a node.
func (m *model) along(y *G.Node, p *term, direction array) *G.Node {
	weights := m.input(p.value.shape...)
	if err := G.Let(weights.node, m.value(direction)); err != nil {
		panic(err)
	}
	return must(G.Sum(must(G.HadamardProd(must(ampgorgonia.Derivative(y, p.node)), weights.node))))
}

// curvature is the reference's second derivative along a direction of p, and one of q.
func (m *model) curvature(p, q *term, ofP, ofQ array, h, noise float64, trial uint64) (total float64) {
	for _, signs := range [][2]float64{{1, 1}, {1, -1}, {-1, 1}, {-1, -1}} {
		nudges := map[*term]array{p: ofP.apply(func(x float64) float64 { return x * h * signs[0] })}
		second := ofQ.apply(func(x float64) float64 { return x * h * signs[1] })
		if p == q {
			second = combine(second, nudges[p], func(x, y float64) float64 { return x + y })
		}
		nudges[q] = second
		e := &evaluation{noise: noise, rng: rand.New(rand.NewPCG(trial, 1))}
		total += signs[0] * signs[1] * m.evaluate(e, nudges)[m.cost.id].data[0]
	}
	return total / (4 * h * h)
}

func scalarOf(t *testing.T, m *model, n *G.Node, dt tensor.Dtype) float64 {
	values, _ := wrapped(t, &model{graph: m.graph}, dt, []*term{{node: n}})
	return numbers(t, values[0])[0]
}

func TestSecondDerivatives(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	const h = 1e-4
	// A second derivative goes through each op four times, and a gradient twice.
	const passes = 2
	curved := make([]int, len(precisions))
	for _, seed := range seeds(graphs()) {
		m := &model{graph: newGraph(seed)}
		for _, name := range randomOps(m.graph) {
			ops[name](m.graph)
		}
		if m.cost, m.params = m.finish(); m.cost == nil {
			continue
		}
		p := pick(m.graph, m.params...)
		q := pick(m.graph, p, pick(m.graph, m.params...))
		ofP, ofQ := m.someDirection(p), m.someDirection(q)
		second := m.along(m.along(m.cost.node, p, ofP), q, ofQ)
		want := m.curvature(p, q, ofP, ofQ, h, 0, 0)
		differenceError := math.Abs(want-m.curvature(p, q, ofP, ofQ, 2*h, 0, 0)) + 1e-6
		values, margins := m.measure(0, 0, nil)
		for i, precision := range precisions {
			if m.bounds(precision.rounding, nil, values, margins) == nil {
				continue
			}
			moved := 0.0
			for trial := range uint64(trials) {
				moved = max(moved, math.Abs(want-m.curvature(p, q, ofP, ofQ, h, precision.rounding, trial)))
			}
			bound := passes*(slack*moved+precision.rounding*(math.Abs(want)+gradientFloor)) + differenceError
			require.InDelta(t, want, scalarOf(t, m, second, precision.dtype), bound, "seed %d in %v\n%s", seed, precision.dtype, m.text)
			if bound < math.Abs(want)/2 {
				curved[i]++
			}
		}
	}
	t.Logf("by precision, the graphs on which a result of 0 would have failed: %v", curved)
	require.Greater(t, slices.Min(curved), graphs()/10)
}

// The bound of the other tests lets every sum round. Here the error must be small beside the whole
// change, however many small increments that is made of.
func TestLongChainsOfSums(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	for _, seed := range seeds(12) {
		m := &model{graph: newGraph(seed)}
		g, rate := m.graph, float64(float32(pick(m.graph, 1e-4, 1e-3)))
		first, w := g.input(5, 8), g.input(8, 8)
		small := func(x *G.Node) *G.Node { return must(G.Mul(x, g.constant(rate))) }
		x, sign, turned := first, pick(g, 1.0, -1.0), g.IntN(2) == 0
		for range 50 + g.IntN(150) {
			product := g.mulOf(x, w)
			x = g.add(func() (*G.Node, error) {
				increment := small(must(G.Tanh(product.node)))
				switch {
				case sign < 0:
					return G.Sub(x.node, increment)
				case turned:
					return G.Add(increment, x.node)
				}
				return G.Add(x.node, increment)
			}, func(_ *evaluation, args []array) array {
				return combine(args[0], args[1], func(x, y float64) float64 { return x + sign*rate*math.Tanh(y) })
			}, x, product)
		}
		change := combine(x.value, first.value, difference).largest()
		for _, precision := range precisions[1:3] {
			values, _ := wrapped(t, m, precision.dtype, []*term{x})
			off := combine(x.value, array{nil, numbers(t, values[0])}, difference).largest()
			require.Less(t, off, 4*precision.rounding*change, "seed %d in %v", seed, precision.dtype)
		}
	}
}
