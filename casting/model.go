package casting

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// Model is a trained graph, converted for inference. It has its own copy of the weights, and holds
// on to the graph only if that has a foreign op. Any number of goroutines may run it at once.
type Model struct {
	data *converted.Model
	host kernel.Backend
	// served is nil until the weights have their memory.
	served *serve.Model
}

func newModel(data *converted.Model) (*Model, error) {
	host, err := cpu.Backend()
	return &Model{data: data, host: host}, err
}

// start makes a model whose weights have their memory ready to run.
func (m *Model) start() (err error) {
	defer bug.Recover(&err)
	m.served, err = serve.New(m.data.Source(), m.host)
	return err
}

// settle makes the model that a caller gets, whose weights are its own to reorder.
func (m *Model) settle() (err error) {
	defer bug.Recover(&err)
	source := m.data.Source()
	if err := source.Reorder(m.host); err != nil {
		return err
	}
	m.served, err = serve.New(source, m.host)
	return err
}

// Seed starts the model's random nodes anew, so that the same runs in the same order give the same
// samples. Without it, each model draws its own.
func (m *Model) Seed(seed uint64) { m.served.Seed(seed) }

// Port describes an input or an output of a model.
type Port struct {
	// Name is that of its node. An output without one is "output0", "output1" and so on.
	Name  string
	Dtype tensor.Dtype
	// Shape is the one that it had in the graph.
	Shape tensor.Shape
	// BatchAxis is the axis that grows with the number of rows, or -1 if none does.
	BatchAxis int
	// RowSize is what one row adds to that axis. It is 1 unless a row is, say, a sequence of tokens.
	RowSize int
}

// Inputs describes the values that Run takes.
func (m *Model) Inputs() []Port { return m.describe(m.data.Inputs, inputAxes) }

// Outputs describes the values that Run returns.
func (m *Model) Outputs() []Port { return m.describe(m.data.Outputs, outputAxes) }

func (m *Model) describe(ports []converted.Port, axesOf func(*Model, *rows.Batch) []int) (all []Port) {
	for _, p := range ports {
		all = append(all, Port{Name: p.Name, Dtype: p.Dtype, Shape: slices.Clone(p.Shape), BatchAxis: rows.None})
	}
	if batch, err := m.served.Batch(); err == nil {
		for i, axis := range axesOf(m, batch) {
			if axis != rows.None {
				all[i].BatchAxis, all[i].RowSize = axis, all[i].Shape[axis]/batch.Count
			}
		}
	}
	return all
}

// Run takes a value for each input, and returns a new value for each output, in the dtypes that the
// graph declares. The values may have any number of rows, unless those depend on each other. Each
// row gets the result that it would get in the graph.
func (m *Model) Run(inputs ...G.Value) (_ []G.Value, err error) {
	defer named(&err)
	return m.run(inputs)
}

func (m *Model) run(inputs []G.Value) (outputs []G.Value, err error) {
	if len(inputs) != len(m.data.Inputs) {
		return nil, fmt.Errorf("the model has %d inputs, but was given %d values", len(m.data.Inputs), len(inputs))
	}
	size, err := m.sizeFor(inputs)
	if err != nil {
		return nil, err
	}
	buffers := make([]mem.Buffer, 0, len(inputs)+len(size.outputs))
	for i, p := range size.inputs {
		in := binding.NewInput(p.Name, p.Dtype, p.Shape, p.Number)
		view, err := in.View(inputs[i])
		if err != nil {
			return nil, err
		}
		buffers = append(buffers, in.Dense(view, m.host))
	}
	for _, out := range size.outputs {
		if err := tensors.CheckRoom(out.Dtype, out.Shape); err != nil {
			return nil, err
		}
		value, buffer := tensors.New(out.Dtype, out.Shape)
		outputs, buffers = append(outputs, value), append(buffers, buffer)
	}
	results := buffers[len(inputs):]
	if err := m.served.Run(size.Size, buffers[:len(inputs)], results); err != nil {
		return nil, err
	}
	for _, buffer := range results {
		tensors.KeepRecent(buffer)
	}
	return outputs, nil
}

// WeightBytes is the memory that the weights take.
func (m *Model) WeightBytes() (total int) {
	for _, w := range m.data.Weights {
		total += w.Buffer.Size()
	}
	return total
}
