package ampgorgonia

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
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
	if err := each(w.Residences, (*train.Residence).Download); err != nil {
		return err
	}
	table := train.Table{Rows: w.Rows}
	for _, norm := range w.Norms {
		table.Rows = append(table.Rows, norm.Rows()...)
	}
	return table.SaveWeights(host, path, t)
}

func weightsOf(nodes G.Nodes) (kernel.Backend, frontend.Weights, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, frontend.Weights{}, err
	}
	w, err := frontend.WeightsOf(nodes)
	return host, w, err
}
