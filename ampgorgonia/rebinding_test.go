package ampgorgonia_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
)

// summed is a machine that sums a weight of two elements.
type summed struct {
	*ampgorgonia.Machine
	w, sum *G.Node
}

func twoSumsOfOneWeight(t *testing.T) (first, second summed) {
	for _, s := range []*summed{&first, &second} {
		s.w = named(G.NewGraph(), "w", dense(tensor.Float32, []float64{1, 2}, 2))
		s.sum = must(G.Sum(s.w))
	}
	first.Machine = wrap(t, first.w.Graph(), nil, fp32)
	var err error
	second.Machine, err = first.Share(second.w.Graph(), G.Nodes{second.w})
	require.NoError(t, err)
	run(t, first)
	run(t, second)
	return first, second
}

func TestASharedWeightKeepsWhatWasBoundJustBeforeAClose(t *testing.T) {
	first, second := twoSumsOfOneWeight(t)
	require.NoError(t, G.Let(second.w, dense(tensor.Float32, []float64{10, 20}, 2)))
	require.NoError(t, second.Close())
	run(t, first)
	require.Equal(t, []float64{30}, values(first.sum))
}

func TestAMovedSliceKeepsItsStride(t *testing.T) {
	g := G.NewGraph()
	table := input(g, []float64{1, 2, 3, 4, 5, 6, 7, 8}, 8)
	picked := must(G.Slice(table, G.S(0, 6, 2)))
	differentiate(t, must(G.Sum(must(G.Square(picked)))), table)
	vm := wrap(t, g, nil, fp32, ampgorgonia.WithPublished(picked))
	run(t, vm)
	require.Equal(t, []float64{1, 3, 5}, values(picked))

	require.NoError(t, G.UnsafeLet(picked, G.S(1, 7, 2)))
	run(t, vm)
	require.Equal(t, []float64{2, 4, 6}, values(picked))
	require.Equal(t, []float64{2, 4, 6, 8, 10, 12, 0, 0}, gradient(t, table))
}

func TestAMachinesLetWinsOverAnEarlierBindingInAnotherGraph(t *testing.T) {
	first, second := twoSumsOfOneWeight(t)
	// This one has no part in the sharing, though its graph has.
	third := wrap(t, second.w.Graph(), nil, fp32)
	require.NoError(t, G.Let(first.w, dense(tensor.Float32, []float64{10, 20}, 2)))
	require.NoError(t, third.Let(second.w, dense(tensor.Float32, []float64{100, 200}, 2)))
	run(t, first)
	run(t, second)
	require.Equal(t, []float64{300, 300}, values(first.sum, second.sum))
}
