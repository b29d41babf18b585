// Command convnet trains the network of gorgonia's convnet tutorial on Fashion-MNIST: three
// convolutions with pooling and dropout, then two dense layers. Its loss is the cross-entropy.
// It then converts the model, with its weights in four bytes, two and one.
package main

import (
	"flag"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const batch = 100

var dir = flag.String("data", "", "a `folder` with the full set, of which an epoch is 600 steps; the default is the embedded subset")

func main() { run.Main(400, "default", train) }

func model(net *layers.Net, h *G.Node) *G.Node {
	weight := func(name string, fanIn int, shape ...int) *G.Node {
		return net.Param(name, 1/math.Sqrt(float64(fanIn)), shape...)
	}
	for i, out := range []int{32, 64, 128} {
		in := h.Shape()[1]
		filter := weight(fmt.Sprint("filter", i), 9*in, out, in, 3, 3)
		h = G.Must(G.Rectify(G.Must(G.Conv2d(h, filter, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))))
		h = G.Must(G.Dropout(G.Must(G.MaxPool2D(h, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2})), 0.2))
	}
	h = G.Must(G.Reshape(h, tensor.Shape{batch, 1152}))
	h = G.Must(G.Dropout(G.Must(G.Rectify(G.Must(G.Mul(h, weight("dense", 1152, 1152, 625))))), 0.5))
	return G.Must(G.Mul(h, weight("output", 625, 625, fashion.Classes)))
}

func train(s *run.Settings) error {
	trainSet, testSet, err := fashion.Load(*dir)
	if err != nil {
		return err
	}
	net := layers.New(s.Seed)
	x, images := net.Input("images", batch, 1, fashion.Side, fashion.Side)
	y, labels := net.Input("labels", batch, fashion.Classes)
	logits := model(net, x)
	cost := layers.CrossEntropy(logits, y)
	if _, err := G.Grad(cost, net.Params...); err != nil {
		return err
	}
	vm, err := ampgorgonia.Wrap(net.Graph, G.NewAdamSolver(G.WithLearnRate(1e-3)), s.Options(ampgorgonia.WithSeed(s.Seed))...)
	if err != nil {
		return err
	}
	next := trainSet.Batches(batch, net.Rand)
	if err := s.Train("convnet", func() (G.Value, error) {
		trainSet.Fill(images, labels, next())
		err := run.Step(vm, vm, net.Params)
		return cost.Value(), err
	}); err != nil {
		return err
	}
	predictor, err := ampgorgonia.Wrap(net.Graph.SubgraphRoots(logits), nil, s.Options(ampgorgonia.WithVMOptions(G.EvalMode()))...)
	if err != nil {
		return err
	}
	accuracy, err := testSet.Accuracy(images, run.Scores(predictor, logits))
	if err != nil {
		return err
	}
	fmt.Printf("test accuracy %.2f%%, %d steps skipped\n", accuracy, vm.Stats().Skipped)
	return convert(x, logits, images, testSet)
}

func convert(x, logits *G.Node, images *tensor.Dense, testSet *fashion.Set) error {
	for _, format := range []struct {
		name   string
		option casting.Option
	}{
		{"fp32", casting.WithPrecision(tensor.Float32)}, {"bf16", casting.WithPrecision(dtypes.BFloat16)},
		{"E4M3", casting.WithWeights(dtypes.Float8E4M3)}, {"E5M2", casting.WithWeights(dtypes.Float8E5M2)},
	} {
		model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{logits}, format.option)
		if err != nil {
			return err
		}
		accuracy, err := testSet.Accuracy(images, run.ModelScores(model, images))
		if err != nil {
			return err
		}
		fmt.Printf("converted, with weights in %s: %.2f%%, %.2f MB\n", format.name, accuracy, float64(model.WeightBytes())/1e6)
	}
	return nil
}
