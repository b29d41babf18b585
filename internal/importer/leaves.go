package importer

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
)

// Input is a port that a run reads. It holds the value of Node, unless another field says otherwise.
type Input struct {
	Node  *G.Node
	Port  int
	Type  mem.Type
	Shape []int
	// Fixed is the value of a constant.
	Fixed G.Value
	// Norm is the batch norm of whose statistics the port holds a part.
	Norm *Norm
	Part int
	// Slice is the slice whose places the port holds.
	Slice *MovingSlice
}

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
	return im.input(&Input{Node: n, Fixed: n.Value(), Type: TypeOf(n), Shape: shapeOf(n)})
}

// newInput returns a value that is read from a port, whatever n computes.
func (im *importer) newInput(n *G.Node) *ir.Value {
	im.begin(n, "input")
	return im.input(&Input{Node: n, Type: TypeOf(n), Shape: shapeOf(n)})
}

func (im *importer) input(in *Input) *ir.Value {
	in.Port = im.newPort()
	im.Inputs = append(im.Inputs, in)
	return im.Add(ir.Value{Op: ir.Input, Port: in.Port, Type: in.Type, Shape: in.Shape, Frozen: im.Frozen[in.Node]})
}
