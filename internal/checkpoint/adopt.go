package checkpoint

import (
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Adoption says how a file that another program wrote is to fit some weights.
type Adoption struct {
	IgnoreSurplus, AllowMissing bool
	// Rename gives the file's name for a weight.
	Rename     func(string) string
	Transposed map[string]bool
}

// Adopted is what came of it.
type Adopted struct {
	// Table is the tensors that are to be set.
	state.Table
	// Sources gives, for each weight that is set, the file's name for it.
	Sources map[string]string
	// Missing is weights, Unset batch norms, and Surplus and Tied tensors of the file.
	Missing, Unset, Surplus, Tied []string
}

// adopter moves tensors from a file to one whose names are those of the table.
type adopter struct {
	Adoption
	Adopted
	from    *store.File
	tensors map[string]store.Tensor
	used    map[string]bool
	taken   []store.Tensor
}

// Adopt makes s ready for Match.
func (s *Saved) Adopt(weights []*state.Tensor, norms []*state.Norm, how Adoption) Adopted {
	a := &adopter{Adoption: how, from: s.file, tensors: s.file.ByName(), used: map[string]bool{}}
	a.Sources = map[string]string{}
	a.takeWeights(weights)
	for _, norm := range norms {
		a.takeStatistics(norm)
	}
	a.sortRest()
	s.file = &store.File{Tensors: a.taken, LeftOut: s.file.LeftOut}
	s.transposed = how.Transposed
	if !how.IgnoreSurplus {
		s.surplus = a.Surplus
	}
	return a.Adopted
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
	filled := map[mem.ViewKey]string{}
	for _, weight := range weights {
		t, found := a.find(a.Rename(weight.Name))
		if !found {
			absent = append(absent, weight)
			continue
		}
		if weight.IsBound() {
			filled[weight.Home().Key()] = t.Name
		}
		a.Sources[weight.Name] = t.Name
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

// takeStatistics knows our own names, and PyTorch's: bn.running_mean goes with bn.weight.
func (a *adopter) takeStatistics(norm *state.Norm) {
	name, running := a.Rename(norm.Name), norm.Running
	layer := name[:strings.LastIndex(name, ".")+1]
	for _, names := range [][2]string{
		{state.Mean: state.StatisticName(state.Mean, name), state.Variance: state.StatisticName(state.Variance, name)},
		{state.Mean: running[state.Mean].Name, state.Variance: running[state.Variance].Name},
		{state.Mean: layer + "running_mean", state.Variance: layer + "running_var"},
	} {
		mean, hasMean := a.find(names[state.Mean])
		variance, hasVariance := a.find(names[state.Variance])
		if hasMean && hasVariance {
			a.take(mean, running[state.Mean])
			a.take(variance, running[state.Variance])
			return
		}
	}
	a.Unset = append(a.Unset, norm.Name)
}

// sortRest tells the surplus from copies of what is loaded.
func (a *adopter) sortRest() {
	digests := digests{}
	for _, t := range a.from.Tensors {
		layer, isCount := strings.CutSuffix(t.Name, "num_batches_tracked")
		isCopy := func(loaded store.Tensor) bool { return a.used[loaded.Name] && digests.areTied(t, loaded) }
		switch {
		case a.used[t.Name] || strings.HasPrefix(t.Name, store.StatePrefix) || isCount && a.used[layer+"running_mean"]:
		case slices.ContainsFunc(a.from.Tensors, isCopy):
			a.Tied = append(a.Tied, t.Name)
		default:
			a.Surplus = append(a.Surplus, t.Name)
		}
	}
}
