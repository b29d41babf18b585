package casting

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Model is a trained graph, converted for inference. It has its own copy of the weights, and holds
// on to the graph only if that has a foreign op. Any number of goroutines may run it at once.
type Model struct {
	// graph is settled, and has the shapes of the graph that was converted.
	graph           *ir.Graph
	host            kernel.Backend
	callees         kernel.Callees
	inputs, outputs []port
	weights         []weight
	recipe          recipe
	foldsFirstAxis  string
	// memory holds the weights that came from a file. Whoever reads them must keep the model alive.
	memory *mem.Block

	// converted runs graph, and resized other numbers of rows.
	converted *runnable
	resized   recent
	batch     func() (*rows.Batch, error)

	// idle is the latest session. It outlasts garbage collections, unlike the spare ones.
	idle atomic.Pointer[session]
	runs atomic.Uint32
	// turn, unless nil, lets one run at a time use the graph's own ops, or the accelerator.
	turn *sync.Mutex
	// target is the device that runs it, and remote is nil if that is the host.
	target kernel.Device
	remote *remote
}

// port is an input or an output.
type port struct {
	name   string
	number int
	dtype  tensor.Dtype
	shape  []int
}

// weight is an input that the model holds.
type weight struct {
	name   string
	port   int
	shape  []int
	buffer mem.Buffer
}

// start makes a model whose weights have their memory ready to run.
func (m *Model) start() (err error) {
	if m.target == nil {
		m.target = m.host
	}
	m.batch = sync.OnceValues(m.findBatch)
	m.converted, err = m.compile(m.graph, m.inputs, m.outputs)
	return err
}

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
func (m *Model) Inputs() []Port { return m.describe(m.inputs, inputAxes) }

// Outputs describes the values that Run returns.
func (m *Model) Outputs() []Port { return m.describe(m.outputs, outputAxes) }

func (m *Model) describe(ports []port, axesOf func(*Model, *rows.Batch) []int) (all []Port) {
	for _, p := range ports {
		all = append(all, Port{Name: p.name, Dtype: p.dtype, Shape: slices.Clone(p.shape), BatchAxis: rows.None})
	}
	if batch, err := m.batch(); err == nil {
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
	if len(inputs) != len(m.inputs) {
		return nil, fmt.Errorf("the model has %d inputs, but was given %d values", len(m.inputs), len(inputs))
	}
	r, err := m.runnableFor(inputs)
	if err != nil {
		return nil, err
	}
	if m.turn != nil {
		m.turn.Lock()
		defer m.turn.Unlock()
	}
	var s *session
	if m.remote == nil {
		s = m.takeSession(r)
		defer m.returnSession(s)
	} else if s, err = m.remoteSession(r); err != nil {
		return nil, err
	}
	for i, value := range inputs {
		in := &s.inputs[i]
		view, err := in.View(value)
		if err != nil {
			return nil, err
		}
		s.Bind(in.Port, in.Dense(view, m.host))
	}
	for _, out := range r.outputs {
		if err := tensors.CheckRoom(out.dtype, out.shape); err != nil {
			return nil, err
		}
		value, buffer := tensors.New(out.dtype, out.shape)
		s.Bind(out.number, buffer)
		outputs = append(outputs, value)
	}
	s.key[1] = m.runs.Add(1) * 0x9e3779b9
	if err := s.Run(); err != nil {
		return nil, err
	}
	for _, value := range outputs {
		view, _ := tensors.View(value)
		tensors.Linger(view.Buffer)
	}
	return outputs, nil
}

// WeightBytes is the memory that the weights take.
func (m *Model) WeightBytes() (total int) {
	for _, w := range m.weights {
		total += w.buffer.Size()
	}
	return total
}
