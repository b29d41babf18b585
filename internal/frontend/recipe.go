package frontend

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Sources returns the nodes whose values an imported node was made from. It leaves out those that
// the import looked through, and plain numbers.
func (im *Importer) Sources(n *G.Node) G.Nodes {
	return slices.DeleteFunc(slices.Clone(im.sources[n]), func(source *G.Node) bool {
		return im.values[source].Op == ir.Constant && im.isNumber(source)
	})
}

// isNumber reports whether n is a scalar that follows from constants and shapes alone.
func (r *Reader) isNumber(n *G.Node) bool {
	switch r.Op(n).Kind {
	case stock.Size, stock.Constant:
		return n.IsScalar()
	case stock.Pointwise:
		return !slices.ContainsFunc(r.Children(n), func(child *G.Node) bool { return !r.isNumber(child) })
	}
	return false
}

// Replay imports a node of another graph on behalf of n, with the given values for its sources.
func (im *Importer) Replay(n, other *G.Node, sources G.Nodes, args []*ir.Value) *ir.Value {
	values, serving := im.values, im.serving
	defer func() { im.values, im.serving = values, serving }()
	im.values, im.serving = map[*G.Node]*ir.Value{}, n
	for i, source := range sources {
		im.values[source] = args[i]
	}
	return im.Value(other)
}
