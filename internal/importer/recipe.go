package importer

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Own is an op of this module, in a rewritten graph.
type Own interface{ Recipe() Recipe }

// Recipe says what an op of this module computes.
type Recipe struct {
	// Node is a node of another graph, for whose Sources the op's arguments stand. Without one, the
	// op is a cast.
	Node    *G.Node
	Sources G.Nodes
	// Derived lists the arguments by which that has been differentiated, in turn. Each adds an
	// argument: the gradient of the result so far.
	Derived []int
	Product bool
}

func (im *importer) own(n *G.Node, recipe Recipe, args []*ir.Value) *ir.Value {
	v := im.Reshape(im.follow(n, recipe, args), n.Shape()...)
	if t := TypeOf(n); t.IsHalf() {
		return im.Pin(v, t)
	}
	return v
}

func (im *importer) follow(n *G.Node, recipe Recipe, args []*ir.Value) (v *ir.Value) {
	if order := len(recipe.Derived); order > 0 {
		by, incoming := recipe.Derived[order-1], args[len(args)-1]
		recipe.Derived = recipe.Derived[:order-1]
		args = slices.Clone(args[:len(args)-1])
		args[by] = im.Tap(args[by])
		result := im.follow(n, recipe, args)
		return im.Gradient(im.Weighted(result, im.Reshape(incoming, result.Shape...)), args[by])
	}
	if recipe.Node == nil {
		return args[0]
	}
	given := map[*G.Node]*ir.Value{}
	for i, source := range recipe.Sources {
		given[source] = args[i]
	}
	im.onBehalfOf(n, given, func() { v = im.value(recipe.Node) })
	return v
}
