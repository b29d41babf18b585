package main

import (
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/examples/internal/layers"
)

// context is the number of characters that a model sees.
const context = 48

var must = G.Must

// A model takes one-hot characters and gives the logits of the next ones. Both have a row for each
// sequence at each position, with the position changing slowest.
type model func(net *layers.Net, x *G.Node, batch int) *G.Node

func lstm(net *layers.Net, x *G.Node, batch int) *G.Node {
	const hidden = 192
	var fromInput, recurrent [4]*G.Node
	for i, gate := range []string{"input", "forget", "output", "candidate"} {
		// Time gets an axis of its own: gorgonia takes two slices whose bounds are 256 apart for one.
		fromInput[i] = must(G.Reshape(net.Linear(gate, x, hidden), tensor.Shape{context, batch, hidden}))
		recurrent[i] = net.Param(gate+".recurrent", 1/math.Sqrt(hidden), hidden, hidden)
	}
	h, _ := net.Input("start", batch, hidden)
	cell, states := h, G.Nodes{}
	for t := range context {
		gate := func(i int) *G.Node {
			return must(G.Add(must(G.Slice(fromInput[i], G.S(t))), must(G.Mul(h, recurrent[i]))))
		}
		kept, added := must(G.HadamardProd(must(G.Sigmoid(gate(1))), cell)), must(G.HadamardProd(must(G.Sigmoid(gate(0))), must(G.Tanh(gate(3)))))
		cell = must(G.Add(kept, added))
		h = must(G.HadamardProd(must(G.Sigmoid(gate(2))), must(G.Tanh(cell))))
		states = append(states, h)
	}
	return net.Linear("head", must(G.Concat(0, states...)), x.Shape()[1])
}

func gpt(net *layers.Net, x *G.Node, batch int) *G.Node {
	const width, heads, blocks = 96, 4, 3
	reshape := func(x *G.Node, shape ...int) *G.Node { return must(G.Reshape(x, shape)) }
	byHead := func(x *G.Node) *G.Node {
		return must(G.Transpose(reshape(x, context, batch*heads, width/heads), 1, 0, 2))
	}
	mask, future := net.Input("mask", 1, context, context)
	for i := range context * context {
		if i%context > i/context {
			future.Set(i, float32(-1e9))
		}
	}
	h := reshape(must(G.Mul(x, net.Param("characters", 0.1, x.Shape()[1], width))), context, batch, width)
	h = reshape(must(G.BroadcastAdd(h, net.Param("positions", 0.1, context, 1, width), nil, []byte{1})), context*batch, width)
	for i := range blocks {
		linear := func(name string, x *G.Node, out int) *G.Node { return net.Linear(fmt.Sprint(name, i), x, out) }
		n := layerNorm(net, fmt.Sprint("attention", i), h)
		scores := must(G.BatchedMatMul(byHead(linear("query", n, width)), byHead(linear("key", n, width)), false, true))
		scores = must(G.BroadcastAdd(must(G.Mul(scores, G.NewConstant(float32(1/math.Sqrt(width/heads))))), mask, nil, []byte{0}))
		mixed := must(G.BatchedMatMul(must(G.SoftMax(scores)), byHead(linear("value", n, width))))
		h = must(G.Add(h, linear("mix", reshape(must(G.Transpose(mixed, 1, 0, 2)), context*batch, width), width)))
		h = must(G.Add(h, linear("down", must(G.Rectify(linear("up", layerNorm(net, fmt.Sprint("dense", i), h), 4*width))), width)))
	}
	return net.Linear("head", layerNorm(net, "final", h), x.Shape()[1])
}

func layerNorm(net *layers.Net, name string, x *G.Node) *G.Node {
	rowMean := func(x *G.Node) *G.Node { return must(G.Reshape(must(G.Mean(x, 1)), tensor.Shape{x.Shape()[0], 1})) }
	centred := must(G.BroadcastSub(x, rowMean(x), nil, []byte{1}))
	deviation := must(G.Sqrt(must(G.Add(rowMean(must(G.Square(centred))), G.NewConstant(float32(1e-5))))))
	gain := must(G.Add(net.Param(name+".gain", 0, 1, x.Shape()[1]), G.NewConstant(float32(1))))
	return must(G.BroadcastHadamardProd(must(G.BroadcastHadamardDiv(centred, deviation, nil, []byte{1})), gain, nil, []byte{0}))
}
