// Command charlm trains a character LSTM or a small GPT, keeps a checkpoint, and writes a sample.
// Its default text is Newton's Opticks, which is in the public domain.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
	"github.com/ampgorgonia/amp/examples/internal/text"
	"github.com/ampgorgonia/amp/optim"
)

const batch, maxSymbols = 32, 5000

var (
	modelName  = flag.String("model", "lstm", "lstm or gpt")
	textFile   = flag.String("text", "", "a UTF-8 `file` to learn from; the default is Newton's Opticks")
	checkpoint = flag.String("checkpoint", "", "a `file` to resume from if it exists, and to save to")
	stateBytes = flag.Int("bytes", 16, "of state for each parameter: 16, 12 with bf16 moments, or 8 with bf16 parameters too")
)

func main() { run.Main(1200, "default", train) }

// load returns the text as indices into its alphabet.
func load() (symbols []int, alphabet []rune, err error) {
	all := text.Opticks
	if *textFile != "" {
		if all, err = text.Read(*textFile); err != nil {
			return nil, nil, err
		}
	}
	characters := []rune(all)
	alphabet = slices.Compact(slices.Sorted(slices.Values(characters)))
	if len(characters) < 20*context || len(alphabet) < 2 || len(alphabet) > maxSymbols {
		return nil, nil, fmt.Errorf("the text needs at least %d characters, of 2 to %d kinds", 20*context, maxSymbols)
	}
	for _, c := range characters {
		i, _ := slices.BinarySearch(alphabet, c)
		symbols = append(symbols, i)
	}
	return symbols, alphabet, nil
}

// oneHot writes a sequence into its rows of a tensor.
func oneHot(t *tensor.Dense, sequence int, characters []int) {
	sequences, symbols := t.Shape()[0]/context, t.Shape()[1]
	for position, c := range characters[:context] {
		row := t.Float32s()[(position*sequences+sequence)*symbols:][:symbols]
		clear(row)
		row[c] = 1
	}
}

func newSolver() (G.Solver, error) {
	const rate = 2e-3
	switch *stateBytes {
	case 16:
		return G.NewAdamSolver(G.WithLearnRate(rate)), nil
	case 12, 8:
		return optim.NewAdam(optim.WithLearnRate(rate), optim.WithMoments(dtypes.BFloat16), optim.WithMasterCopies(false))
	}
	return nil, errors.New("-bytes must be 16, 12 or 8")
}

func newNet(s *run.Settings) *layers.Net {
	net := layers.New(s.Seed)
	net.HalfParams = *stateBytes == 8
	return net
}

func train(s *run.Settings) error {
	build := map[string]model{"lstm": lstm, "gpt": gpt}[*modelName]
	if build == nil {
		return errors.New("-model must be lstm or gpt")
	}
	text, alphabet, err := load()
	if err != nil {
		return err
	}
	solver, err := newSolver()
	if err != nil {
		return err
	}
	net := newNet(s)
	x, inputs := net.Input("x", context*batch, len(alphabet))
	y, targets := net.Input("y", context*batch, len(alphabet))
	cost := layers.CrossEntropy(build(net, x, batch), y)
	if _, err := G.Grad(cost, net.Params...); err != nil {
		return err
	}
	vm, err := ampgorgonia.Wrap(net.Graph, solver, s.Options(ampgorgonia.WithSeed(s.Seed))...)
	if err != nil {
		return err
	}
	if err := s.Resume(vm, *checkpoint); err != nil {
		return err
	}
	// A batch follows from its number, so that a resumed run sees the same ones.
	fill := func(text []int, number int) {
		rng := rand.New(rand.NewPCG(s.Seed, uint64(number)))
		for sequence := range batch {
			first := rng.IntN(len(text) - context)
			oneHot(inputs, sequence, text[first:])
			oneHot(targets, sequence, text[first+1:])
		}
	}
	split := len(text) * 9 / 10
	if err := s.Train(*modelName, func() (G.Value, error) {
		fill(text[:split], vm.Stats().Steps)
		err := run.Step(vm, vm, net.Params)
		return cost.Value(), err
	}); err != nil {
		return err
	}
	if *checkpoint != "" {
		if err := vm.SaveCheckpoint(*checkpoint); err != nil {
			return err
		}
	}

	judge, err := ampgorgonia.Wrap(net.Graph.SubgraphRoots(cost), nil, s.Options()...)
	if err != nil {
		return err
	}
	const batches = 40
	total := 0.0
	for number := range batches {
		fill(text[split:], number)
		judge.Reset()
		if err := judge.RunAll(); err != nil {
			return err
		}
		total += run.Number(cost.Value())
	}
	fmt.Printf("validation loss %.4f\n\n", total/batches)
	return sample(s, build, net.Params, text[:context], alphabet)
}

// sample builds the model again for one sequence, on the same weights.
func sample(s *run.Settings, build model, weights G.Nodes, prompt []int, alphabet []rune) error {
	const length, temperature = 200, 0.6
	net := newNet(s)
	x, inputs := net.Input("x", context, len(alphabet))
	logits := build(net, x, 1)
	vm, err := ampgorgonia.Wrap(net.Graph, nil, s.Options()...)
	for i := 0; err == nil && i < len(weights); i++ {
		err = G.Let(net.Params[i], weights[i].Value())
	}
	if err != nil {
		return err
	}
	if err := vm.Freeze(net.Params...); err != nil {
		return err
	}
	for text := slices.Clone(prompt); len(text) < context+length; {
		oneHot(inputs, 0, text[len(text)-context:])
		scores, err := run.Scores(vm, logits)()
		if err != nil {
			return err
		}
		// The largest score after adding Gumbel noise is a draw from the softmax.
		noisy := make([]float64, len(alphabet))
		for i, score := range scores[len(scores)-len(alphabet):] {
			noisy[i] = float64(score)/temperature - math.Log(net.Rand.ExpFloat64())
		}
		text = append(text, max(0, slices.Index(noisy, slices.Max(noisy))))
		fmt.Print(string(alphabet[text[len(text)-1]]))
	}
	fmt.Println()
	return nil
}
