package binding

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// newValue returns zeros of the dtype of n, and their memory.
func newValue(n *G.Node, shape []int) (G.Value, mem.Buffer, error) {
	if err := tensors.CheckRoom(n.Dtype(), shape); err != nil {
		return nil, mem.Buffer{}, fmt.Errorf("node %v: %w", importer.Name{Node: n}, err)
	}
	value, buffer := tensors.New(n.Dtype(), shape)
	return value, buffer, nil
}

// homeOf returns the elements of value, if they are floating-point and have the shape. Otherwise the view has no Data.
func homeOf(value G.Value, shape []int) mem.View {
	if tensors.IsNil(value) {
		return mem.View{}
	}
	view, err := tensors.View(value)
	if err != nil || !view.Type.IsAnyFloat() || !mem.SameShape(value.Shape(), shape) {
		return mem.View{}
	}
	return view
}

// ensureValue gives an input zeros, unless it has a value that fits.
func ensureValue(n *G.Node) error {
	if homeOf(n.Value(), n.Shape()).Data != nil {
		return nil
	}
	value, _, err := newValue(n, n.Shape())
	if err == nil {
		rebind(n, value)
	}
	return err
}
