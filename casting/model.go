package casting

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// Model is a trained graph, converted for inference. It has its own copy of the weights, and holds
// on to the graph only if that has a foreign op. Any number of goroutines may run it at once.
type Model struct {
	graph      *ir.Graph
	format     mem.Type
	host       kernel.Backend
	callees    kernel.Callees
	executable *compile.Executable
	inputs     []frontend.Input
	outputs    []output
	weights    []weight
	policy     savedPolicy
	// untrained is the batch norms that had no statistics in the graph.
	untrained frontend.Untrained

	// idle is a session that outlasts garbage collections, and spare the others.
	idle  atomic.Pointer[session]
	spare sync.Pool
	runs  atomic.Uint32
	// foreign, unless nil, lets one run at a time use the graph's own ops.
	foreign *sync.Mutex
}

type output struct {
	port  int
	dtype tensor.Dtype
	shape []int
}

// weight is an input that the model holds. Those without a name come with the graph.
type weight struct {
	name   string
	input  *frontend.Input
	port   int
	shape  []int
	buffer mem.Buffer
}

// session is the memory of one run.
type session struct {
	*runner.Instance
	inputs []frontend.Input
	key    [2]uint32
}

// signature is the nodes that a model takes and gives.
type signature struct{ inputs, outputs G.Nodes }

func (s signature) check() error {
	if len(s.outputs) == 0 || s.outputs[0] == nil || s.outputs[0].Graph() == nil {
		return errors.New("a model needs an output that is in a graph")
	}
	for i, n := range slices.Concat(s.inputs, s.outputs) {
		if err := frontend.CheckMember(s.outputs[0].Graph(), n); err != nil {
			return err
		} else if i < len(s.inputs) && (n.Op() != nil || slices.Index(s.inputs, n) != i) {
			return fmt.Errorf("node %v is no input, or is named twice", frontend.Name{Node: n})
		}
	}
	return nil
}

// build makes a model whose weights have their types but no memory yet. It also returns the nodes
// at which the model has a choice of precision.
func (s signature) build(format mem.Type, policy Policy) (m *Model, choices G.Nodes, err error) {
	reader, settings, err := newReader(s.outputs[0].Graph(), policy)
	if err != nil {
		return nil, nil, err
	}
	settings.Eval = true
	module, err := reader.Import(frontend.Request{Inputs: s.inputs, Values: s.outputs}, settings)
	if err != nil {
		return nil, nil, err
	}
	m = &Model{graph: module.Graph, format: format, callees: module.Callees, policy: newSavedPolicy(s.walk(reader), format, policy)}
	if m.host, err = cpu.Backend(); err != nil {
		return nil, nil, err
	}
	m.untrained = module.Untrained()
	for i, n := range s.outputs {
		m.outputs = append(m.outputs, output{module.ValuePorts[i], n.Dtype(), n.Shape().Clone()})
	}
	for _, in := range module.Inputs[:len(s.inputs)] {
		detached := *in
		detached.Node = nil
		m.inputs = append(m.inputs, detached)
	}
	if len(module.Callees) > 0 {
		m.foreign = new(sync.Mutex)
	}
	return m, m.chooseTypes(module), nil
}

// chooseTypes makes half the weights that only half products and lookups read, since those round
// them anyway. The others, biases and normalisation parameters among them, are fp32.
func (m *Model) chooseTypes(module *frontend.Module) (choices G.Nodes) {
	wide, values := map[*ir.Value]bool{}, map[int]*ir.Value{}
	for _, out := range m.graph.Outputs {
		wide[out.Value.Base()] = true
	}
	for _, v := range m.graph.Values {
		narrows := autocast.IsHalfProduct(v) || v.Op == ir.Gather && v.Origin.Class != ir.Full
		if narrows && !choices.Contains(module.NodeOf(v)) {
			choices = append(choices, module.NodeOf(v))
		}
		for _, arg := range v.Args {
			wide[arg.Base()] = wide[arg.Base()] || !narrows && v.Base() == v
		}
		if v.Op == ir.Input {
			values[v.Port] = v
		}
	}
	norms := 0
	for _, in := range module.Inputs[len(m.inputs):] {
		v, w := values[in.Port], weight{input: in, port: in.Port, shape: in.Shape}
		if v == nil {
			continue
		}
		if in.Norm != nil {
			w.name, norms = fmt.Sprint(train.ConvertedPrefix, norms), norms+1
		} else if in.Node.Op() == nil && v.Type.IsFloat() {
			w.name = in.Node.Name()
		}
		if v.Type.IsFloat() && !v.Type.IsHalf() {
			if v.Type = m.format; wide[v] {
				v.Type = mem.F32
			}
		}
		w.buffer.Type = v.Type
		m.weights = append(m.weights, w)
	}
	// This gives the views of the weights their new types.
	m.graph = ir.Rewrite(m.graph, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value { return b.Like(v, args...) })
	return choices
}

// fill gives each weight its memory: from loaded, or else from the graph.
func (m *Model) fill(loaded map[string]mem.Buffer) (err error) {
	for i := range m.weights {
		w := &m.weights[i]
		if buffer, ok := loaded[w.name]; ok && w.name != "" {
			w.buffer, w.input = buffer, nil
			continue
		}
		view, err := w.input.Current()
		if err != nil {
			return fmt.Errorf("%w, or name it as an input of the model", err)
		}
		if w.buffer, err = store.Converted(m.host, view, w.buffer.Type); err != nil {
			return fmt.Errorf("weight %q: %w", w.name, err)
		}
		if w.input = nil; w.buffer.Data == view.Data {
			w.buffer = mem.Alloc(view.Type, w.buffer.Len)
			m.host.Copy(w.buffer.Whole(), view)
		}
	}
	m.executable, err = compile.Compile(m.graph, compile.Config{Device: m.host, Format: m.format})
	return err
}

func (m *Model) takeSession() *session {
	if s := m.idle.Swap(nil); s != nil {
		return s
	}
	if s, ok := m.spare.Get().(*session); ok {
		return s
	}
	s := &session{Instance: runner.New(m.executable, m.host, m.callees), inputs: slices.Clone(m.inputs)}
	s.Bind(frontend.KeyPort, mem.Of(mem.F32, s.key[:]))
	for _, w := range m.weights {
		s.Bind(w.port, w.buffer)
	}
	return s
}

func (m *Model) returnSession(s *session) {
	if !m.idle.CompareAndSwap(nil, s) {
		m.spare.Put(s)
	}
}

// Run takes a value for each input, and returns a new value for each output, in the dtypes that the
// graph declares.
func (m *Model) Run(inputs ...G.Value) (_ []G.Value, err error) {
	defer named(&err)
	return m.run(inputs)
}

func (m *Model) run(inputs []G.Value) (outputs []G.Value, err error) {
	if len(inputs) != len(m.inputs) {
		return nil, fmt.Errorf("the model has %d inputs, but was given %d values", len(m.inputs), len(inputs))
	}
	if m.foreign != nil {
		m.foreign.Lock()
		defer m.foreign.Unlock()
	}
	s := m.takeSession()
	defer m.returnSession(s)
	for i, value := range inputs {
		in := &s.inputs[i]
		view, err := in.View(value)
		if err != nil {
			return nil, err
		}
		s.Bind(in.Port, in.Dense(view, m.host))
	}
	for _, out := range m.outputs {
		if err := tensors.CheckRoom(out.dtype, out.shape); err != nil {
			return nil, err
		}
		value, buffer := tensors.New(out.dtype, out.shape)
		s.Bind(out.port, buffer)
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
