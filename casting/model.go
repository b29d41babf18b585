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
	source, err := m.data.Source(m.host)
	if err != nil {
		return err
	}
	m.served, err = serve.New(source, m.host)
	return err
}

// settle makes the model that a caller gets, whose weights are its own to reorder.
func (m *Model) settle() (err error) {
	defer bug.Recover(&err)
	source, err := m.data.Source(m.host)
	if err != nil {
		return err
	}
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
	// VaryingAxes is those that follow WithVarying, and MaxSides the most that each can be in the first run of a state.
	VaryingAxes, MaxSides []int
}

// Inputs describes the values that Run takes.
func (m *Model) Inputs() []Port { return m.describe(m.data.Inputs, inputAxes)[:m.data.Given()] }

// Outputs describes the values that Run returns.
func (m *Model) Outputs() []Port { return m.describe(m.data.Outputs, outputAxes)[:m.data.Returned()] }

// CountsRows reports whether the graph takes G.SizeOf of its batch. A row's result then depends on how many others run with it.
func (m *Model) CountsRows() bool {
	batch, err := m.served.Batch()
	return err == nil && batch.IsCounted
}

func (m *Model) describe(ports []converted.Port, axesOf func(*Model, *rows.Batch) []int) (all []Port) {
	for _, p := range ports {
		all = append(all, Port{Name: p.Name, Dtype: p.Dtype, Shape: slices.Clone(p.Shape), BatchAxis: rows.None})
	}
	if p := m.served.Varying; p != nil {
		for i, largest := range m.withLengths(ports, p.Largest()) {
			if all[i].VaryingAxes = p.VaryingAxes(largest.Number); all[i].VaryingAxes != nil {
				all[i].MaxSides = mem.Permute(largest.Shape, all[i].VaryingAxes)
			}
		}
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
// row gets the result that it would get in the graph. A model with a [State] starts from a new one.
func (m *Model) Run(inputs ...G.Value) (_ []G.Value, err error) {
	defer named(&err)
	return m.run(nil, inputs)
}

// run takes a state that may be nil.
func (m *Model) run(state *serve.State, inputs []G.Value) ([]G.Value, error) {
	given, returned := m.data.Given(), m.data.Returned()
	if len(inputs) != given {
		return nil, fmt.Errorf("the model has %d inputs, but was given %d values", given, len(inputs))
	}
	past := 0
	if state != nil {
		past = state.Past
	}
	size, err := m.sizeFor(inputs, past)
	if err != nil {
		return nil, err
	}
	arguments, err := m.buffersOf(size.inputs[:given], inputs)
	if err != nil {
		return nil, err
	}
	outputs, results, err := newOutputs(size.outputs[:returned])
	if err != nil {
		return nil, err
	}
	call := serve.Call{Lengths: size.lengths, Inputs: arguments, Outputs: results, State: state}
	form := func(p converted.Port) serve.Form { return serve.Form{Type: tensors.TypeOf(p.Dtype), Shape: p.Shape} }
	for i, in := range size.inputs[given:] {
		call.Carried = append(call.Carried, serve.Carried{Name: in.Name, Before: form(in), After: form(size.outputs[returned+i])})
	}
	if call.Size, err = m.served.Sized(size.rows, size.lengths); err != nil {
		return nil, err
	}
	if err := m.served.Run(call); err != nil {
		return nil, err
	}
	tensors.KeepRecent(results...)
	return outputs, nil
}

func (m *Model) buffersOf(ports []converted.Port, values []G.Value) (buffers []mem.Buffer, err error) {
	for i, p := range ports {
		in := binding.NewInput(p.Name, p.Dtype, p.Shape, p.Number)
		view, err := in.View(values[i])
		if err != nil {
			return nil, err
		}
		buffers = append(buffers, in.Dense(view, m.host))
	}
	return buffers, nil
}

func newOutputs(ports []converted.Port) (values []G.Value, buffers []mem.Buffer, err error) {
	for _, out := range ports {
		if err := tensors.CheckRoom(out.Dtype, out.Shape); err != nil {
			return nil, nil, err
		}
		value, buffer := tensors.New(out.Dtype, out.Shape)
		values, buffers = append(values, value), append(buffers, buffer)
	}
	return values, buffers, nil
}

// WeightBytes is the memory that the weights take.
func (m *Model) WeightBytes() (total int) {
	for _, w := range m.data.Weights {
		total += w.Buffer.Size()
	}
	return total
}
