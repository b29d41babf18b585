package frontend

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/stock"
)

func (im *importer) leaf(n *G.Node) *ir.Value {
	if im.Op(n).Kind == stock.Input {
		return im.newInput(n)
	}
	im.begin(n, "input")
	switch x := n.Value().(type) {
	case *G.F32:
		return im.Constant(float64(*x))
	case *G.F64:
		return im.Constant(float64(*x))
	}
	return im.input(&Input{Node: n, fixed: n.Value(), Type: TypeOf(n), Shape: shapeOf(n)})
}

// newInput returns a value that is read from a port, whatever n computes.
func (im *importer) newInput(n *G.Node) *ir.Value {
	im.begin(n, "input")
	return im.input(&Input{Node: n, Type: TypeOf(n), Shape: shapeOf(n)})
}

func (im *importer) input(in *Input) *ir.Value {
	in.Port, in.name, in.dtype = im.newPort(), in.Node.Name(), in.Node.Dtype()
	im.Inputs = append(im.Inputs, in)
	return im.Add(ir.Value{Op: ir.Input, Port: in.Port, Type: in.Type, Shape: in.Shape, Frozen: im.Frozen[in.Node]})
}
