package main

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/examples/transformer"
)

// lengthStep is what a batch is padded to a multiple of. A training graph has one size, so each such length gets its own.
const lengthStep = 32

// trainer has a graph for each length. They share the weights, the solver and the memory for activations.
type trainer struct {
	config   transformer.GPT2
	folder   string
	options  []ampgorgonia.Option
	random   *rand.Rand
	first    *graph
	byLength map[int]*graph
}

type graph struct {
	net *transformer.Net
	vm  *ampgorgonia.Machine
	// targets is the place of each next token among all logits, and shares its part in the loss.
	ids, targets, shares, loss *G.Node
}

func (t *trainer) newGraph(length int) (*graph, error) {
	net := transformer.NewNet()
	net.Half, net.Rank = true, *rank
	decoder, count := t.config.Build(net, *batch, 0, length), *batch*length
	g := &graph{net: net, ids: decoder.IDs, targets: net.Input("targets", G.Int, count), shares: net.Input("shares", G.Float32, count)}
	logs := transformer.Reshape(G.Must(G.LogSoftMax(decoder.Logits())), count*t.config.Words)
	g.loss = G.Must(G.Neg(G.Must(G.Sum(G.Must(G.HadamardProd(G.Must(G.ByIndices(logs, g.targets, 0)), g.shares))))))
	_, err := G.Grad(g.loss, net.Adapters...)
	if err != nil {
		return nil, err
	}
	if t.first != nil {
		g.vm, err = t.first.vm.Share(net.Graph, slices.Concat(net.Weights, net.Adapters), ampgorgonia.WithPublished(g.loss))
	} else if err = net.Load(t.folder, transformer.GPT2Prefix); err == nil {
		t.first = g
		t.initialise(net.Adapters)
		g.vm, err = ampgorgonia.Wrap(net.Graph, G.NewAdamSolver(G.WithLearnRate(*rate)), append(t.options, ampgorgonia.WithPublished(g.loss))...)
	}
	if err != nil {
		return nil, err
	}
	return g, g.vm.Freeze(net.Weights...)
}

// initialise draws the first factor of each adapter from the seed. The second stays zero, so training starts from the model as it is.
func (t *trainer) initialise(adapters G.Nodes) {
	for pair := range slices.Chunk(adapters, 2) {
		down := pair[0].Value().Data().([]float32)
		for i := range down {
			down[i] = float32((2*t.random.Float64() - 1) / math.Sqrt(float64(pair[0].Shape()[0])))
		}
	}
}

// step takes sequences of which the last is the longest.
func (t *trainer) step(sequences [][]int) (_ G.Value, err error) {
	length := min((len(sequences[len(sequences)-1])+lengthStep-2)/lengthStep*lengthStep, t.config.Positions)
	if t.byLength[length] == nil {
		if t.byLength[length], err = t.newGraph(length); err != nil {
			return nil, err
		}
	}
	g, count := t.byLength[length], *batch*length
	ids, targets, shares, predicted := make([]int, count), make([]int, count), make([]float32, count), 0
	for _, s := range sequences {
		predicted += len(s) - 1
	}
	for row := range targets {
		targets[row] = row * t.config.Words
		if i, j := row/length, row%length; i < len(sequences) && j+1 < len(sequences[i]) {
			ids[row], shares[row] = sequences[i][j], 1/float32(predicted)
			targets[row] += sequences[i][j+1]
		}
	}
	bind := func(n *G.Node, elements any) error {
		return G.Let(n, tensor.New(tensor.WithShape(n.Shape()...), tensor.WithBacking(elements)))
	}
	if err := errors.Join(bind(g.ids, ids), bind(g.targets, targets), bind(g.shares, shares)); err != nil {
		return nil, err
	}
	defer g.vm.Reset()
	if err := g.vm.RunAll(); err != nil {
		return nil, err
	}
	if loss := float64(g.loss.Value().Data().(float32)); math.IsNaN(loss) || math.IsInf(loss, 0) {
		return nil, errors.New("the loss is not finite, so nothing is saved; lower -rate")
	}
	return g.loss.Value(), g.vm.Step(G.NodesToValueGrads(g.net.Adapters))
}
