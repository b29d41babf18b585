// Command cluster trains a Fashion-MNIST classifier on as many processes as mpirun starts, or on one.
// They divide each batch between them, so any number learns the same.
package main

import (
	"errors"
	"flag"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const batch = 240

var (
	dir        = flag.String("data", "", "a `folder` with the full set; the default is the embedded subset")
	checkpoint = flag.String("checkpoint", "", "a `file` to resume from if it exists, and to save to")
	threads    = flag.Int("threads", 1, "for each process")
	sharding   = flag.Int("sharding", 1, "ZeRO's `stage`: 2 divides the gradients too, and 3 the weights")
)

func main() { run.Main(300, "default", trainTogether) }

func trainTogether(s *run.Settings) error {
	world, err := mpi.Init()
	if err != nil {
		return err
	}
	if world.Rank() > 0 {
		s.Silence()
	}
	return errors.Join(train(s, world), world.Close())
}

func train(s *run.Settings, world *mpi.World) error {
	if batch%world.Size() != 0 {
		return fmt.Errorf("%d processes cannot divide a batch of %d", world.Size(), batch)
	}
	trainSet, testSet, err := fashion.Load(*dir)
	if err != nil {
		return err
	}
	net, rows := layers.New(s.Seed), batch/world.Size()
	x, images := net.Input("images", rows, fashion.Pixels)
	y, labels := net.Input("labels", rows, fashion.Classes)
	logits := net.Classifier(x)
	cost := layers.CrossEntropy(logits, y)
	if _, err := G.Grad(cost, net.Params...); err != nil {
		return err
	}
	options := s.Options(ampgorgonia.WithThreads(*threads), ampgorgonia.WithCluster(world), ampgorgonia.WithSharding(*sharding))
	vm, err := ampgorgonia.Wrap(net.Graph, G.NewAdamSolver(), options...)
	if err != nil {
		return err
	}
	if err := s.Resume(vm, *checkpoint); err != nil {
		return err
	}

	// All draw the same batches, and each takes its own rows.
	next := trainSet.Batches(batch, net.Rand)
	for range vm.Stats().Steps {
		next()
	}
	if err := s.Train(fmt.Sprintf("rank 0 of %d", world.Size()), func() (G.Value, error) {
		trainSet.Fill(images, labels, next()[world.Rank()*rows:][:rows])
		err := run.Step(vm, vm, net.Params)
		return cost.Value(), err
	}); err != nil {
		return err
	}
	if *checkpoint != "" {
		if err := vm.SaveCheckpoint(*checkpoint); err != nil { // on every rank
			return err
		}
	}
	if world.Rank() > 0 {
		return nil
	}

	predictor, err := ampgorgonia.Wrap(net.Graph.SubgraphRoots(logits), nil, s.Options()...)
	if err != nil {
		return err
	}
	accuracy, err := testSet.Accuracy(images, run.Scores(predictor, logits))
	if err == nil {
		fmt.Printf("test accuracy %.2f%% after %d steps\n", accuracy, vm.Stats().Steps)
	}
	return err
}
