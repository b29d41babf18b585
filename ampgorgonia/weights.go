package ampgorgonia

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// SaveWeights writes the values of input nodes to a safetensors file, under the nodes' names and in
// the given floating-point dtype. The statistics of their batch norms go along, in their own dtype.
// The write is atomic. A finite value that dt cannot hold is an error.
func SaveWeights(path string, weights G.Nodes, dt tensor.Dtype) (err error) {
	defer named(&err)
	t, err := savedType(dt)
	if err != nil {
		return err
	}
	host, w, err := weightsOf(weights)
	if err != nil {
		return err
	}
	return checkpoint.SaveWeights(host, w.Table(), path, t)
}

// SaveWeightsWith is the inverse of LoadWeightsWith, by the same options. It writes a safetensors file that
// PyTorch's load_state_dict takes: statistics have PyTorch's names, and biases and scales are vectors. A node
// that was loaded from another program's file gets the shape and the tied names that it had there.
func SaveWeightsWith(path string, weights G.Nodes, dt tensor.Dtype, opts ...LoadOption) (err error) {
	defer named(&err)
	t, err := savedType(dt)
	if err != nil {
		return err
	} else if formats.HasExtension(path, formats.OtherExtensions...) {
		return fmt.Errorf("%s would be safetensors under another format's name; end it in .safetensors", path)
	}
	host, w, err := weightsOf(weights)
	if err != nil {
		return err
	}
	fit, err := fitOf(opts, weights, w)
	if err != nil {
		return err
	}
	return checkpoint.Export(host, w.Tensors, w.Norms, fit, t, path)
}

func savedType(dt tensor.Dtype) (mem.Type, error) {
	t := tensors.TypeOf(dt)
	if !t.IsAnyFloat() {
		return t, fmt.Errorf("weights cannot be saved as %v, which is not floating-point", dt.Type)
	}
	return t, nil
}

func weightsOf(nodes G.Nodes) (kernel.Backend, *binding.Weights, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, nil, err
	}
	w, err := binding.WeightsOf(nodes)
	return host, w, err
}
