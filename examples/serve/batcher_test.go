package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/casting"
)

func TestWaitingRequestsAreJoinedAndGetTheirOwnAnswers(t *testing.T) {
	g := G.NewGraph()
	ids := G.NewMatrix(g, G.Int, G.WithShape(2, 3), G.WithName("ids"))
	table := G.NewMatrix(g, G.Float32, G.WithShape(8, 2), G.WithName("table"), G.WithInit(G.RangedFrom(0)))
	rows := G.Must(G.Reshape(G.Must(G.ByIndices(table, G.Must(G.Reshape(ids, []int{6})), 0)), []int{2, 3, 2}))
	model, _, err := casting.ConvertModel(G.Nodes{ids}, G.Nodes{G.Must(G.Transpose(rows, 1, 0, 2))}, casting.WithVarying(ids, 1))
	require.NoError(t, err)
	b := newBatcher(model, 4)
	var shapes []tensor.Shape
	b.run = func(inputs ...G.Value) ([]G.Value, error) {
		shapes = append(shapes, inputs[0].Shape())
		return model.Run(inputs...)
	}
	var requests []*request
	for _, c := range []struct{ shape, ids []int }{
		{[]int{1, 2}, []int{1, 2}}, {[]int{1, 1}, []int{3}}, {[]int{2, 2}, []int{4, 5, 6, 7}}, {[]int{2, 2}, []int{0, 1, 2, 3}},
		{[]int{1, 1}, []int{5}}, {[]int{1, 2}, []int{7, 0}}, {[]int{1, 2}, []int{99, 0}},
	} {
		inputs := []G.Value{tensor.New(tensor.WithShape(c.shape...), tensor.WithBacking(c.ids))}
		requests = append(requests, &request{inputs: inputs, rows: b.rowsOf(inputs), done: make(chan struct{})})
		b.requests <- requests[len(requests)-1]
	}
	close(b.requests)
	b.work()
	require.Equal(t, []tensor.Shape{{4, 2}, {2, 1}, {3, 2}, {2, 2}, {1, 2}}, shapes)
	for _, r := range requests {
		want, err := model.Run(r.inputs...)
		require.Equal(t, err, r.err)
		for i := range want {
			require.Equal(t, want[i].Shape(), r.outputs[i].Shape())
			require.Equal(t, want[i].Data(), r.outputs[i].Data())
		}
	}
}

func TestARequestWhoseInputsDisagreeOnTheRowsIsRefused(t *testing.T) {
	g := G.NewGraph()
	x, y := G.NewMatrix(g, G.Float32, G.WithShape(2, 3), G.WithName("x")), G.NewMatrix(g, G.Float32, G.WithShape(2, 3), G.WithName("y"))
	model, _, err := casting.ConvertModel(G.Nodes{x, y}, G.Nodes{G.Must(G.Add(x, y))})
	require.NoError(t, err)
	b := newBatcher(model, 4)
	var requests []*request
	for _, rows := range []int{1, 2} {
		inputs := []G.Value{tensor.Ones(G.Float32, rows, 3), tensor.Ones(G.Float32, 1, 3)}
		requests = append(requests, &request{inputs: inputs, rows: b.rowsOf(inputs), done: make(chan struct{})})
		b.requests <- requests[len(requests)-1]
	}
	close(b.requests)
	b.work()
	require.NoError(t, requests[0].err)
	require.ErrorContains(t, requests[1].err, `for the 1 rows of "y"`)
}

func TestAModelThatCountsItsRowsJoinsNoRequests(t *testing.T) {
	for rows := 1; rows <= 2; rows++ {
		for axis, want := range []int{1, 64} {
			x := G.NewMatrix(G.NewGraph(), G.Float32, G.WithShape(rows, 3), G.WithName("x"))
			model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{G.Must(G.Div(x, G.Must(G.SizeOf(axis, x))))})
			require.NoError(t, err)
			require.Equal(t, want, newBatcher(model, 64).mostRows, "the size of axis %d at %d rows", axis, rows)
		}
	}
}
