package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Adopted is what came of fitting a file to some weights.
type Adopted struct {
	// Table is the tensors that are to be set.
	state.Table
	// Sources is by the name of each weight that is set.
	Sources map[string]Form
	// Missing is weights, Unset batch norms, and Surplus and Tied tensors of the file.
	Missing, Unset, Surplus, Tied []string
	// Bare is the norms that get their weights, but have no statistics and get none.
	Bare []*state.Norm
	// Unclaimed is the surplus statistics of weights that are loaded.
	Unclaimed []string
	// IsForeign says that the file has another program's layout, which is taken to be PyTorch's.
	IsForeign bool
}

// adopter moves tensors from a file to one whose names are those of the table.
type adopter struct {
	Fit
	Adopted
	from    *store.File
	tensors map[string]store.Tensor
	used    map[string]bool
	taken   []store.Tensor
	// claims gives, for each layer of PyTorch's, the scale of the norm that has taken its statistics.
	claims   map[string]string
	problems []error
}

// Adopt makes s ready for Match. Its error says what would be lost or misread.
func (s *Saved) Adopt(weights []*state.Tensor, norms []*state.Norm, fit Fit) (Adopted, error) {
	a := &adopter{Fit: fit, from: s.file, tensors: s.file.ByName(), used: map[string]bool{}, claims: map[string]string{}}
	a.Sources = map[string]Form{}
	a.takeWeights(weights)
	for _, norm := range norms {
		a.takeStatistics(norm, len(norms) == 1)
	}
	a.sortRest()
	a.checkCompanions()
	loaded := slices.DeleteFunc(slices.Clone(weights), func(w *state.Tensor) bool { return a.Sources[w.Name].Name == "" })
	a.IsForeign = a.isForeign(loaded)
	a.problems = append(a.problems, fit.checkOrientation(loaded, a.IsForeign, s.file.Metadata))
	s.file = &store.File{Tensors: a.taken, LeftOut: s.file.LeftOut}
	s.transposed = fit.Transposed
	if !fit.IgnoreSurplus {
		s.surplus = a.Surplus
	}
	return a.Adopted, errors.Join(a.problems...)
}

// isForeign also knows a file without metadata, by shapes and names that we would not have written.
func (a *adopter) isForeign(loaded []*state.Tensor) bool {
	isReshaped := func(w *state.Tensor) bool {
		inFile := a.Sources[w.Name].Shape
		return len(w.Shape) > 0 && mem.SameShape(inFile, w.Shape) && !slices.Equal(inFile, w.Shape)
	}
	isTorchStatistic := func(t store.Tensor) bool {
		return strings.HasSuffix(t.Name, torchStatistics[state.Mean]) && a.tensors[layerOf(t.Name)+torchCount].WriteTo != nil
	}
	return a.from.Metadata[store.FormatKey] == store.FormatPyTorch ||
		!a.from.IsSealed() && (slices.ContainsFunc(loaded, isReshaped) || slices.ContainsFunc(a.from.Tensors, isTorchStatistic))
}

func (a *adopter) refuse(format string, args ...any) {
	a.problems = append(a.problems, fmt.Errorf(format, args...))
}

// find follows the metadata by which Python's safetensors notes a tied tensor that it has left out.
func (a *adopter) find(name string) (store.Tensor, bool) {
	if t, found := a.tensors[name]; found {
		return t, true
	}
	other, noted := a.from.Metadata[name]
	t, found := a.tensors[other]
	return t, noted && found
}

func (a *adopter) take(t store.Tensor, weight *state.Tensor) {
	a.used[t.Name] = true
	t.Name = weight.Name
	a.taken, a.Tensors = append(a.taken, t), append(a.Tensors, weight)
}

func (a *adopter) takeWeights(weights []*state.Tensor) {
	var absent []*state.Tensor
	filled := map[mem.ViewKey]Form{}
	for _, weight := range weights {
		t, found := a.find(a.Rename(weight.Name))
		if !found {
			absent = append(absent, weight)
			continue
		}
		a.Sources[weight.Name] = Form{Name: t.Name, Shape: append([]int{}, t.Shape...), Transposed: a.Transposed[weight.Name]}
		if weight.IsBound() {
			filled[weight.Home().Key()] = a.Sources[weight.Name]
		}
		a.take(t, weight)
	}
	for _, weight := range absent {
		switch source, shares := filled[weight.Home().Key()]; {
		case weight.IsBound() && shares:
			a.Sources[weight.Name] = source
		case a.AllowMissing:
			a.Missing = append(a.Missing, weight.Name)
		default:
			a.Tensors = append(a.Tensors, weight) // for Match to complain of
		}
	}
}

// statisticsNames returns those that a file may have for a norm: ours, and others' in the layer of its scale.
func (a *adopter) statisticsNames(norm *state.Norm, isOnly bool) [][2]string {
	name, running := a.normInFile(norm), norm.Running
	all := [][2]string{
		{state.Mean: state.StatisticName(state.Mean, name), state.Variance: state.StatisticName(state.Variance, name)},
		{state.Mean: running[state.Mean].Name, state.Variance: running[state.Variance].Name},
	}
	layer := layerOf(name)
	if scale, isClaimed := a.claims[layer]; !isClaimed || scale == scaleOf(norm) {
		all = append(all,
			[2]string{state.Mean: layer + torchStatistics[state.Mean], state.Variance: layer + torchStatistics[state.Variance]},
			[2]string{state.Mean: layer + "moving_mean", state.Variance: layer + "moving_variance"})
	}
	if _, hasMore := a.tensors[state.ConvertedPrefix+"2"]; isOnly && !hasMore {
		all = append(all, [2]string{state.Variance: state.ConvertedPrefix + "0", state.Mean: state.ConvertedPrefix + "1"})
	}
	return all
}

func (a *adopter) takeStatistics(norm *state.Norm, isOnly bool) {
	for _, names := range a.statisticsNames(norm, isOnly) {
		mean, hasMean := a.find(names[state.Mean])
		variance, hasVariance := a.find(names[state.Variance])
		if hasMean != hasVariance {
			a.refuse("the file has only one of %q and %q", names[state.Mean], names[state.Variance])
		}
		if hasMean && hasVariance {
			a.take(mean, norm.Running[state.Mean])
			a.take(variance, norm.Running[state.Variance])
			a.claims[layerOf(mean.Name)] = scaleOf(norm)
			return
		}
	}
	a.Unset = append(a.Unset, norm.Name)
	_, isLoaded := a.Sources[scaleOf(norm)]
	switch {
	case !isLoaded && (a.AllowMissing || scaleOf(norm) != ""):
	case a.hasNumberedStatistics():
		a.refuse("the file's statistics have numbers, so nothing tells which are those of %q; give the converted model to casting.LoadModel, and save it again", norm.Name)
	case norm.Statistics().Untrained():
		a.Bare = append(a.Bare, norm)
	case isLoaded && !a.AllowMissing:
		a.refuse("the file has no statistics for the batch norm %q, whose own belong to other weights; AllowMissing keeps those", norm.Name)
	}
}

func (a *adopter) hasNumberedStatistics() bool {
	return slices.ContainsFunc(a.from.Tensors, func(t store.Tensor) bool { return strings.HasPrefix(t.Name, state.ConvertedPrefix) })
}

// sortRest tells the surplus from copies of what is loaded.
func (a *adopter) sortRest() {
	originals, ties := newOriginals(a.from.Tensors, a.used), a.from.Ties()
	tables := map[string]bool{}
	for weight, source := range a.Sources {
		tables[source.Name] = tables[source.Name] || a.Uses[weight].Kind == state.Lookup
	}
	for _, t := range a.from.Tensors {
		layer, isCount := strings.CutSuffix(t.Name, torchCount)
		scale, isOurStatistic := state.NormOf(t.Name)
		switch {
		case a.used[t.Name] || isCount && a.used[layer+torchStatistics[state.Mean]]:
		case isOurStatistic && a.used[scale], strings.HasSuffix(t.Name, torchStatistics[state.Mean]) && a.used[layerOf(t.Name)+"weight"]:
			a.Surplus, a.Unclaimed = append(a.Surplus, t.Name), append(a.Unclaimed, t.Name)
		case strings.HasPrefix(t.Name, store.StatePrefix):
		case slices.ContainsFunc(ties[t.Name], func(other string) bool { return a.used[other] && areEqual(t, a.tensors[other]) }):
			a.Tied = append(a.Tied, t.Name)
		default:
			original := originals.of(t)
			if original == "" {
				a.Surplus = append(a.Surplus, t.Name)
				continue
			}
			// Equal bytes alone may be a copy that is to stay as it is. Those of an embedding are its output layer.
			if a.Tied = append(a.Tied, t.Name); tables[original] && !a.IgnoreSurplus {
				ties[original] = append(ties[original], t.Name)
			}
		}
	}
	a.noteTies(ties)
}

// noteTies gives each source the other names of its tensor.
func (a *adopter) noteTies(ties map[string][]string) {
	for weight, form := range a.Sources {
		form.Ties = slices.DeleteFunc(append([]string{form.Name}, ties[form.Name]...), func(name string) bool {
			other, isStored := a.tensors[name]
			return name == a.Rename(weight) || isStored && !areEqual(other, a.tensors[form.Name])
		})
		slices.Sort(form.Ties)
		a.Sources[weight] = form
	}
}

// checkCompanions refuses a weight without what gives it its meaning, whatever the options.
func (a *adopter) checkCompanions() {
	companions := a.from.Companions()
	for _, t := range a.from.Tensors {
		for _, companion := range companions[t.Name] {
			if a.used[t.Name] && !a.used[companion.Name] && companion.ChangesWeight() {
				a.refuse("%q seems to scale %q, in a way that is not known here; load it into a node of its own, and apply it", companion.Name, t.Name)
			}
		}
	}
}
