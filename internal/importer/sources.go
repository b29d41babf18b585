package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Sources returns the nodes whose values an imported node was made from. It leaves out those that
// the import looked through, and plain numbers.
func (r *Reader) Sources(m *Module, n *G.Node) G.Nodes {
	return slices.DeleteFunc(slices.Clone(m.sources[n]), func(source *G.Node) bool {
		return m.values[source].Op == ir.Constant && r.isNumber(source)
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
