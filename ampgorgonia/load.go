package ampgorgonia

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/formats"
	"github.com/ampgorgonia/amp/internal/importer"
)

// LoadWeights reads tensors into the nodes with their names, converting them to each node's dtype.
// path is a safetensors file, a checkpoint, a state dict of PyTorch's, .npy, .npz or gob, an index of
// shards, or a folder with one model.
//
// It writes into the tensors that the nodes have, and makes those that they lack. Their batch norms
// get their statistics too; it logs a warning for those that the file has none for. On an error it
// changes nothing, and lists the tensors that are missing, surplus or misshapen.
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
	how, err := adoptionOf(opts, weights)
	if err != nil {
		return nil, err
	}
	source, err := formats.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	saved := checkpoint.NewSaved(source.File)
	saved.Renumber(w.Tensors)
	saved.NameStatistics(w.AllNorms)
	adopted := saved.Adopt(w.Tensors, w.Norms, how)
	set, err := saved.Match(host, adopted.Table)
	if err == nil && len(adopted.Sources) == 0 && len(weights) > 0 {
		err = errors.New("the file has none of the weights")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := w.Load(adopted.Table, set); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if adopted.Unset != nil {
		slog.Warn("the file has no statistics for some batch norms, which keep those that they had", "path", path, "norms", adopted.Unset)
	}
	return &LoadReport{adopted.Sources, adopted.Missing, adopted.Unset, adopted.Surplus, adopted.Tied, source.LeftOut}, nil
}

// LoadOption configures LoadWeightsWith.
type LoadOption func(*loading)

type loading struct {
	checkpoint.Adoption
	transposed G.Nodes
}

// IgnoreSurplus passes over the file's tensors that no node takes.
func IgnoreSurplus() LoadOption { return func(l *loading) { l.IgnoreSurplus = true } }

// AllowMissing leaves as they are the nodes that the file has no tensor for, unless that is all of them.
func AllowMissing() LoadOption { return func(l *loading) { l.AllowMissing = true } }

// Rename gives the function that turns the name of a node into that of its tensor in the file. Several
// nodes may take one tensor. A batch norm's statistics follow its scale.
func Rename(inFile func(node string) string) LoadOption {
	return func(l *loading) { l.Rename = inFile }
}

// Transpose names matrices that the file holds transposed, as PyTorch does those of its linear layers.
func Transpose(matrices ...*G.Node) LoadOption {
	return func(l *loading) { l.transposed = append(l.transposed, matrices...) }
}

func adoptionOf(opts []LoadOption, weights G.Nodes) (checkpoint.Adoption, error) {
	l := loading{Adoption: checkpoint.Adoption{Rename: func(name string) string { return name }, Transposed: map[string]bool{}}}
	for _, opt := range opts {
		if opt != nil {
			opt(&l)
		}
		if opt == nil || l.Rename == nil {
			return l.Adoption, errors.New("an option, or the function of Rename, is nil")
		}
	}
	for _, n := range l.transposed {
		if n == nil {
			return l.Adoption, errors.New("a node to transpose is nil")
		} else if !slices.Contains(weights, n) || len(n.Shape()) != 2 {
			return l.Adoption, fmt.Errorf("node %v cannot be transposed: it is no matrix among the weights", importer.Name{Node: n})
		}
		l.Transposed[n.Name()] = true
	}
	return l.Adoption, nil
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
