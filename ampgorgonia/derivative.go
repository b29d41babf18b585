package ampgorgonia

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
)

// Derivative adds a node for the gradient of the sum of y with respect to x, which may be any node.
// The result can be used like any other: in a further Derivative, or in a cost for G.Grad. That serves
// gradient penalties and physics-informed networks, where G.Grad itself cannot go through the same
// nodes a second time. The node runs only on this package's machines.
func Derivative(y, x *G.Node) (_ *G.Node, err error) {
	defer named(&err)
	if y == nil || x == nil || x.Graph() == nil || x.Graph() != y.Graph() {
		return nil, errors.New("a derivative needs two nodes of one graph")
	}
	for _, n := range []*G.Node{y, x} {
		if !importer.TypeOf(n).IsFloat() {
			return nil, fmt.Errorf("node %v has no derivative, since it is not floating-point", importer.Name{Node: n})
		}
	}
	return importer.Derivative(y, x), nil
}
