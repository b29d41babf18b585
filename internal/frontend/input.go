package frontend

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Input is a port that a run reads.
type Input struct {
	Node *G.Node
	// Fixed, unless nil, is what the port holds. Otherwise that is the node's value.
	Fixed G.Value
	Port  int
	Type  mem.Type
	Shape []int

	name   string
	dtype  tensor.Dtype
	staged mem.Buffer
}

func (im *Importer) leaf(n *G.Node) *ir.Value {
	if im.Op(n).Kind == stock.Input {
		return im.NewInput(n)
	}
	im.begin(n, "input")
	switch x := n.Value().(type) {
	case *G.F32:
		return im.Constant(float64(*x))
	case *G.F64:
		return im.Constant(float64(*x))
	}
	return im.fixed(n, n.Value(), shapeOf(n))
}

// NewInput returns a value that is read from a port, whatever n computes.
func (im *Importer) NewInput(n *G.Node) *ir.Value {
	im.begin(n, "input")
	return im.input(&Input{Node: n, Type: TypeOf(n), Shape: shapeOf(n)})
}

func (im *Importer) fixed(n *G.Node, value G.Value, shape []int) *ir.Value {
	return im.input(&Input{Node: n, Fixed: value, Type: tensors.TypeOf(value.Dtype()), Shape: shape})
}

func (im *Importer) input(in *Input) *ir.Value {
	in.Port, in.name, in.dtype = im.NewPort(), in.Node.Name(), in.Node.Dtype()
	im.Inputs = append(im.Inputs, in)
	return im.Add(ir.Value{Op: ir.Input, Port: in.Port, Type: in.Type, Shape: in.Shape, Frozen: in.Fixed == nil && im.Frozen[in.Node]})
}

// View checks a value against the input, and returns its elements.
func (in *Input) View(value G.Value) (mem.View, error) {
	if in.Fixed != nil {
		return tensors.View(in.Fixed)
	}
	view, err := tensors.View(value)
	switch {
	case tensors.IsNil(value):
		err = errors.New("it has no value; bind one with G.Let")
	case err != nil:
	case value.Dtype() != in.dtype && (len(in.Shape) > 0 || !in.Type.IsFloat() || !view.Type.IsFloat()):
		err = fmt.Errorf("its dtype is %v, but its value's is %v", in.dtype, value.Dtype())
	case !mem.SameShape(in.Shape, view.Layout.Shape):
		err = fmt.Errorf("its shape is %v, but its value's is %v", tensor.Shape(in.Shape), value.Shape())
	}
	if err != nil {
		return view, fmt.Errorf("input %q: %w", in.name, err)
	}
	return view, nil
}

// Dense returns the elements of a view as the port needs them: in place, or else in a copy.
func (in *Input) Dense(view mem.View, backend kernel.Backend) mem.Buffer {
	if view.Type == in.Type && view.Layout.IsDense() {
		return view.Buffer
	}
	if in.staged.Data == nil {
		in.staged = mem.Alloc(in.Type, view.Layout.Count())
	}
	backend.Copy(in.staged.Whole(), view)
	return in.staged
}
