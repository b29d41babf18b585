package differential

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// term is a node, and its twin in the reference.
type term struct {
	id    int
	node  *G.Node
	value array
	args  []*term
	twin  twin // nil for an input
	// hidden says that it is never published, which would keep masked tiles from being skipped.
	hidden bool
}

type twin func(e *evaluation, args []array) array

// graph is a random model.
type graph struct {
	*rand.Rand
	g      *G.ExprGraph
	dtype  tensor.Dtype
	terms  []*term
	inputs []*term
	text   string
	// maxCount is the most elements that a term may have.
	maxCount int
	// chained makes each op take the latest term that fits.
	chained bool
}

func newGraph(seed uint64) *graph {
	g := &graph{Rand: rand.New(rand.NewPCG(seed, 0)), g: G.NewGraph(), dtype: G.Float32, maxCount: 2000}
	if g.IntN(3) == 0 {
		g.dtype = G.Float64
	}
	return g
}

func pick[T any](g *graph, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *graph) size() int { return pick(g, 1, 2, 2, 3, 3, 4, 5, 7, 17) }

func (g *graph) shape(rank int) []int {
	for {
		shape := make([]int, rank)
		for i := range shape {
			shape[i] = g.size()
		}
		if count(shape) <= 300 {
			return shape
		}
	}
}

func (g *graph) tensor(a array) *tensor.Dense {
	t := tensor.New(tensor.Of(g.dtype), tensor.WithShape(a.shape...))
	for i, x := range a.data {
		if g.dtype == G.Float32 {
			t.Set(i, float32(x))
		} else {
			t.Set(i, x)
		}
	}
	return t
}

// value returns a as a scalar, a dense tensor, a transposed one, or a view into a wider one.
func (g *graph) value(a array) any {
	last := len(a.shape) - 1
	switch {
	case last < 0 && g.dtype == G.Float32:
		return float32(a.data[0])
	case last < 0:
		return a.data[0]
	case last > 0 && !slices.Contains(a.shape, 1) && g.IntN(4) == 0:
		wide := g.tensor(generate(with(a.shape, last, a.shape[last]+2), func(i []int) float64 {
			return a.at(with(i, last, i[last]+a.shape[last]-1)...)
		}))
		cuts := make([]tensor.Slice, last+1)
		cuts[last] = G.S(1, a.shape[last]+1)
		return must(wide.Slice(cuts...))
	case last == 1 && !slices.Contains(a.shape, 1) && g.IntN(4) == 0:
		turned := g.tensor(generate([]int{a.shape[1], a.shape[0]}, func(i []int) float64 { return a.at(i[1], i[0]) }))
		return must(turned, turned.T())
	}
	return g.tensor(a)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (g *graph) input(shape ...int) *term {
	a := generate(shape, func([]int) float64 { return g.NormFloat64() })
	if g.IntN(4) == 0 {
		a = a.apply(func(x float64) float64 { return 0.3 + math.Abs(x) })
	}
	return g.inputOf(a)
}

// small returns an input whose long sums stay moderate.
func (g *graph) small(shape ...int) *term {
	return g.inputOf(generate(shape, func([]int) float64 { return g.NormFloat64() / 3 }))
}

func (g *graph) inputOf(a array) *term {
	a, shape := a.apply(func(x float64) float64 { return float64(float32(x)) }), a.shape
	t := &term{id: len(g.terms), value: a}
	t.node = G.NewTensor(g.g, g.dtype, len(shape), G.WithShape(shape...), G.WithName(fmt.Sprint("x", t.id)), G.WithValue(g.value(a)))
	g.terms, g.inputs = append(g.terms, t), append(g.inputs, t)
	g.text += fmt.Sprintf("%d: %v%v\n", t.id, g.dtype, shape)
	return t
}

// some returns a recent term that fits, or else a new input of the given shape.
func (g *graph) some(fits func(a array) bool, shape ...int) *term {
	for _, t := range slices.Backward(g.terms) {
		if fits(t.value) && (g.IntN(5) < 3 || g.chained) {
			return t
		}
	}
	return g.input(shape...)
}

func (g *graph) ranked(lowest, highest int) *term {
	return g.some(func(a array) bool { return lowest <= len(a.shape) && len(a.shape) <= highest }, g.shape(lowest+g.IntN(highest-lowest+1))...)
}

func (g *graph) shaped(shape ...int) *term {
	return g.some(func(a array) bool { return slices.Equal(a.shape, shape) }, shape...)
}

// add makes a term, unless its value is too large or too close to a kink, or gorgonia refuses it.
// Gorgonia also merges some nodes that differ, so a node that exists already is dropped.
func (g *graph) add(build func() (*G.Node, error), f twin, args ...*term) *term {
	t, e := &term{id: len(g.terms), args: args, twin: f}, &evaluation{}
	var values []array
	var ids []int
	for _, arg := range args {
		values, ids = append(values, arg.value), append(ids, arg.id)
	}
	t.value = f(e, values)
	if !(t.value.largest() < 30) || len(t.value.data) > g.maxCount || slices.ContainsFunc(e.margins, func(m float64) bool { return math.Abs(m) < 1e-3 }) {
		return nil
	}
	known := int64(len(g.g.AllNodes()))
	if t.node = attempt(build); t.node == nil || t.node.ID() < known || slices.ContainsFunc(g.terms, func(old *term) bool { return old.node == t.node }) {
		return nil
	}
	t.value.shape = t.node.Shape()
	if count(t.value.shape) != len(t.value.data) {
		panic(fmt.Sprintf("%s%v has shape %v, but the reference has %d elements", g.text, t.node, t.node.Shape(), len(t.value.data)))
	}
	g.terms = append(g.terms, t)
	g.text += fmt.Sprintf("%d: %s of %v, %v\n", t.id, t.node.Name(), ids, t.value.shape)
	return t
}

func attempt(build func() (*G.Node, error)) (n *G.Node) {
	defer func() { _ = recover() }() // gorgonia panics on some shapes
	if made, err := build(); err == nil {
		return made
	}
	return nil
}

// evaluate runs the reference, with each input moved by its nudge if it has one.
func (g *graph) evaluate(e *evaluation, nudges map[*term]array) []array {
	values := make([]array, len(g.terms))
	for i, t := range g.terms {
		if values[i] = t.value; t.twin != nil {
			var args []array
			for _, arg := range t.args {
				args = append(args, e.blurBothWays(values[arg.id], arg.value))
			}
			e.rest = t.args[0].value
			values[i].data = e.blur(t.twin(e, args)).data
		} else if nudge, ok := nudges[t]; ok {
			values[i] = combine(t.value, nudge, func(x, y float64) float64 { return x + y })
		}
	}
	return values
}

// finish adds a cost that weighs each element of each unread term differently. It returns the cost
// and the inputs that it depends on.
func (g *graph) finish() (cost *term, params []*term) {
	read := map[*term]bool{}
	for _, t := range g.terms {
		for _, arg := range t.args {
			read[arg] = true
		}
	}
	for _, t := range g.inputs {
		if read[t] {
			params = append(params, t)
		}
	}
	for _, t := range slices.Clone(g.terms) {
		if read[t] || t.twin == nil {
			continue
		}
		weights := g.input(t.value.shape...)
		share := 1 / math.Sqrt(float64(len(t.value.data)))
		args := []*term{t, weights}
		if cost != nil {
			args = append(args, cost)
		}
		if next := g.add(func() (*G.Node, error) {
			total := must(G.Mul(must(G.Sum(must(G.HadamardProd(t.node, weights.node)))), g.constant(share/3)))
			if cost == nil {
				return total, nil
			}
			return G.Add(total, cost.node)
		}, func(_ *evaluation, x []array) array {
			total := sum(combine(x[0], x[1], func(x, y float64) float64 { return x * y }).data) * float64(float32(share/3))
			if len(x) > 2 {
				total += x[2].data[0]
			}
			return array{nil, []float64{total}}
		}, args...); next != nil {
			cost = next
		}
	}
	return cost, params
}

func (g *graph) constant(x float64) *G.Node {
	if g.dtype == G.Float32 {
		return G.NewConstant(float32(x))
	}
	return G.NewConstant(float64(float32(x)))
}
