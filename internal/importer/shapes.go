package importer

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
)

// ValueShape is the shape of the value that a tape machine gives n. For a single number that is not
// always the node's own, and it decides between a scalar and a tensor.
func (r *Reader) ValueShape(n *G.Node) tensor.Shape {
	shape := r.Shaped(n).Shape()
	if mem.Count(shape) > 1 {
		return shape
	}
	if known, ok := r.valueShapes[n]; ok {
		return known
	}
	switch kind := r.Op(n).Kind; {
	case kind == stock.Slice:
		shape = tensor.ScalarShape()
	case kind == stock.Tensordot && shape.Dims() == 0:
		shape = tensor.Shape{1}
	case kind == stock.Pointwise:
		shape = tensor.ScalarShape()
		for _, child := range r.Children(n) {
			if other := r.ValueShape(child); other.Dims() > shape.Dims() {
				shape = other
			}
		}
	}
	r.valueShapes[n] = shape
	return shape
}
