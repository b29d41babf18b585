// Command resnet trains a small residual network with batch normalisation on Fashion-MNIST. It keeps a
// checkpoint to resume from, and evaluates with a second graph that has another batch size.
package main

import (
	"flag"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const trainBatch, testBatch = 64, 250

var (
	dir        = flag.String("data", "", "a `folder` with the full set; the default is the embedded subset")
	checkpoint = flag.String("checkpoint", "", "a `file` to resume from if it exists, and to save to")
)

func main() { run.Main(400, "default", train) }

// resnet is the model for one batch size. Its weights have the same names for any.
type resnet struct {
	*layers.Net
	images *tensor.Dense
	logits *G.Node
}

func newResnet(seed uint64, batch int) *resnet {
	r := &resnet{Net: layers.New(seed)}
	var h *G.Node
	h, r.images = r.Input("images", batch, 1, fashion.Side, fashion.Side)
	h = G.Must(G.Rectify(r.normedConv("stem", h, 16, 3, 1)))
	for i, channels := range []int{16, 32, 64} {
		h = r.block(fmt.Sprint("block", i), h, channels)
	}
	shape := h.Shape()
	pixels := G.Must(G.Reshape(h, tensor.Shape{batch, shape[1], shape[2] * shape[3]}))
	r.logits = r.Linear("output", G.Must(G.Mean(pixels, 2)), fashion.Classes)
	return r
}

// block halves the image where it adds channels.
func (r *resnet) block(name string, x *G.Node, channels int) *G.Node {
	stride, bypass := 1, x
	if channels != x.Shape()[1] {
		stride, bypass = 2, r.normedConv(name+".bypass", x, channels, 1, 2)
	}
	h := G.Must(G.Rectify(r.normedConv(name+".first", x, channels, 3, stride)))
	return G.Must(G.Rectify(G.Must(G.Add(r.normedConv(name+".second", h, channels, 3, 1), bypass))))
}

func (r *resnet) normedConv(name string, x *G.Node, channels, window, stride int) *G.Node {
	in, pad := x.Shape()[1], window/2
	filter := r.Param(name+".filter", 1/math.Sqrt(float64(in*window*window)), channels, in, window, window)
	x = G.Must(G.Conv2d(x, filter, tensor.Shape{window, window}, []int{pad, pad}, []int{stride, stride}, []int{1, 1}))
	scale, shift := r.Filled(name+".scale", 1, 1, channels, 1, 1), r.Filled(name+".shift", 0, 1, channels, 1, 1)
	normed, _, _, _, err := G.BatchNorm(x, scale, shift, 0.1, 1e-5)
	return G.Must(normed, err)
}

func train(s *run.Settings) error {
	trainSet, testSet, err := fashion.Load(*dir)
	if err != nil {
		return err
	}
	net := newResnet(s.Seed, trainBatch)
	y, labels := net.Input("labels", trainBatch, fashion.Classes)
	cost := layers.CrossEntropy(net.logits, y)
	if _, err := G.Grad(cost, net.Params...); err != nil {
		return err
	}
	vm, err := ampgorgonia.Wrap(net.Graph, G.NewAdamSolver(G.WithLearnRate(2e-3)), s.Options()...)
	if err != nil {
		return err
	}
	if err := s.Resume(vm, *checkpoint); err != nil {
		return err
	}
	next := trainSet.Batches(trainBatch, net.Rand)
	for range vm.Stats().Steps {
		next() // a resumed run goes on with the batch that was due
	}
	if err := s.Train("resnet", func() (G.Value, error) {
		trainSet.Fill(net.images, labels, next())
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

	// Share gives the second graph the weights and the running statistics of the first.
	wide := newResnet(s.Seed, testBatch)
	judge, err := vm.Share(wide.Graph, wide.Params, ampgorgonia.WithVMOptions(G.EvalMode()))
	if err != nil {
		return err
	}
	accuracy, err := testSet.Accuracy(wide.images, run.Scores(judge, wide.logits))
	fmt.Printf("test accuracy %.2f%% after %d steps, %d skipped\n", accuracy, vm.Stats().Steps, vm.Stats().Skipped)
	return err
}
