package casting

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/varying"
)

func inputAxes(m *Model, batch *rows.Batch) (axes []int) {
	for _, in := range m.data.Inputs {
		axis, hasRows := batch.InputAxes[in.Number]
		if !hasRows {
			axis = rows.None
		}
		axes = append(axes, axis)
	}
	return axes
}

func outputAxes(_ *Model, batch *rows.Batch) []int { return batch.OutputAxes }

// withRows returns the ports for n rows.
func withRows(ports []converted.Port, axes []int, batch *rows.Batch, n int) []converted.Port {
	ports = slices.Clone(ports)
	for i, axis := range axes {
		if axis != rows.None {
			ports[i].Shape = slices.Clone(ports[i].Shape)
			ports[i].Shape[axis] = ports[i].Shape[axis] / batch.Count * n
		}
	}
	return ports
}

// fits lets a value leave out or add axes of size 1, but not have them elsewhere: a row is no column.
func fits(port, value []int) bool {
	return slices.Equal(port, value) || len(port) != len(value) && mem.SameShape(port, value)
}

// firstMisfit returns the number of the first value that has another shape than its port, or -1.
func firstMisfit(ports []converted.Port, values []G.Value) int {
	for i, value := range values {
		if !tensors.IsNil(value) && !fits(ports[i].Shape, value.Shape()) {
			return i
		}
	}
	return -1
}

// sized is the ports of one run.
type sized struct {
	// rows is 0 for the graph's own number.
	rows            int
	lengths         varying.Sizes
	inputs, outputs []converted.Port
}

// sizeFor takes the number of positions in the caches.
func (m *Model) sizeFor(values []G.Value, past int) (sized, error) {
	lengths, err := m.lengthsOf(values, past)
	if err != nil {
		return sized{}, err
	}
	own := sized{0, lengths, m.withLengths(m.data.Inputs, lengths), m.withLengths(m.data.Outputs, lengths)}
	misfit := firstMisfit(own.inputs, values)
	if misfit < 0 {
		return own, nil
	}
	in, shape := own.inputs[misfit], values[misfit].Shape()
	atLengths := ""
	if lengths != nil {
		atLengths = " at these lengths"
	}
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("input %q: its shape is %v%s, but its value's is %v; %s", in.Name, tensor.Shape(in.Shape), atLengths, shape, fmt.Sprintf(format, args...))
	}
	batch, err := m.served.Batch()
	if lengths != nil && len(shape) == len(in.Shape) {
		for _, axis := range m.served.Varying.VaryingAxes(in.Number) {
			if shape[axis] != in.Shape[axis] && (err != nil || inputAxes(m, batch)[misfit] != axis) {
				return sized{}, refuse("axis %d follows the other inputs, and any cache", axis)
			}
		}
	}
	if err != nil {
		return sized{}, refuse("the model keeps its size, since %v", err)
	}
	axis, hasRows := batch.InputAxes[in.Number]
	mixer := batch.Mixers[in.Number]
	if !hasRows && mixer != "" {
		return sized{}, refuse("it keeps its size, since node %s needs all of it for each row", mixer)
	} else if !hasRows {
		return sized{}, refuse("it has no rows")
	}
	n := mem.Count(shape) / (mem.Count(in.Shape) / batch.Count)
	inputs := withRows(own.inputs, inputAxes(m, batch), batch, n)
	if n < 1 || !fits(inputs[misfit].Shape, shape) {
		rule := fmt.Sprintf("only axis %d may change, in steps of %d", axis, in.Shape[axis]/batch.Count)
		if mixer != "" {
			rule += fmt.Sprintf(", since node %s mixes the first", mixer)
		}
		return sized{}, refuse("%s", rule)
	}
	if other := firstMisfit(inputs, values); other >= 0 {
		return sized{}, fmt.Errorf("input %q: its shape is %v for the %d rows of %q%s, but its value's is %v", inputs[other].Name, tensor.Shape(inputs[other].Shape), n, in.Name, atLengths, values[other].Shape())
	}
	return sized{n, lengths, inputs, withRows(own.outputs, batch.OutputAxes, batch, n)}, nil
}
