package checkpoint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// exporter is the reverse of an adopter.
type exporter struct {
	Fit
	host kernel.Backend
	file *store.File
}

// Export writes weights, in the given type, and their norms' statistics, as PyTorch would have them.
func Export(host kernel.Backend, weights []*state.Tensor, norms []*state.Norm, fit Fit, as mem.Type, path string) error {
	// A weight that goes back as it came leaves no doubt.
	hasCome := func(w *state.Tensor) bool {
		_, isStated := fit.Transposed[w.Name]
		return isSquare(w) && !isStated && fit.Forms[w.Name].Name != ""
	}
	if err := fit.checkOrientation(slices.DeleteFunc(slices.Clone(weights), hasCome), true, nil); err != nil {
		return err
	}
	e := exporter{fit, host, &store.File{Metadata: map[string]string{store.FormatKey: store.FormatPyTorch}}}
	for _, w := range weights {
		if _, isStated := fit.Transposed[w.Name]; fit.Forms[w.Name].Transposed && !isStated {
			return fmt.Errorf("weight %q was loaded transposed; name it to Transpose again, or to Untransposed", w.Name)
		} else if w.IsBound() {
			e.addWeight(w, as)
		} else if !fit.AllowMissing {
			return fmt.Errorf("weight %q has no value of its shape", w.Name)
		}
	}
	if i := slices.IndexFunc(norms, func(n *state.Norm) bool { return n.Statistics().Blank() }); i >= 0 && !fit.AllowMissing {
		return fmt.Errorf("the batch norm %q has no statistics yet; save the graph that was trained, or give AllowMissing for mean 0 and variance 1", norms[i].Name)
	}
	e.addNorms(norms)
	if err := e.mergeRepeats(); err != nil {
		return err
	}
	return e.file.Save(path)
}

func (e exporter) addWeight(w *state.Tensor, as mem.Type) {
	elements, shape, form := w.Whole, w.Shape, e.Forms[w.Name]
	if e.Transposed[w.Name] {
		shape = mem.Dense(state.MatrixSides(shape)...).Reversed().Shape
		elements = func() (mem.View, error) {
			whole, err := w.Whole()
			whole.Layout = whole.Layout.Reversed()
			return whole, err
		}
	}
	if form.Shape != nil && mem.SameShape(form.Shape, shape) {
		shape = form.Shape
	} else {
		shape = e.usualShape(w, shape)
	}
	for _, name := range form.Ties {
		e.file.Metadata[store.TiedKey+name] = e.Rename(w.Name)
	}
	for _, name := range append([]string{e.Rename(w.Name)}, form.Ties...) {
		e.file.AddFrom(e.host, name, shape, elements, as)
		if isSquare(w) && e.Uses[w.Name].Kind == state.Factor {
			e.noteSummed(name, strconv.Itoa(e.summedInFile(w)))
		}
	}
}

// noteSummed leaves the note empty for a matrix that is used both ways round.
func (e exporter) noteSummed(name, axis string) {
	if earlier, noted := e.file.Metadata[summedKey+name]; noted && earlier != axis {
		axis = ""
	}
	e.file.Metadata[summedKey+name] = axis
}

// usualShape makes a vector of a bias or a scale, and (outputs, inputs) of a linear layer that has only one of either.
func (e exporter) usualShape(w *state.Tensor, shape []int) []int {
	use, count := e.Uses[w.Name], mem.Count(shape)
	_, isStated := e.Transposed[w.Name]
	switch {
	case len(shape) == 0 || !slices.Contains(shape, count) || isStated:
		return shape
	case use.Kind == state.Elementwise || use.Kind != state.Lookup && strings.HasSuffix(e.Rename(w.Name), "bias"):
		return []int{count}
	case use.Kind == state.Factor:
		depth := w.Shape[max(0, len(w.Shape)-2)+use.Summed]
		return []int{count / depth, depth}
	}
	return shape
}

func (e exporter) addNorms(norms []*state.Norm) {
	// A layer of PyTorch's has one norm, which may be used several times.
	first, isCrowded := map[string]*state.Norm{}, map[string]bool{}
	for _, norm := range norms {
		layer := layerOf(e.normInFile(norm))
		if other := first[layer]; other == nil {
			first[layer] = norm
		} else if scaleOf(other) != scaleOf(norm) || !other.Statistics().Equal(norm.Statistics()) {
			isCrowded[layer] = true
		}
	}
	for _, norm := range norms {
		statistics, name := norm.Statistics(), e.normInFile(norm)
		if statistics.AreMissing() {
			continue
		}
		// Where PyTorch's names would not tell whose they are, they have ours.
		layer := layerOf(name)
		likePyTorch := !isCrowded[layer] && (layer != "" || slices.Contains([]string{"weight", "bias"}, e.normInFile(first[layer])))
		for part, buffer := range statistics.ForEvaluation() {
			inFile := state.StatisticName(part, name)
			if likePyTorch {
				inFile = layer + torchStatistics[part]
			}
			e.file.Add(e.host, inFile, []int{buffer.Len}, buffer.Whole(), statistics[part].Type)
		}
		if likePyTorch {
			e.file.Tensors = append(e.file.Tensors, store.Tensor{Name: layer + torchCount, Dtype: "I64", WriteTo: store.Bytes(make([]byte, 8))})
		}
	}
}

// mergeRepeats keeps one of the tensors that have one name, which must be equal.
func (e exporter) mergeRepeats() (err error) {
	first := map[string]store.Tensor{}
	e.file.Tensors = slices.DeleteFunc(e.file.Tensors, func(t store.Tensor) bool {
		other, isRepeat := first[t.Name]
		if !isRepeat {
			first[t.Name] = t
		} else if !areEqual(t, other) {
			err = fmt.Errorf("several weights would be saved as %q, but they differ; give them one tensor, or names of their own. Tie without names parts those that a file has tied", t.Name)
		}
		return isRepeat
	})
	return err
}
