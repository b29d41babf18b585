package binding

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Input checks the values of a port that a run reads, and makes them fit it.
type Input struct {
	importer.Input
	name   string
	dtype  tensor.Dtype
	staged mem.Buffer
}

// NewInput returns an input that belongs to no graph.
func NewInput(name string, dtype tensor.Dtype, shape []int, port int) *Input {
	return &Input{Input: importer.Input{Port: port, Type: tensors.TypeOf(dtype), Shape: tensors.Shape(dtype, shape)}, name: name, dtype: dtype}
}

// InputOf returns the input of an imported port.
func InputOf(in *importer.Input) *Input {
	return &Input{Input: *in, name: in.Node.Name(), dtype: in.Node.Dtype()}
}

// Current returns the elements that the graph holds for the input now.
func (in *Input) Current() (mem.View, error) {
	switch {
	case in.Norm != nil:
		return in.Norm.ForEvaluation()[in.Part].Whole(), nil
	case in.Fixed != nil:
		return tensors.View(in.Fixed)
	case in.Slice != nil:
		return in.places()
	}
	return in.View(in.Node.Value())
}

// places returns those that a moving slice takes.
func (in *Input) places() (mem.View, error) {
	start, step, count, err := in.Slice.Range()
	if err == nil && count != in.Shape[0] {
		err = fmt.Errorf("its shape is %v, but its slice now takes %d places, not %d", in.Node.Shape(), count, in.Shape[0])
	}
	if err != nil {
		return mem.View{}, fmt.Errorf("node %v: %w", importer.Name{Node: in.Node}, err)
	}
	if in.staged.Data == nil {
		in.staged = mem.Alloc(mem.Int, count)
	}
	places := mem.As[int](in.staged)
	for i := range places {
		places[i] = start + i*step
	}
	return in.staged.Whole(), nil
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

// feeder reads the inputs of one of a machine's modules.
type feeder struct {
	*Machine
	module *importer.Module
	ports  []*Input
	// bound is where each input was in the last run.
	bound []mem.ViewKey
	read  []engine.Input
}

func (m *Machine) newFeeder(module *importer.Module) *feeder {
	return &feeder{Machine: m, module: module, bound: make([]mem.ViewKey, len(module.Inputs))}
}

func (f *feeder) inputs(uses func(port int) bool) ([]engine.Input, error) {
	for _, in := range f.module.Inputs[len(f.ports):] {
		f.ports = append(f.ports, InputOf(in))
	}
	before := f.read
	f.read = f.read[:0]
	for i, in := range f.ports {
		if !uses(in.Port) {
			continue
		}
		if at := len(f.read); at < len(before) && f.isAsBefore(in, &before[at]) {
			f.read = f.read[:at+1]
			continue
		}
		read, err := f.input(i)
		if err != nil {
			return nil, err
		}
		f.read = append(f.read, read)
	}
	if err := f.module.CheckStatistics(); err != nil {
		return nil, err
	}
	f.warned = f.warned || f.module.Untrained().Warn()
	return f.read, nil
}

// isAsBefore reports whether an input is a parameter that is read in place, from the same memory as in the last run.
func (f *feeder) isAsBefore(in *Input, last *engine.Input) bool {
	if last.Port != in.Port || !last.IsParam || last.Weight == nil || last.Frozen != nil || f.gathered[in.Node] || last.Elements.Data != last.Home.Data {
		return false
	}
	w := f.state.weights[in.Node.ID()]
	return w != nil && w.Tensor == last.Weight && w.HomeView().Is(&last.Home) && shows(in.Node.Value(), w.Tensor)
}

func (f *feeder) input(i int) (engine.Input, error) {
	in := f.ports[i]
	if f.gathered[in.Node] {
		return f.gatheredInput(in)
	}
	home, err := in.Current()
	if err != nil {
		return engine.Input{}, err
	}
	if key := home.Key(); key != f.bound[i] {
		f.bound[i] = key
		f.releaseResults(home.Buffer)
	}
	read := engine.Input{Port: in.Port, Home: home, Elements: in.Dense(home, f.Engine.Host), IsParam: f.isParam[in.Node]}
	if w := f.state.weights[in.Node.ID()]; w != nil && in.Norm == nil && in.Fixed == nil && in.Slice == nil {
		read.Weight = w.Tensor
	}
	if f.frozen[in.Node] {
		read.Frozen = f.frozenTensor(in.Node, home)
	} else if !read.IsParam && in.Node.Op() == nil && home.Type.IsFloat() {
		f.state.noteFeed(in.Node, home)
	}
	return read, nil
}

// gatheredInput is the weight's shard, unless the program has it whole.
func (f *feeder) gatheredInput(in *Input) (read engine.Input, err error) {
	w := f.state.weights[in.Node.ID()]
	read = engine.Input{Port: in.Port, Weight: w.Tensor, IsParam: f.isParam[in.Node]}
	value := w.whole()
	if value == nil && w.shards != nil {
		read.Home, read.Elements, read.Sharded = w.Home(), w.shards.Own, w.Sharded
		return read, nil
	}
	if read.Home, err = in.View(value); err == nil {
		read.Elements = state.Dense(f.Engine.Host, read.Home)
	}
	return read, err
}

// frozenTensor also serves an input that is not floating-point.
func (m *Machine) frozenTensor(n *G.Node, home mem.View) *state.Tensor {
	t := m.weights[n].Tensor
	t.Bind(home)
	return t
}
