package converted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// Before format version 3, statistics have numbers in the order of their use: a norm's variance, and then its mean.

// numbered returns the names of those statistics, as far as a file has them.
func numbered(has func(name string) bool) (names []string) {
	for has(fmt.Sprint(state.ConvertedPrefix, len(names))) {
		names = append(names, fmt.Sprint(state.ConvertedPrefix, len(names)))
	}
	return names
}

// Statistics returns the names of those in a model's file, in the order of their use.
func Statistics(file *store.File) []string {
	var saved struct {
		Statistics []string `json:"statistics"`
	}
	if file.Unseal(store.Model, &saved) == nil && saved.Statistics != nil {
		return saved.Statistics
	}
	all := file.ByName()
	return numbered(func(name string) bool { return all[name].WriteTo != nil })
}

// NameStatistics gives numbered statistics the names of their norms, as far as the file's program tells them.
func NameStatistics(file *store.File) {
	var saved struct {
		Program *program `json:"program"`
	}
	if file.Version() > 2 || file.Unseal(store.Model, &saved) != nil || saved.Program == nil {
		return
	}
	if g, err := saved.Program.Graph.Graph(); err == nil {
		weights := map[int]string{}
		for _, w := range saved.Program.Weights {
			weights[w.Port] = w.Name
		}
		names := normNames(g, weights)
		for i, t := range file.Tensors {
			file.Tensors[i].Name = cmp.Or(names[t.Name], t.Name)
		}
	}
}

func (m *Model) nameStatistics() {
	weights, has := map[int]string{}, map[string]bool{}
	for _, w := range m.Weights {
		weights[w.Port], has[w.Name] = w.Name, true
	}
	names, used := normNames(m.Graph, weights), numbered(func(name string) bool { return has[name] })
	for i, w := range m.Weights {
		m.Weights[i].Name = cmp.Or(names[w.Name], w.Name)
	}
	for i, name := range used {
		used[i] = cmp.Or(names[name], name)
	}
	m.Recipe[statisticsKey], _ = json.Marshal(used) // which takes any text
}

// normNames maps numbered names to new ones. weights holds the name of each port. Norms that have one scale
// keep their numbers, since the order of their graph is not known.
func normNames(g *ir.Graph, weights map[int]string) map[string]string {
	firstReaders, inputs := map[*ir.Value]*ir.Value{}, map[string]*ir.Value{}
	for _, v := range slices.Backward(g.Values) {
		for _, arg := range v.Args {
			firstReaders[arg] = v
		}
		if v.Op == ir.Input {
			inputs[weights[v.Port]] = v
		}
	}
	byScale := map[string][][]string{}
	for pair := range slices.Chunk(numbered(func(name string) bool { return inputs[name] != nil }), 2) {
		if scale := scaleAfter(inputs[pair[0]], firstReaders, weights); scale != "" && len(pair) == 2 {
			byScale[scale] = append(byScale[scale], pair)
		}
	}
	names := map[string]string{}
	for scale, pairs := range byScale {
		if len(pairs) == 1 {
			names[pairs[0][0]], names[pairs[0][1]] = state.StatisticName(state.Variance, scale), state.StatisticName(state.Mean, scale)
		}
	}
	return names
}

// scaleAfter follows a variance out of its norm's node, and returns the weight that the result first meets.
func scaleAfter(variance *ir.Value, firstReaders map[*ir.Value]*ir.Value, weights map[int]string) string {
	for v := firstReaders[variance]; v != nil && (v.Op == ir.Map || v.Op.IsView()); v = firstReaders[v] {
		if v.Op == ir.Map && v.Fn != pointwise.Mul && v.Fn != pointwise.Add && v.Origin.Node != variance.Origin.Node {
			break
		}
		for _, arg := range v.Args {
			if name := weights[arg.Base().Port]; v.Op == ir.Map && name != "" && !strings.HasPrefix(name, store.StatePrefix) {
				return name
			}
		}
	}
	return ""
}
