package importer

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// buggy stands for an index bug in the code that reads a graph.
type buggy struct {
	stock.Access
	count int
}

func (b *buggy) Children(n *G.Node) G.Nodes { return b.Access.Children(n)[:b.count] }

func TestABugOfOursIsAnInternalError(t *testing.T) {
	g := G.NewGraph()
	y := G.Must(G.Tanh(G.NewVector(g, G.Float32, G.WithShape(2), G.WithName("x"))))
	r, err := NewReader(g)
	require.NoError(t, err)
	r.Access = &buggy{r.Access, 99}
	_, err = r.Import(Request{Values: G.Nodes{y}}, Settings{})
	require.ErrorContains(t, err, "internal error")
	require.ErrorContains(t, err, "(*buggy).Children", "the stack")
}
