// Command lossscaling trains a deep network in fp16 with and without loss scaling. Its loss has a
// small weight, as one term of a larger objective may, so that its gradients are below fp16's range.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
	"github.com/ampgorgonia/amp/scaler"
)

const batch, depth, lossWeight = 100, 6, 1e-6

var page = flag.String("audit", "", "an HTML `file` for the audit of the run with scaling")

func main() {
	run.Main(1200, "fp16", func(s *run.Settings) error {
		dynamic, err := scaler.Dynamic(scaler.WithGrowthInterval(50))
		if err != nil {
			return err
		}
		if _, err := train(s, "without scaling", scaler.None()); err != nil {
			return err
		}
		audit, err := train(s, "with scaling", dynamic)
		if err != nil || *page == "" {
			return err
		}
		file, err := os.Create(*page)
		if err != nil {
			return err
		}
		return errors.Join(audit.WriteHTML(file), file.Close())
	})
}

func train(s *run.Settings, name string, scale *scaler.Scaler) (*ampgorgonia.Audit, error) {
	trainSet, testSet, err := fashion.Load("")
	if err != nil {
		return nil, err
	}
	net := layers.New(s.Seed)
	h, images := net.Input("images", batch, fashion.Pixels)
	y, labels := net.Input("labels", batch, fashion.Classes)
	for i := range depth {
		h = G.Must(G.Rectify(net.Linear(fmt.Sprint("hidden", i), h, 128)))
	}
	logits := net.Linear("output", h, fashion.Classes)
	loss := layers.CrossEntropy(logits, y)
	if _, err := G.Grad(G.Must(G.Mul(loss, G.NewConstant(float32(lossWeight)))), net.Params...); err != nil {
		return nil, err
	}
	solver, precision := G.NewAdamSolver(G.WithLearnRate(1e-3), G.WithEps(1e-8*lossWeight)), ampgorgonia.WithPrecision(s.Precision)
	vm, err := ampgorgonia.Wrap(net.Graph, solver, precision, ampgorgonia.WithScaler(scale))
	if err != nil {
		return nil, err
	}
	next := trainSet.Batches(batch, net.Rand)
	if err := s.Train(name, func() (G.Value, error) {
		trainSet.Fill(images, labels, next())
		err := run.Step(vm, vm, net.Params)
		return loss.Value(), err
	}); err != nil {
		return nil, err
	}
	audit, err := vm.Audit()
	if err != nil {
		return nil, err
	}
	predictor, err := ampgorgonia.Wrap(net.Graph.SubgraphRoots(logits), nil, precision)
	if err != nil {
		return nil, err
	}
	accuracy, err := testSet.Accuracy(images, run.Scores(predictor, logits))
	fmt.Printf("%s: accuracy %.1f%%, scale %.3g, %d steps skipped, %.1f%% of the last layer's gradients underflow\n\n",
		name, accuracy, vm.Stats().Scale, vm.Stats().Skipped, 100*audit.Layers[depth].Underflow)
	return audit, err
}
