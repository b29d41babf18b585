package workloads

import (
	"fmt"
	"math"
	"math/rand"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// RandomLayers names the same n small models on every call. Each is a kind and its sizes:
//
//	conv:batch,in,side,out,window,stride,dilation   a 1x1 stem, then this convolution with batch norm
//	attention:batch,heads,tokens,headWidth,causal   with its four projections
//	dense:rows,in,hidden,out                        two layers
//	frozen:rows,in,hidden,out                       the same, for inference
//	depthwise:batch,channels,side,window,stride     a 1x1 stem, then this with batch norm
//	groupnorm:batch,groups,perGroup,side            a 1x1 stem, then this with SiLU
//	lookup:batch,others,words,width                 word2vec
func RandomLayers(n int) (names []string) {
	r := sizes{rand.New(rand.NewSource(1))}
	kinds := []func() (name string, flops int){r.conv, r.attention, r.dense, r.depthwise, r.conv, r.attention, r.groupNorm, r.conv, r.dense, r.frozen, r.lookup}
	for len(names) < n {
		// Less work would measure the overhead of a call, and more would take too long.
		if name, flops := kinds[len(names)%len(kinds)](); 3e7 < flops && flops < 3e9 {
			names = append(names, name)
		}
	}
	return names
}

type sizes struct{ *rand.Rand }

// between is evenly spread on a log scale. Half of the time it is rounded to a power of two.
func (r sizes) between(low, high float64) int {
	exponent := math.Log2(low) + r.Float64()*math.Log2(high/low)
	if r.Intn(2) == 0 {
		exponent = math.Round(exponent)
	}
	return int(math.Round(math.Exp2(exponent)))
}

func (r sizes) oneOf(choices ...int) int { return choices[r.Intn(len(choices))] }

func (r sizes) conv() (string, int) {
	batch, in, side, out := r.between(2, 64), r.between(4, 512), r.between(7, 112), r.between(4, 512)
	window, stride, dilation := r.oneOf(1, 3, 3, 3, 5, 7), r.oneOf(1, 1, 2), 1
	if window > 1 {
		dilation = r.oneOf(1, 1, 1, 2)
	}
	pixels := batch * side * side
	if pixels*max(in, out) > 1<<23 {
		return "", 0
	}
	return fmt.Sprintf("conv:%d,%d,%d,%d,%d,%d,%d", batch, in, side, out, window, stride, dilation), 2 * pixels / stride / stride * in * out * window * window
}

// Layers that memory bounds count so many operations for each element.
const flopsPerElement = 300

func (r sizes) depthwise() (string, int) {
	batch, channels, side := r.between(2, 64), r.between(8, 1024), r.between(7, 112)
	name := fmt.Sprintf("depthwise:%d,%d,%d,%d,%d", batch, channels, side, r.oneOf(3, 3, 5, 7), r.oneOf(1, 1, 2))
	return name, flopsPerElement * batch * channels * side * side
}

func (r sizes) groupNorm() (string, int) {
	batch, groups, perGroup, side := r.between(1, 64), r.between(2, 64), r.between(1, 32), r.between(7, 112)
	return fmt.Sprintf("groupnorm:%d,%d,%d,%d", batch, groups, perGroup, side), flopsPerElement * batch * groups * perGroup * side * side
}

func (r sizes) lookup() (string, int) {
	batch, others, words, width := r.between(64, 16384), r.between(2, 32), r.between(100, 100_000), r.between(8, 1024)
	return fmt.Sprintf("lookup:%d,%d,%d,%d", batch, others, words, width), flopsPerElement * (batch*others + words) * width
}

func (r sizes) attention() (string, int) {
	batch, heads, tokens, headWidth := r.between(1, 32), r.between(1, 12), r.between(16, 2048), r.between(16, 128)
	width := heads * headWidth
	return fmt.Sprintf("attention:%d,%d,%d,%d,%d", batch, heads, tokens, headWidth, r.Intn(2)), batch * tokens * width * (8*width + 4*tokens)
}

func (r sizes) dense() (string, int) { return r.twoLayers("dense", r.between(8, 8192), 8) }

func (r sizes) frozen() (string, int) { return r.twoLayers("frozen", r.between(1, 256), 256) }

func (r sizes) twoLayers(kind string, rows int, narrowest float64) (string, int) {
	in, hidden, out := r.between(narrowest, 4096), r.between(narrowest, 4096), r.between(narrowest, 4096)
	return fmt.Sprintf("%s:%d,%d,%d,%d", kind, rows, in, hidden, out), 2 * rows * hidden * (in + out)
}

// layer builds what RandomLayers has named.
func (m *Model) layer(name string) {
	kind, list, _ := strings.Cut(name, ":")
	var n []int
	for _, field := range strings.Split(list, ",") {
		size, _ := strconv.Atoi(field)
		n = append(n, size)
	}
	var y *G.Node
	stem := func(channels, side int) *G.Node {
		return must(G.Rectify(m.conv(m.normal(1, n[0], 3, side, side), channels, 1, 1)))
	}
	switch kind {
	case "lookup":
		m.skipGram(n[0], n[1], n[2], n[3])
		return
	case "depthwise":
		y = must(G.Rectify(m.batchNorm(m.depthwise(stem(n[1], n[2]), n[3], n[4]))))
	case "groupnorm":
		y = silu(m.groupNorm(stem(n[1]*n[2], n[3]), n[1]))
	case "conv":
		in, window, stride, dilation := n[1], n[4], n[5], n[6]
		x, pad := stem(in, n[2]), window/2*dilation
		filter := m.param(in*window*window, n[3], in, window, window)
		y = must(G.Conv2d(x, filter, tensor.Shape{window, window}, []int{pad, pad}, []int{stride, stride}, []int{dilation, dilation}))
		y = must(G.Rectify(m.batchNorm(y)))
	case "attention":
		var mask *G.Node
		if n[4] == 1 {
			mask = m.causalMask(n[2])
		}
		y = m.attention(m.normal(1, n[0]*n[2], n[1]*n[3]), n[0], n[1], mask, m.linear)
	default:
		y = m.linear(must(G.Rectify(m.linear(m.normal(1, n[0], n[1]), n[2]))), n[3])
	}
	if kind == "frozen" {
		G.Read(y, &m.Result)
	} else {
		m.minimise(must(G.Mean(must(G.Square(y)))))
	}
}
