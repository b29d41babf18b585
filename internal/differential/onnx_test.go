package differential

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/exchange"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// leaves returns the terms that no other reads.
func (g *graph) leaves() (nodes G.Nodes) {
	for _, t := range g.terms {
		if t.twin != nil && !slices.ContainsFunc(g.terms, func(reader *term) bool { return slices.Contains(reader.args, t) }) {
			nodes = append(nodes, t.node)
		}
	}
	return nodes
}

// Graphs that mix their rows are exported too, but do not count.
func TestRandomGraphsAreExported(t *testing.T) {
	wanted, withBatch := seeded.Size(10, 200), 0
	for _, seed := range seeds(10 * wanted) {
		g := newGraph(seed)
		g.chained = seed%2 == 0
		for _, name := range randomOps(g) {
			ops[name](g)
		}
		outputs := g.leaves()
		if outputs != nil && exchange.ExportONNX(t, fmt.Sprint("random", seed), G.Nodes{g.inputs[0].node}, outputs) {
			withBatch++
		}
		if withBatch == wanted {
			return
		}
	}
	require.Fail(t, "too few graphs have a batch")
}

func TestRandomGradientsAreExported(t *testing.T) {
	for _, seed := range seeds(seeded.Size(5, 100)) {
		m := build(seed, randomOps)
		var outputs G.Nodes
		for _, p := range m.params {
			outputs = append(outputs, p.node.Deriv())
		}
		if outputs != nil {
			exchange.ExportONNX(t, fmt.Sprint("gradient", seed), G.Nodes{m.inputs[0].node}, outputs)
		}
	}
}
