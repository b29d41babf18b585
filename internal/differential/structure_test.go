package differential

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func (g *graph) reshape() *term {
	x := g.ranked(1, 4)
	shape := []int{len(x.value.data)}
	for range g.IntN(4) {
		if size := g.size(); shape[0]%size == 0 {
			shape = append(with(shape, 0, shape[0]/size), size)
		}
	}
	return g.add(func() (*G.Node, error) { return G.Reshape(x.node, shape) }, func(_ *evaluation, x []array) array { return x[0] }, x)
}

func permuted(a array, order []int) array {
	shape := make([]int, len(order))
	for i, axis := range order {
		shape[i] = a.shape[axis]
	}
	from := make([]int, len(order))
	return generate(shape, func(index []int) float64 {
		for i, axis := range order {
			from[axis] = index[i]
		}
		return a.at(from...)
	})
}

func (g *graph) transpose() *term {
	x := g.ranked(2, 4)
	order := g.Perm(len(x.value.shape))
	return g.add(func() (*G.Node, error) { return G.Transpose(x.node, slices.Clone(order)...) }, func(_ *evaluation, x []array) array { return permuted(x[0], order) }, x)
}

func (g *graph) slice() *term {
	x := g.ranked(1, 4)
	axis := g.IntN(len(x.value.shape))
	step := 1 + g.IntN(min(2, x.value.shape[axis]))
	size := 1 + g.IntN(x.value.shape[axis]/step)
	start := g.IntN(x.value.shape[axis] - size*step + 1)
	cuts := make([]tensor.Slice, axis+1)
	cuts[axis] = G.S(start, start+size*step, step)
	return g.add(func() (*G.Node, error) { return G.Slice(x.node, cuts...) }, func(_ *evaluation, x []array) array {
		return generate(with(x[0].shape, axis, size), func(i []int) float64 { return x[0].at(with(i, axis, start+i[axis]*step)...) })
	}, x)
}

func (g *graph) concat() *term {
	x := g.ranked(1, 4)
	axis := g.IntN(len(x.value.shape))
	y := g.shaped(with(x.value.shape, axis, pick(g, 1, 2, x.value.shape[axis]))...)
	return g.add(func() (*G.Node, error) { return G.Concat(axis, x.node, y.node) }, func(_ *evaluation, x []array) array {
		border := x[0].shape[axis]
		return generate(with(x[0].shape, axis, border+x[1].shape[axis]), func(i []int) float64 {
			if i[axis] < border {
				return x[0].at(i...)
			}
			return x[1].at(with(i, axis, i[axis]-border)...)
		})
	}, x, y)
}

// product multiplies batches of m×k and k×n matrices.
func product(x, y array, m, k, n int) array {
	return generate([]int{len(x.data) / (m * k), m, n}, func(i []int) (total float64) {
		for j := range k {
			total += x.data[(i[0]*m+i[1])*k+j] * y.data[(i[0]*k+j)*n+i[2]]
		}
		return total
	})
}

func (g *graph) mul() *term {
	x := g.ranked(1, 2)
	k := x.value.shape[len(x.value.shape)-1]
	return g.mulOf(x, g.shaped(pick(g, []int{k}, []int{k, g.size()}, []int{k, g.size()}, []int{k, k})...))
}

func (g *graph) mulOf(x, y *term) *term {
	k := y.value.shape[0]
	return g.add(func() (*G.Node, error) { return G.Mul(x.node, y.node) }, func(_ *evaluation, x []array) array {
		return product(x[0], x[1], len(x[0].data)/k, k, len(x[1].data)/k)
	}, x, y)
}

func (g *graph) outer() *term {
	x := g.ranked(1, 1)
	y := g.shaped(pick(g, x.value.shape, g.shape(1))...)
	return g.add(func() (*G.Node, error) { return G.OuterProd(x.node, y.node) }, func(_ *evaluation, x []array) array {
		return product(x[0], x[1], len(x[0].data), 1, len(x[1].data))
	}, x, y)
}

func (g *graph) batched() *term {
	x := g.ranked(3, 4)
	last, flips := len(x.value.shape)-1, [2]bool{g.IntN(2) == 0, g.IntN(2) == 0}
	flip := func(a array, yes bool) array {
		if !yes {
			return a
		}
		return permuted(a, append([]int{0, 1}[:last-1:last-1], last, last-1))
	}
	left := flip(x.value, flips[0]).shape
	m, k, n := left[last-1], left[last], g.size()
	right := generate(append(slices.Clone(left[:last-1]), k, n), func([]int) float64 { return 0 })
	y := g.shaped(flip(right, flips[1]).shape...)
	return g.add(func() (*G.Node, error) { return G.BatchedMatMul(x.node, y.node, flips[0], flips[1]) }, func(_ *evaluation, x []array) array {
		return product(flip(x[0], flips[0]), flip(x[1], flips[1]), m, k, n)
	}, x, y)
}

func (g *graph) tensordot() *term {
	x := g.ranked(1, 3)
	order := g.Perm(len(x.value.shape))
	free := g.IntN(len(order))
	slices.Sort(order[:free])
	shape, others := []int{g.size()}, []int{}
	for i, axis := range order[free:] {
		shape, others = append(shape, x.value.shape[axis]), append(others, i+1)
	}
	y, k := g.shaped(shape...), count(shape[1:])
	return g.add(func() (*G.Node, error) {
		return G.Tensordot(slices.Clone(order[free:]), slices.Clone(others), x.node, y.node)
	}, func(_ *evaluation, x []array) array {
		return product(permuted(x[0], order), permuted(x[1], append(slices.Clone(others), 0)), len(x[0].data)/k, k, shape[0])
	}, x, y)
}

// window is the settings of a convolution or a pooling, by axis.
type window struct{ size, pad, stride, dilation, out []int }

func (g *graph) window(x *term, maxSize, maxDilation int) (w window) {
	for _, extent := range x.value.shape[2:] {
		for {
			size, stride, dilation := 1+g.IntN(maxSize), 1+g.IntN(maxSize), 1+g.IntN(maxDilation)
			pad := g.IntN(size + maxDilation - 1)
			if room := extent + 2*pad - (size-1)*dilation - 1; room >= 0 {
				w = window{append(w.size, size), append(w.pad, pad), append(w.stride, stride), append(w.dilation, dilation), append(w.out, room/stride+1)}
				break
			}
		}
	}
	return w
}

// pixels appends one channel's window at a position, with zeros for its padding or without.
func (w window) pixels(to []float64, x array, image, channel, row, col int, padded bool) []float64 {
	for i := range w.size[0] {
		for j := range w.size[1] {
			r, c := row*w.stride[0]+i*w.dilation[0]-w.pad[0], col*w.stride[1]+j*w.dilation[1]-w.pad[1]
			if 0 <= r && r < x.shape[2] && 0 <= c && c < x.shape[3] {
				to = append(to, x.at(image, channel, r, c))
			} else if padded {
				to = append(to, 0)
			}
		}
	}
	return to
}

// patches returns the padded windows by image, row, column and channel.
func (w window) patches(x array) []float64 {
	shape := []int{x.shape[0], w.out[0], w.out[1], x.shape[1]}
	all := make([]float64, 0, count(shape)*count(w.size))
	each(shape, func(i []int) { all = w.pixels(all, x, i[0], i[3], i[1], i[2], true) })
	return all
}

func (g *graph) conv() *term {
	x := g.ranked(4, 4)
	w := g.window(x, pick(g, 3, 3, 5), 2)
	return g.convOf(x, g.shaped(pick(g, 1, 2, 5, 9), x.value.shape[1], w.size[0], w.size[1]), w)
}

func (g *graph) convOf(x, filter *term, w window) *term {
	return g.add(func() (*G.Node, error) { return G.Conv2d(x.node, filter.node, w.size, w.pad, w.stride, w.dilation) }, func(_ *evaluation, x []array) array {
		patches, depth := w.patches(x[0]), count(x[1].shape[1:])
		return generate([]int{x[0].shape[0], x[1].shape[0], w.out[0], w.out[1]}, func(i []int) (total float64) {
			position := (i[0]*w.out[0]+i[2])*w.out[1] + i[3]
			for k, pixel := range patches[position*depth:][:depth] {
				total += pixel * x[1].data[i[1]*depth+k]
			}
			return total
		})
	}, x, filter)
}

func (g *graph) im2col() *term {
	x := g.ranked(4, 4)
	w := g.window(x, 3, 2)
	return g.add(func() (*G.Node, error) { return G.Im2Col(x.node, w.size, w.pad, w.stride, w.dilation) }, func(_ *evaluation, x []array) array {
		return array{data: w.patches(x[0])}
	}, x)
}

func (g *graph) pool(build func(*G.Node, tensor.Shape, []int, []int) (*G.Node, error), f func(e *evaluation, inside []float64, area int) float64) *term {
	x := g.ranked(4, 4)
	w := g.window(x, pick(g, 3, 9), 1)
	return g.add(func() (*G.Node, error) { return build(x.node, w.size, w.pad, w.stride) }, func(e *evaluation, x []array) array {
		var inside []float64
		return generate([]int{x[0].shape[0], x[0].shape[1], w.out[0], w.out[1]}, func(i []int) float64 {
			inside = w.pixels(inside[:0], x[0], i[0], i[1], i[2], i[3], false)
			return f(e, inside, count(w.size))
		})
	}, x)
}

func (g *graph) upsample() *term { return g.upsampleOf(g.ranked(4, 4), 1+g.IntN(3)) }

func (g *graph) upsampleOf(x *term, factor int) *term {
	return g.add(func() (*G.Node, error) { return G.Upsample2D(x.node, factor) }, func(_ *evaluation, x []array) array {
		s := x[0].shape
		return generate([]int{s[0], s[1], s[2] * factor, s[3] * factor}, func(i []int) float64 { return x[0].at(i[0], i[1], i[2]/factor, i[3]/factor) })
	}, x)
}
