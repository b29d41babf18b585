package ampgorgonia

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// SaveWeights writes the values of input nodes to a safetensors file, under the nodes' names and in
// the given floating-point dtype. The statistics of their batch norms go along, in their own dtype.
// The write is atomic. A finite value that dt cannot hold is an error.
func SaveWeights(path string, weights G.Nodes, dt tensor.Dtype) (err error) {
	defer named(&err)
	t := tensors.TypeOf(dt)
	if !t.IsAnyFloat() {
		return fmt.Errorf("weights cannot be saved as %v, which is not floating-point", dt.Type)
	}
	host, w, err := weightsOf(weights)
	if err != nil {
		return err
	}
	return checkpoint.SaveWeights(host, w.Table(), path, t)
}

func weightsOf(nodes G.Nodes) (kernel.Backend, *binding.Weights, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, nil, err
	}
	w, err := binding.WeightsOf(nodes)
	return host, w, err
}
