package ampgorgonia

import (
	"fmt"
	"log/slog"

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
	if !t.IsFloat() {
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

// LoadWeights reads the weights of a safetensors file or a checkpoint into the nodes with their
// names, converting them to each node's dtype. It writes into the tensors that the nodes have, and
// makes those that they lack. Their batch norms get their statistics too; it logs a warning for
// those that the file has none for. On an error it changes nothing, and lists the tensors that are
// missing, surplus or misshapen.
func LoadWeights(path string, weights G.Nodes) (err error) {
	defer named(&err)
	host, w, err := weightsOf(weights)
	if err != nil {
		return err
	}
	saved, err := train.ReadWeights(path)
	if err != nil {
		return err
	}
	saved.NameStatistics(w.AllNorms)
	table := train.Table{Rows: w.Rows}
	var left []string
	for _, norm := range w.Norms {
		if rows := norm.Rows(); saved.Has(rows[train.Mean].Name) && saved.Has(rows[train.Variance].Name) {
			table.Rows = append(table.Rows, rows...)
		} else {
			left = append(left, norm.Name)
		}
	}
	saved.DropSpareState(table)
	set, err := saved.Match(host, table)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := each(w.Residences, evict); err != nil {
		return err
	}
	set()
	w.NoteLoad()
	if left != nil {
		slog.Warn("the file has no statistics for some batch norms, which keep those that they had", "path", path, "norms", left)
	}
	return nil
}

func weightsOf(nodes G.Nodes) (kernel.Backend, frontend.Weights, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, frontend.Weights{}, err
	}
	w, err := frontend.WeightsOf(host, nodes)
	return host, w, err
}
