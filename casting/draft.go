package casting

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/train"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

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

// draft is a model whose weights have their types, but no memory yet.
type draft struct {
	*Model
	module *frontend.Module
	// sources and fp8 are by port.
	sources map[int]*frontend.Input
	fp8     map[int]quantise.Weight
	// choices is the nodes at which there is a choice of precision, and narrowed the weights that only
	// those read.
	choices, narrowed G.Nodes
}

func (s signature) draft(format mem.Type, policy Policy) (*draft, error) {
	reader, settings, err := newReader(s.outputs[0].Graph(), policy)
	if err != nil {
		return nil, err
	}
	settings.Eval = true
	module, err := reader.Import(frontend.Request{Inputs: s.inputs, Values: s.outputs}, settings)
	if err != nil {
		return nil, err
	}
	m := &Model{callees: module.Callees, recipe: s.recipe(reader, format, policy), foldsFirstAxis: reader.FoldsFirstAxis(s.inputs, s.outputs)}
	if m.host, err = cpu.Backend(); err != nil {
		return nil, err
	}
	for i, n := range s.inputs {
		m.inputs = append(m.inputs, port{n.Name(), module.Inputs[i].Port, n.Dtype(), n.Shape().Clone()})
	}
	for i, n := range s.outputs {
		m.outputs = append(m.outputs, port{fmt.Sprint("output", i), module.ValuePorts[i], n.Dtype(), n.Shape().Clone()})
		if reader.IsNamed(n) {
			m.outputs[i].name = n.Name()
		}
	}
	if len(module.Callees) > 0 {
		m.turn = new(sync.Mutex)
	}
	d := &draft{Model: m, module: module, sources: map[int]*frontend.Input{}, fp8: map[int]quantise.Weight{}}
	m.graph, err = compile.Settle(d.chooseTypes(format), format)
	return d, err
}

// chooseTypes makes half the weights that only half products and lookups read, since those round
// them anyway. The others, biases and normalisation parameters among them, are fp32.
func (d *draft) chooseTypes(format mem.Type) *ir.Graph {
	g, wide, values := d.module.Graph, map[*ir.Value]bool{}, map[int]*ir.Value{}
	for _, out := range g.Outputs {
		wide[out.Value.Base()] = true
	}
	for _, v := range g.Values {
		narrows := autocast.IsHalfProduct(v) || v.Op == ir.Gather && v.Origin.Class != ir.Full
		if narrows && !d.choices.Contains(d.module.NodeOf(v)) {
			d.choices = append(d.choices, d.module.NodeOf(v))
		}
		for _, arg := range v.Args {
			wide[arg.Base()] = wide[arg.Base()] || !narrows && v.Base() == v
		}
		if v.Op == ir.Input {
			values[v.Port] = v
		}
	}
	norms := 0
	for _, in := range d.module.Inputs[len(d.inputs):] {
		v, name := values[in.Port], fmt.Sprint(train.ConstantPrefix, in.Port)
		if v == nil {
			continue
		}
		if in.Norm != nil {
			name, norms = fmt.Sprint(train.ConvertedPrefix, norms), norms+1
		} else if in.Node.Op() == nil && v.Type.IsFloat() {
			if name = in.Node.Name(); !wide[v] {
				d.narrowed = append(d.narrowed, in.Node)
			}
		}
		if v.Type.IsFloat() && !v.Type.IsHalf() {
			if v.Type = format; wide[v] {
				v.Type = mem.F32
			}
		}
		d.weights, d.sources[in.Port] = append(d.weights, weight{name, in.Port, in.Shape, mem.Buffer{Type: v.Type}}), in
	}
	// This gives the views of the weights their new types.
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value { return b.Like(v, args...) })
}

// quantise gives each weight that can have a scale the type that typeOf returns, if that is FP8. It
// returns all those that can.
func (d *draft) quantise(typeOf func(n *G.Node) mem.Type) (able G.Nodes) {
	shapes, nextPort := quantise.ScaleShapes(d.graph), d.outputs[len(d.outputs)-1].number+1
	for _, in := range d.module.Inputs {
		nextPort = max(nextPort, in.Port+1)
	}
	for i, w := range slices.Clone(d.weights) {
		n := d.sources[w.port].Node
		shape, fits := shapes[w.port]
		if !fits || !d.narrowed.Contains(n) {
			continue
		}
		if able = append(able, n); typeOf(n).IsFP8() {
			d.fp8[w.port] = quantise.Weight{Type: typeOf(n), ScalePort: nextPort, ScaleShape: shape}
			d.weights[i].buffer.Type = typeOf(n)
			d.weights = append(d.weights, weight{store.ScalePrefix + w.name, nextPort, shape, mem.Buffer{Type: mem.F32}})
			nextPort++
		}
	}
	d.graph = quantise.Apply(d.graph, d.fp8)
	return able
}

// finish gives the weights that have no memory yet the graph's values.
func (d *draft) finish() (*Model, error) {
	scales := map[int]mem.Buffer{}
	for i := range d.weights {
		w := &d.weights[i]
		if scale, ok := scales[w.port]; ok {
			w.buffer = scale
		}
		if w.buffer.Data != nil {
			continue
		}
		view, err := d.sources[w.port].Current()
		if err != nil {
			return nil, fmt.Errorf("%w, or name it as an input of the model", err)
		}
		if fp8, ok := d.fp8[w.port]; ok {
			w.buffer, scales[fp8.ScalePort], err = fp8.Round(d.host, view, w.shape)
		} else {
			w.buffer, err = store.Converted(d.host, view, w.buffer.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("weight %q: %w", w.name, err)
		}
		if w.buffer.Data == view.Data {
			w.buffer = mem.Alloc(view.Type, w.buffer.Len)
			d.host.Copy(w.buffer.Whole(), view)
		}
	}
	return d.Model, d.start()
}
