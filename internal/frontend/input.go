package frontend

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Input is a port that a run reads.
type Input struct {
	Node  *G.Node
	Port  int
	Type  mem.Type
	Shape []int
	// Norm, unless nil, is the batch norm of whose statistics the port holds a part.
	Norm *Norm
	part int

	// fixed is the value of a constant.
	fixed  G.Value
	name   string
	dtype  tensor.Dtype
	staged mem.Buffer
}

// Current returns the elements that the graph holds for the input now.
func (in *Input) Current() (mem.View, error) {
	switch {
	case in.Norm != nil:
		return in.Norm.forEvaluation()[in.part].Whole(), nil
	case in.fixed != nil:
		return tensors.View(in.fixed)
	}
	return in.View(in.Node.Value())
}

// View checks a value against the input, and returns its elements.
func (in *Input) View(value G.Value) (mem.View, error) {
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

// NewInput returns an input that belongs to no graph.
func NewInput(name string, dtype tensor.Dtype, shape []int, port int) Input {
	return Input{Port: port, Type: tensors.TypeOf(dtype), Shape: tensors.Shape(dtype, shape), name: name, dtype: dtype}
}
