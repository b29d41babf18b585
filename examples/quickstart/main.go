// Command quickstart trains a classifier on Fashion-MNIST in fp32, bf16 and fp16, and compares
// them with stock gorgonia.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const batch, stockSteps = 100, 10

var (
	dir    = flag.String("data", "", "a `folder` with the full set; the default is the embedded subset")
	epochs = flag.Int("epochs", 10, "passes over the training images")
	steps  = flag.Int("steps", 0, "training steps, in place of -epochs")
	seed   = flag.Uint64("seed", 1, "the seed of the weights and of the order of the images")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := compare(); err != nil {
		log.Fatal(err)
	}
}

func compare() error {
	trainSet, testSet, err := fashion.Load(*dir)
	if err != nil {
		return err
	}
	if *steps == 0 {
		*steps = *epochs * trainSet.Len() / batch
	}
	if *steps < 1 {
		return errors.New("-epochs and -steps must give at least one step")
	}
	// The kernels keep some working memory, which the first row would otherwise pay for.
	if _, err := train("", tensor.Float32, 1, trainSet, testSet); err != nil {
		return err
	}
	table := fmt.Sprintf("\n%-15s %9s %10s %10s %15s\n", "", "accuracy", "step", "memory", "garbage a step")
	for _, mode := range []struct {
		name      string
		precision tensor.Dtype
		steps     int
	}{
		{"stock gorgonia", tensor.Dtype{}, min(*steps, stockSteps)},
		{"fp32", tensor.Float32, *steps}, {"default", dtypes.BFloat16, *steps}, {"fp16", dtypes.Float16, *steps},
	} {
		row, err := train(mode.name, mode.precision, mode.steps, trainSet, testSet)
		if err != nil {
			return err
		}
		table += row
	}
	fmt.Print(table)
	return nil
}

// train returns a row of the table. Without a precision it uses stock gorgonia.
func train(name string, precision tensor.Dtype, steps int, trainSet, testSet *fashion.Set) (string, error) {
	before := memory()
	net := layers.New(*seed)
	x, images := net.Input("images", batch, fashion.Pixels)
	y, labels := net.Input("labels", batch, fashion.Classes)
	logits := net.Classifier(x)
	cost := layers.CrossEntropy(logits, y)
	var loss G.Value
	G.Read(cost, &loss)
	if _, err := G.Grad(cost, net.Params...); err != nil {
		return "", err
	}

	solver := G.NewAdamSolver(G.WithLearnRate(1e-3))
	var vm G.VM
	inPrecision := ampgorgonia.VMOpt(ampgorgonia.WithPrecision(precision))
	if precision == dtypes.BFloat16 {
		inPrecision = ampgorgonia.VMOpt() // which the default uses where it pays
	}
	if precision.Type == nil {
		vm = G.NewTapeMachine(net.Graph, G.BindDualValues(net.Params...))
	} else {
		// The first changed line.
		vm = ampgorgonia.NewTapeMachine(net.Graph, G.BindDualValues(net.Params...), inPrecision)
	}
	defer func() { _ = vm.Close() }()

	next, times := trainSet.Batches(batch, net.Rand), make([]time.Duration, steps)
	var warm runtime.MemStats
	for step := range steps {
		trainSet.Fill(images, labels, next())
		start := time.Now()
		if err := vm.RunAll(); err != nil {
			return "", err
		}
		// The second. After a stock machine it is solver.Step.
		if err := ampgorgonia.Step(solver, G.NodesToValueGrads(net.Params)); err != nil {
			return "", err
		}
		vm.Reset()
		if times[step] = time.Since(start); step == 0 {
			warm = memory()
		}
		if name != "" && (step+1)%max(stockSteps, steps/4) == 0 {
			fmt.Printf("%s: step %d of %d, loss %.3f\n", name, step+1, steps, loss.Data())
		}
	}
	after, accuracy := memory(), "-"
	if precision.Type != nil {
		predictor := ampgorgonia.NewTapeMachine(net.Graph.SubgraphRoots(logits), inPrecision)
		percent, err := testSet.Accuracy(images, run.Scores(predictor, logits))
		if err != nil {
			return "", err
		}
		accuracy = fmt.Sprintf("%.2f%%", percent)
	}
	slices.Sort(times)
	return fmt.Sprintf("%-15s %9s %7.2f ms %7.1f MB %12.2f MB\n", name, accuracy, times[steps/2].Seconds()*1e3,
		float64(after.HeapAlloc-before.HeapAlloc)/1e6, float64(after.TotalAlloc-warm.TotalAlloc)/1e6/float64(max(1, steps-1))), nil
}

// memory returns the heap's figures once the garbage is gone. Finalizers, pools and cleanups each
// take a collection of their own.
func memory() (stats runtime.MemStats) {
	for range 4 {
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return stats
}
