package casting

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/varying"
)

// inputAxis is one that varies.
type inputAxis struct {
	input *G.Node
	axis  int
}

// addSizes adds what the options say of lengths and states.
func (s *signature) addSizes(c config) error {
	for _, a := range c.varying {
		number := slices.Index(s.inputs, a.input)
		isState := slices.ContainsFunc(c.states, func(state carried) bool { return state.input == a.input })
		if number < 0 && isState {
			continue // a state follows its next value by itself
		} else if number < 0 {
			return fmt.Errorf("WithVarying names node %v, which is not among the inputs", importer.Name{Node: a.input})
		}
		if declared := [2]int{number, a.axis}; !slices.Contains(s.sizes.Varying, declared) {
			s.sizes.Varying, s.sizes.MaxLength = append(s.sizes.Varying, declared), c.maxLength
		}
	}
	for _, state := range c.states {
		if s.inputs.Contains(state.input) {
			return fmt.Errorf("the state %v is named twice, or among the inputs too", importer.Name{Node: state.input})
		}
		if err := s.addState(state); err != nil {
			return err
		}
	}
	return s.check()
}

// checkReshapes follows the lengths once more, through a draft that shows each reshape as the user wrote it.
func (s signature) checkReshapes() error {
	if s.sizes.Varying == nil {
		return nil
	}
	d, err := s.draft(choice{format: mem.F32, narrowing: autocast.Nowhere, marksReshapes: true})
	if err != nil {
		return err
	}
	d.borrows = true
	return d.finish()
}

// lengthsOf reads those of some values, after so many positions. It returns nil for a model in which none vary.
func (m *Model) lengthsOf(values []G.Value, past int) (varying.Sizes, error) {
	p := m.served.Varying
	if p == nil {
		return nil, nil
	}
	sizes := p.Own()
	for i, a := range m.data.Sizes.Varying {
		in, value := m.data.Inputs[a[0]], values[a[0]]
		if p.Readers[i].Port == varying.None || tensors.IsNil(value) {
			continue
		}
		shape := withOnes(value.Shape(), in.Shape)
		if shape == nil {
			return nil, fmt.Errorf("input %q: it has %d axes, but its value's shape is %v", in.Name, len(in.Shape), value.Shape())
		}
		sizes[i] = shape[a[1]]
	}
	if p.HasCaches() {
		sizes[p.Past] = past
	}
	return sizes, p.Check(sizes)
}

// withOnes gives a shape the axes of size 1 that it has left out of a port's. It returns nil for any other rank.
func withOnes(shape, port []int) []int {
	if len(shape) == len(port) {
		return shape
	}
	full := slices.Repeat([]int{1}, len(port))
	if len(shape) == 0 {
		return full
	}
	for axis, side := range port {
		if side > 1 && len(shape) == 0 {
			return nil
		} else if side > 1 {
			full[axis], shape = shape[0], shape[1:]
		}
	}
	if len(shape) > 0 {
		return nil
	}
	return full
}

// withLengths returns the ports as a run at some sizes has them.
func (m *Model) withLengths(ports []converted.Port, sizes varying.Sizes) []converted.Port {
	if sizes == nil {
		return ports
	}
	ports, sizes = slices.Clone(ports), m.served.Varying.Compiled(sizes)
	for i, p := range ports {
		ports[i].Shape = m.served.Varying.Shape(p.Number, p.Shape, sizes)
	}
	return ports
}
