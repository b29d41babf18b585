package ampgorgonia

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// LoadWeights reads tensors into the nodes with their names, converting them to each node's dtype.
// path is a safetensors file, a checkpoint, a state dict of PyTorch's, .npy, .npz or gob, an index of
// shards, or a folder with one model.
//
// It writes into the tensors that the nodes have, and makes those that they lack. Their batch norms
// get their statistics too. One that the file has none for cannot be evaluated until it has been trained. Quantised
// weights are multiplied by their scales. On an error it changes nothing, and lists the tensors that are missing, surplus or misshapen.
func LoadWeights(path string, weights G.Nodes) error {
	_, err := LoadWeightsWith(path, weights)
	return err
}

// LoadWeightsWith is LoadWeights for a file that does not quite fit, and reports what it did.
func LoadWeightsWith(path string, weights G.Nodes, opts ...LoadOption) (_ *LoadReport, err error) {
	defer named(&err)
	host, w, err := weightsOf(weights)
	if err != nil {
		return nil, err
	}
	fit, err := fitOf(opts, weights, w)
	if err != nil {
		return nil, w.Agree(err)
	}
	source, err := formats.Open(path)
	if err != nil {
		return nil, w.Agree(err)
	}
	defer source.Close()
	adopted, err := load(host, source, w, fit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if adopted.Unset != nil {
		slog.Warn("the file has no statistics for some batch norms", "path", path, "norms", adopted.Unset)
	}
	if adopted.Unclaimed != nil {
		slog.Warn("the file has statistics that no batch norm takes; build the whole graph before loading", "path", path, "tensors", adopted.Unclaimed)
	}
	report := &LoadReport{map[string]string{}, adopted.Missing, adopted.Unset, adopted.Surplus, adopted.Tied, source.LeftOut}
	for name, form := range adopted.Sources {
		report.Loaded[name] = form.Name
	}
	return report, nil
}

func load(host kernel.Backend, source *formats.Source, w *binding.Weights, fit checkpoint.Fit) (adopted checkpoint.Adopted, err error) {
	wanted := map[string]bool{}
	for _, t := range w.Tensors {
		wanted[fit.Rename(t.Name)] = true
	}
	if err := source.ApplyScales(func(_, scale string) bool { return wanted[scale] }); err != nil {
		return adopted, w.Agree(err)
	}
	converted.NameStatistics(source.File)
	saved := checkpoint.NewSaved(source.File)
	saved.Renumber(w.Tensors)
	saved.NameStatistics(w.AllNorms)
	adopted, doubt := saved.Adopt(w.Tensors, w.Norms, fit)
	set, err := saved.Match(host, adopted.Table)
	if err = errors.Join(err, doubt); err == nil && len(adopted.Sources) == 0 && len(w.Tensors) > 0 {
		err = errors.New("the file has none of the weights")
	}
	if err := w.Agree(err); err != nil {
		return adopted, err
	}
	if err := w.Load(adopted.Table, set); err != nil {
		return adopted, err
	}
	for _, norm := range adopted.Bare {
		norm.Statistics().MarkMissing()
	}
	// A file of our own has the nodes' shapes, and says nothing of what another program wants.
	isTelling := func(form checkpoint.Form) bool { return len(form.Ties) > 0 || form.Transposed }
	if adopted.IsForeign || slices.ContainsFunc(slices.Collect(maps.Values(adopted.Sources)), isTelling) {
		w.Remember(adopted.Sources, fit.Rename)
	}
	return adopted, nil
}

// LoadReport says what became of each node, and of each tensor in a file.
type LoadReport struct {
	// Loaded maps the name of each node that was set to that of its tensor.
	Loaded map[string]string
	// Missing is the nodes that the file has nothing for, and MissingStatistics such batch norms.
	Missing, MissingStatistics []string
	// Surplus is the tensors that were ignored, and Tied those that equal one which was loaded.
	Surplus, Tied []string
	// Warnings describes what else the file holds, such as numbers and text.
	Warnings []string
}

// String counts the nodes that were loaded, and lists all the rest.
func (r *LoadReport) String() string {
	text := fmt.Sprintf("loaded: %d weights\n", len(r.Loaded))
	list := func(title string, names []string) {
		if len(names) > 0 {
			text += fmt.Sprintf("%s: %q\n", title, names)
		}
	}
	list("missing", r.Missing)
	list("missing statistics", r.MissingStatistics)
	list("surplus", r.Surplus)
	list("tied", r.Tied)
	for _, warning := range r.Warnings {
		text += warning + "\n"
	}
	return text
}
