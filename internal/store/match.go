package store

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// Want is a floating-point tensor that a file should have.
type Want struct {
	Name     string
	Shape    []int
	Type     mem.Type
	Optional bool
}

// Match reads the wanted tensors through, and keeps nothing. Its error lists all that are missing,
// surplus, misshapen or unreadable, and any more that the caller knows to be surplus.
func (f *File) Match(backend kernel.Backend, wanted []Want, surplus ...string) error {
	left := f.ByName()
	var problems []string
	for _, want := range wanted {
		t, found := left[want.Name]
		delete(left, want.Name)
		switch _, isFloat := t.Float(); {
		case !found && want.Optional:
		case !found:
			problems = append(problems, fmt.Sprintf("%q is missing", want.Name))
		case mem.SameShape(t.Shape, want.Shape) && isFloat:
			if err := t.try(backend, want.Type); err != nil {
				problems = append(problems, fmt.Sprintf("%q: %v", t.Name, err))
			}
		case !isFloat:
			problems = append(problems, fmt.Sprintf("%q is %s, not floating-point", t.Name, t.Dtype))
		default:
			problems = append(problems, fmt.Sprintf("%q is misshapen: %v, not %v", t.Name, t.Shape, want.Shape))
		}
	}
	for _, name := range append(slices.Sorted(maps.Keys(left)), surplus...) {
		problems = append(problems, fmt.Sprintf("%q is surplus", name))
	}
	if problems != nil {
		return fmt.Errorf("the file does not fit the model: %s", strings.Join(append(problems, f.LeftOut...), "; "))
	}
	return nil
}

// G.BatchNorm names the scale and the bias that it makes after its argument, as in "A × B(%1, %2)_γ".
var (
	madeByBatchNorm = regexp.MustCompile(`%[0-9a-f]+\)_[γβ]$`)
	nodeID          = regexp.MustCompile(`%[0-9a-f]+`)
)

// Renumber gives such weights, and their state, the names that they have in another graph of the
// model. Ids shift with whatever else is in a graph, but their order stays.
func (f *File) Renumber(names []string) {
	var own, pairs []string
	for _, t := range f.Tensors {
		own = append(own, t.Name)
	}
	wanted := inOrderOfIDs(names)
	for pattern, olds := range inOrderOfIDs(own) {
		if len(olds) != len(wanted[pattern]) {
			continue
		}
		for i, old := range olds {
			pairs = append(pairs, old, wanted[pattern][i])
		}
	}
	replacer := strings.NewReplacer(pairs...)
	for i := range f.Tensors {
		f.Tensors[i].Name = replacer.Replace(f.Tensors[i].Name)
	}
}

// WithoutIDs returns a name that is the same in every graph of a model.
func WithoutIDs(name string) string { return nodeID.ReplaceAllString(name, "%") }

func inOrderOfIDs(names []string) map[string][]string {
	latest := func(name string) (most uint64) {
		for _, id := range nodeID.FindAllString(name, -1) {
			n, _ := strconv.ParseUint(id[1:], 16, 64)
			most = max(most, n)
		}
		return most
	}
	groups := map[string][]string{}
	for _, name := range names {
		if madeByBatchNorm.MatchString(name) && !strings.HasPrefix(name, StatePrefix) {
			groups[WithoutIDs(name)] = append(groups[WithoutIDs(name)], name)
		}
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b string) int { return cmp.Or(cmp.Compare(latest(a), latest(b)), cmp.Compare(a, b)) })
	}
	return groups
}
