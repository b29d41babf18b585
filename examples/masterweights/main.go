// Command masterweights trains one model with and without fp32 master weights. Without them, each
// update is smaller than the gap to the next half-precision number, and is rounded away.
package main

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/examples/internal/layers"
	"github.com/ampgorgonia/amp/examples/internal/run"
)

func main() {
	run.Main(4000, "bf16", func(s *run.Settings) error {
		if err := train(s, "with master weights", true); err != nil {
			return err
		}
		return train(s, "without", false)
	})
}

// train fine-tunes a linear map: its weights start at 1, and those sought are up to 0.3 away.
func train(s *run.Settings, name string, master bool) error {
	net := layers.New(s.Seed)
	x, sought, w := net.Param("x", 1, 128, 32), net.Param("sought", 0.3, 32, 8), net.Param("w", 0, 32, 8)
	weights := w.Value().(*tensor.Dense)
	if err := weights.Memset(float32(1)); err != nil {
		return err
	}
	targets := G.Must(G.Mul(x, G.Must(G.Add(sought, G.NewConstant(float32(1))))))
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(G.Must(G.Mul(x, w)), targets))))))
	if _, err := G.Grad(cost, w); err != nil {
		return err
	}
	vm, err := ampgorgonia.Wrap(net.Graph, G.NewAdamSolver(G.WithLearnRate(2e-4)), ampgorgonia.WithPrecision(s.Precision))
	if err != nil {
		return err
	}
	return s.Train(name, func() (G.Value, error) {
		if err := run.Step(vm, vm, G.Nodes{w}); err != nil || master {
			return cost.Value(), err
		}
		// The user's tensors are the master weights. Rounding them is the same as having none.
		narrow, err := dtypes.Convert(weights, s.Precision)
		if err != nil {
			return nil, err
		}
		if weights, err = dtypes.Convert(narrow, tensor.Float32); err != nil {
			return nil, err
		}
		return cost.Value(), G.Let(w, weights)
	})
}
