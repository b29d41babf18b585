//go:build !oldgorgonia

package differential

import (
	"fmt"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func init() {
	binary("MinBetween", G.MinBetween, nil, math.Min, difference)
	binary("MaxBetween", G.MaxBetween, nil, math.Max, difference)
	ops["LogSoftMax"] = func(g *graph) *term { return g.softmax(G.LogSoftMax, math.Log) }
	ops["AveragePool2D"] = func(g *graph) *term {
		return g.pool(G.AveragePool2D, func(_ *evaluation, inside []float64, area int) float64 { return sum(inside) / float64(area) })
	}
	ops["ByIndices"] = func(g *graph) *term {
		x := g.ranked(1, 4)
		axis, indices := g.IntN(len(x.value.shape)), make([]int, 1+g.IntN(5))
		for i := range indices {
			indices[i] = g.IntN(x.value.shape[axis])
		}
		return g.byIndices(x, indices, axis)
	}
	ops["BatchNorm"] = func(g *graph) *term {
		return g.norm(func(x, scale, bias *G.Node) (*G.Node, error) {
			n, _, _, _, err := G.BatchNorm(x, scale, bias, 0.1, 0.01)
			return n, err
		}, func(e *evaluation, x array) array {
			return x.standardise(e, slices.Delete([]int{0, 1, 2, 3}[:len(x.shape)], 1, 2), 0.01)
		})
	}
	ops["GroupNorm"] = func(g *graph) *term {
		split := g.IntN(2) == 0
		groups := func(channels int) int { return 1 + int(truth(split && channels%2 == 0)) }
		return g.norm(func(x, scale, bias *G.Node) (*G.Node, error) {
			return G.GroupNorm(x, scale, bias, groups(x.Shape()[1]), x.Shape()[1], 0.01)
		}, func(e *evaluation, x array) array {
			rows := x.shape[0] * groups(x.shape[1])
			return array{x.shape, array{[]int{rows, len(x.data) / rows}, x.data}.standardise(e, []int{1}, 0.01).data}
		})
	}
}

func (g *graph) norm(build func(x, scale, bias *G.Node) (*G.Node, error), f func(*evaluation, array) array) *term {
	rank := pick(g, 2, 4)
	x := g.ranked(rank, rank)
	perChannel := with(slices.Repeat([]int{1}, rank), 1, x.value.shape[1])
	scale, bias := g.input(perChannel...), g.shaped(perChannel...)
	return g.add(func() (*G.Node, error) { return build(x.node, scale.node, bias.node) }, func(e *evaluation, x []array) array {
		unit := f(e, x[0])
		return generate(unit.shape, func(i []int) float64 { return unit.at(i...)*x[1].at(i...) + x[2].at(i...) })
	}, x, scale, bias)
}

func (g *graph) byIndices(x *term, indices []int, axis int) *term {
	return g.add(func() (*G.Node, error) {
		value := tensor.New(tensor.WithShape(len(indices)), tensor.WithBacking(indices))
		return G.ByIndices(x.node, G.NodeFromAny(g.g, value, G.WithName(fmt.Sprint("indices", len(g.g.AllNodes())))), axis)
	}, func(_ *evaluation, x []array) array {
		return generate(with(x[0].shape, axis, len(indices)), func(i []int) float64 { return x[0].at(with(i, axis, indices[i[axis]])...) })
	}, x)
}
