package converted

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/varying"
)

// Sizes says what may change between the runs of a model, beside its batch. Files hold these names.
type Sizes struct {
	// Varying holds the number of an input and one of its axes.
	Varying [][2]int `json:"varying,omitempty"`
	// States has an entry for each of the last inputs and outputs: the axis of a cache, or -1.
	States    []int `json:"states,omitempty"`
	MaxLength int   `json:"max_length,omitempty"`
}

// Given is the number of inputs that a caller gives. The states come after them.
func (m *Model) Given() int { return len(m.Inputs) - len(m.Sizes.States) }

// Returned is the number of outputs that a caller gets. The states' next values come after them.
func (m *Model) Returned() int { return len(m.Outputs) - len(m.Sizes.States) }

// checkSizes trusts nothing, since they may come from a file.
func (m *Model) checkSizes() error {
	if m.Given() < 0 || m.Returned() < 1 {
		return errors.New("it has more states than ports")
	}
	checkAxis := func(in Port, axis, least int) error {
		if axis < 0 || axis >= len(in.Shape) {
			return fmt.Errorf("input %q of shape %v has no axis %d", in.Name, in.Shape, axis)
		} else if in.Shape[axis] < least || in.Shape[axis] > m.Sizes.MaxLength {
			return fmt.Errorf("axis %d of input %q varies, so it must have %d to %d positions in the graph, not %d", axis, in.Name, least, m.Sizes.MaxLength, in.Shape[axis])
		}
		return nil
	}
	var errs []error
	for i, a := range m.Sizes.Varying {
		if a[0] < 0 || a[0] >= m.Given() || slices.Index(m.Sizes.Varying, a) != i {
			return errors.New("an axis that varies is not of an input, or is named twice")
		}
		errs = append(errs, checkAxis(m.Inputs[a[0]], a[1], varying.LeastLength))
	}
	for i, axis := range m.Sizes.States {
		in, out := m.Inputs[m.Given()+i], m.Outputs[m.Returned()+i]
		shape := slices.Clone(out.Shape)
		if axis != varying.None {
			if m.Sizes.Varying == nil || len(shape) != len(in.Shape) {
				return fmt.Errorf("what is appended to the cache %q must vary, by WithVarying", in.Name)
			} else if err := checkAxis(in, axis, varying.LeastPast); err != nil {
				return err
			}
			shape[axis] = in.Shape[axis]
		}
		isRounded := axis != varying.None && tensors.TypeOf(in.Dtype).IsHalf() && tensors.TypeOf(out.Dtype).IsFloat()
		if !slices.Equal(shape, in.Shape) || in.Dtype != out.Dtype && !isRounded || tensors.TypeOf(in.Dtype) == mem.Bytes {
			return fmt.Errorf("the state %q must have the shape and the dtype of its next value, which must be a float, int or bool", in.Name)
		}
	}
	return errors.Join(errs...)
}

func (m *Model) states() (all []varying.State) {
	for i, axis := range m.Sizes.States {
		all = append(all, varying.State{Input: m.Inputs[m.Given()+i].Number, Output: m.Outputs[m.Returned()+i].Number, Axis: axis})
	}
	return all
}

// follow needs the weights' elements.
func (m *Model) follow(host kernel.Backend) (*varying.Program, error) {
	s := varying.Source{Graph: m.Graph, Inputs: map[int]varying.Input{}, States: m.states(), Longest: m.Sizes.MaxLength, FreePort: m.freePort()}
	for _, in := range m.Inputs {
		s.Inputs[in.Number] = varying.Input{Name: in.Name, Shape: in.Shape}
	}
	for _, a := range m.Sizes.Varying {
		s.Axes = append(s.Axes, varying.Axis{Port: m.Inputs[a[0]].Number, Axis: a[1]})
	}
	s.Weight = func(port int) []float64 { return m.numbers(host, port) }
	s.IsScaled = func(port int) bool { return m.FP8[port].ScaleShape != nil }
	return varying.Follow(s)
}

// numbers returns those that a weight stands for, or nil if they are not plain ones.
func (m *Model) numbers(host kernel.Backend, port int) []float64 {
	w, fp8 := m.Weights[slices.IndexFunc(m.Weights, func(w serve.Weight) bool { return w.Port == port })], m.FP8[port]
	if w.Buffer.Type == mem.Bytes || fp8.OffsetShape != nil {
		return nil
	}
	numbers := make([]float64, w.Buffer.Len)
	host.Copy(mem.Of(mem.F64, numbers).Whole(), w.Elements().Whole())
	if fp8.ScaleShape != nil {
		scale, where := m.numbers(host, fp8.ScalePort), mem.Dense(fp8.ScaleShape...).Broadcast(w.Shape)
		for i, x := range numbers {
			numbers[i] = float64(float32(x * scale[where.At(i)]))
		}
	}
	return numbers
}

func (m *Model) freePort() int {
	port := ir.FirstFreePort
	for _, p := range slices.Concat(m.Inputs, m.Outputs) {
		port = max(port, p.Number+1)
	}
	for _, w := range m.Weights {
		port = max(port, w.Port+1)
	}
	return port
}
