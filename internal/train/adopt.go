package train

import (
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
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
	// Table is the rows that are to be set.
	Table
	// Sources gives, for each weight that is set, the file's name for it.
	Sources map[string]string
	// Missing is weights, Unset batch norms, and Surplus and Tied tensors of the file.
	Missing, Unset, Surplus, Tied []string
}

// adopter moves tensors from a file to one whose names are those of the rows.
type adopter struct {
	Adoption
	Adopted
	from    *store.File
	tensors map[string]store.Tensor
	used    map[string]bool
	taken   []store.Tensor
}

// Adopt makes s ready for Match.
func (s *Saved) Adopt(weights []Row, norms []Norm, how Adoption) Adopted {
	a := &adopter{Adoption: how, from: s.file, tensors: s.file.ByName(), used: map[string]bool{}}
	a.Sources = map[string]string{}
	a.takeWeights(weights)
	for _, norm := range norms {
		a.takeStatistics(norm)
	}
	a.sortRest()
	s.file = &store.File{Tensors: a.taken, LeftOut: s.file.LeftOut}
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

func (a *adopter) take(t store.Tensor, row Row) {
	a.used[t.Name] = true
	t.Name = row.Name
	a.taken, a.Rows = append(a.taken, t), append(a.Rows, row)
}

func (a *adopter) takeWeights(weights []Row) {
	var absent []Row
	filled := map[mem.ViewKey]string{}
	for _, row := range weights {
		t, found := a.find(a.Rename(row.Name))
		if !found {
			absent = append(absent, row)
			continue
		}
		if view, bound := row.Get(); bound {
			filled[view.Key()] = t.Name
		}
		if a.Sources[row.Name] = t.Name; a.Transposed[row.Name] {
			row = row.transposed()
		}
		a.take(t, row)
	}
	for _, row := range absent {
		view, bound := row.Get()
		switch source, shares := filled[view.Key()]; {
		case bound && shares:
			a.Sources[row.Name] = source
		case a.AllowMissing:
			a.Missing = append(a.Missing, row.Name)
		default:
			a.Rows = append(a.Rows, row) // for Match to complain of
		}
	}
}

func (row Row) transposed() Row {
	memory := row.Memory
	row.Shape = mem.Dense(row.Shape...).Reversed().Shape
	row.Memory = func() mem.View {
		view := memory()
		view.Layout = view.Layout.Reversed()
		return view
	}
	return row
}

// takeStatistics knows our own names, and PyTorch's: bn.running_mean goes with bn.weight.
func (a *adopter) takeStatistics(norm Norm) {
	name, rows := a.Rename(norm.Name), norm.Rows()
	layer := name[:strings.LastIndex(name, ".")+1]
	for _, names := range [][2]string{
		{Mean: statisticName(runningPrefix, Mean, name), Variance: statisticName(runningPrefix, Variance, name)},
		{Mean: rows[Mean].Name, Variance: rows[Variance].Name},
		{Mean: layer + "running_mean", Variance: layer + "running_var"},
	} {
		mean, hasMean := a.find(names[Mean])
		variance, hasVariance := a.find(names[Variance])
		if hasMean && hasVariance {
			a.take(mean, rows[Mean])
			a.take(variance, rows[Variance])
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
