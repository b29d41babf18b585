// Command autoencoder is a float64 program as gorgonia's users write them, changed by two lines.
package main

import (
	"errors"
	"flag"
	"image"
	"image/color"
	"image/png"
	"math/rand/v2"
	"os"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/examples/internal/fashion"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

const batch = 100

var picture = flag.String("picture", "", "a PNG `file` for test images above their reconstructions")

func main() { run.Main(3000, "default", train) }

func newAutoencoder() (x, out *G.Node, weights G.Nodes) {
	g := G.NewGraph()
	x = G.NewMatrix(g, tensor.Float64, G.WithShape(batch, fashion.Pixels), G.WithName("x"))
	out = x
	for _, layer := range []struct {
		name       string
		width      int
		activation func(*G.Node) (*G.Node, error)
	}{{"encode", 256, G.Rectify}, {"code", 32, G.Tanh}, {"decode", 256, G.Rectify}, {"pixels", fashion.Pixels, G.Sigmoid}} {
		w := G.NewMatrix(g, tensor.Float64, G.WithShape(out.Shape()[1], layer.width), G.WithName(layer.name), G.WithInit(G.GlorotU(1)))
		out, weights = G.Must(layer.activation(G.Must(G.Mul(out, w)))), append(weights, w)
	}
	return x, out, weights
}

func train(s *run.Settings) error {
	trainSet, testSet, err := fashion.Load("")
	if err != nil {
		return err
	}
	x, out, weights := newAutoencoder()
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(out, x))))))
	var loss G.Value
	G.Read(cost, &loss)
	if _, err := G.Grad(cost, weights...); err != nil {
		return err
	}

	solver := G.NewAdamSolver(G.WithLearnRate(1e-3))
	vm, err := ampgorgonia.Wrap(x.Graph(), solver, s.Options()...) // was G.NewTapeMachine(g, G.BindDualValues(weights...))
	if err != nil {
		return err
	}
	images := tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(batch, fashion.Pixels))
	if err := G.Let(x, images); err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(s.Seed, 0))
	next := trainSet.Batches(batch, rng)
	if err := s.Train("autoencoder", func() (G.Value, error) {
		defer vm.Reset()
		trainSet.Fill(images, nil, next())
		if err := vm.RunAll(); err != nil {
			return nil, err
		}
		return loss, vm.Step(G.NodesToValueGrads(weights)) // was solver.Step(...)
	}); err != nil || *picture == "" {
		return err
	}

	testSet.Fill(images, nil, testSet.Batches(batch, rng)())
	if err := vm.RunAll(); err != nil {
		return err
	}
	return draw(*picture, images.Float64s(), out.Value().Data().([]float64))
}

func draw(path string, rows ...[]float64) error {
	const count, zoom, side = 12, 2, fashion.Side
	canvas := image.NewGray(image.Rect(0, 0, count*side*zoom, len(rows)*side*zoom))
	for i := range canvas.Pix {
		x, y := i%canvas.Stride/zoom, i/canvas.Stride/zoom
		canvas.Set(i%canvas.Stride, i/canvas.Stride, color.Gray{Y: uint8(255 * rows[y/side][x/side*fashion.Pixels+y%side*side+x%side])})
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(png.Encode(file, canvas), file.Close())
}
