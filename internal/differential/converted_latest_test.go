//go:build !oldgorgonia

package differential

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// A converted model marks its layers and its sizes, which no other import does.
func TestAConvertedGraphGivesWhatAMachineDoes(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(ops)) {
		for _, seed := range seeds(seeded.Size(3, 10)) {
			m := build(seed, func(*graph) []string { return []string{name, "Tanh"} })
			if m.cost == nil || name == "Dropout" {
				continue
			}
			outputs := G.Nodes{m.cost.node}
			for _, p := range m.params {
				outputs = append(outputs, p.node.Deriv())
			}
			vm := must(ampgorgonia.Wrap(m.g, nil, ampgorgonia.WithPrecision(G.Float32), ampgorgonia.WithVMOptions(G.EvalMode()), ampgorgonia.WithPublished(outputs...)))
			require.NoError(t, vm.RunAll())
			model, _, err := casting.ConvertModel(G.Nodes{m.inputs[0].node}, outputs, casting.WithPrecision(G.Float32))
			require.NoError(t, err)
			for i, got := range must(model.Run(m.inputs[0].node.Value())) {
				want := array{nil, numbers(t, outputs[i].Value())}
				require.InDeltaSlice(t, want.data, numbers(t, got), 1e-4*(1+want.largest()), m.text)
			}
		}
	}
}
