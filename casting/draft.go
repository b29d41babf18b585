package casting

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/converted"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/quantise"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// signature is the nodes that a model takes and gives. Those of its states come last.
type signature struct {
	inputs, outputs G.Nodes
	sizes           converted.Sizes
}

func (s signature) check() error {
	if len(s.outputs) == 0 || s.outputs[0] == nil || s.outputs[0].Graph() == nil {
		return errors.New("a model needs an output that is in a graph")
	}
	for i, n := range slices.Concat(s.inputs, s.outputs) {
		if err := importer.CheckMember(s.outputs[0].Graph(), n); err != nil {
			return err
		} else if i < len(s.inputs) && (n.Op() != nil || slices.Index(s.inputs, n) != i) {
			return fmt.Errorf("node %v is no input, or is named twice", importer.Name{Node: n})
		}
	}
	return nil
}

// draft is a model whose weights have their types, but no memory yet.
type draft struct {
	*Model
	module *importer.Module
	// sources is by port.
	sources map[int]*importer.Input
	recipe  recipe
	format  mem.Type
	// lookups is those in tables that are rounded.
	lookups []*ir.Value
	// narrowed is the weights that only half products and lookups read, and scalable those of them that can be FP8.
	narrowed, scalable G.Nodes
	// borrows says that the weights may stay in the graph's memory.
	borrows bool
}

func (d *draft) nodesOf(values []*ir.Value) (nodes G.Nodes) {
	for _, v := range values {
		if n := d.module.NodeOf(v); !nodes.Contains(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (s signature) draft(c choice) (*draft, error) {
	reader, settings, err := newReader(s.outputs[0].Graph(), c.policy)
	if err != nil {
		return nil, err
	}
	settings.Eval, settings.Converting, settings.Narrowing, settings.Wide = true, true, c.narrowing, map[*G.Node]bool{}
	settings.Varying, settings.MarksReshapes = s.sizes.Varying != nil, c.marksReshapes
	for _, n := range c.float64 {
		settings.Wide[n] = true
	}
	module, err := reader.Import(importer.Request{Inputs: s.inputs, Values: s.outputs}, settings)
	if err != nil {
		return nil, err
	}
	data := &converted.Model{Callees: binding.Callees(module, false), FoldsFirstAxis: reader.FoldsFirstAxis(s.inputs, s.outputs), FP8: map[int]quantise.Weight{}, Sizes: s.sizes}
	for i, n := range s.inputs {
		data.Inputs = append(data.Inputs, portOf(n, n.Name(), module.Inputs[i].Port))
	}
	for i, n := range s.outputs {
		name := fmt.Sprint("output", i)
		if reader.IsNamed(n) {
			name = n.Name()
		}
		if state := len(s.outputs) - i; state <= len(s.sizes.States) {
			name = "next_" + s.inputs[len(s.inputs)-state].Name()
		}
		data.Outputs = append(data.Outputs, portOf(reader.Shaped(n), name, module.ValuePorts[i]))
	}
	d := &draft{module: module, format: c.format, sources: map[int]*importer.Input{}, recipe: s.recipe(reader, c)}
	if d.Model, err = newModel(data); err != nil {
		return nil, err
	}
	d.keepStatesWide()
	d.narrowCaches(c.format)
	if data.Graph, err = compile.Settle(d.chooseTypes(c.format), c.format); err != nil || !c.weights.IsFP8() {
		return d, err
	}
	d.scalable = d.quantise(func(n *G.Node) mem.Type {
		if c.notFP8.Contains(n) {
			return c.format
		}
		return c.weights
	})
	return d, nil
}

func portOf(n *G.Node, name string, number int) converted.Port {
	return converted.Port{Name: name, Number: number, Dtype: n.Dtype(), Shape: n.Shape().Clone()}
}

// chooseTypes makes half the weights that only half products and lookups read, since those round
// them anyway. The others, biases and normalisation parameters among them, are fp32, unless float64 nodes read them.
func (d *draft) chooseTypes(format mem.Type) *ir.Graph {
	g, wide, values := d.module.Graph, map[*ir.Value]bool{}, map[int]*ir.Value{}
	for _, out := range g.Outputs {
		wide[out.Value.Base()] = true
	}
	for _, v := range g.Values {
		narrows := autocast.IsHalfProduct(v) || v.Op == ir.Gather && v.Origin.Class != ir.Full
		if narrows && v.Op == ir.Gather && v.Type.IsFloat() {
			d.lookups = append(d.lookups, v)
		}
		for _, arg := range v.Args {
			wide[arg.Base()] = wide[arg.Base()] || !narrows && v.Base() == v
		}
		if v.Op == ir.Input {
			values[v.Port] = v
		}
	}
	for _, in := range d.module.Inputs[len(d.data.Inputs):] {
		v, name := values[in.Port], fmt.Sprint(state.ConstantPrefix, in.Port)
		if v == nil {
			continue
		}
		if in.Norm != nil {
			name = state.StatisticName(in.Part, in.Norm.Name)
			d.recipe.Statistics = append(d.recipe.Statistics, name)
		} else if in.Node.Op() == nil && v.Type.IsFloat() {
			if name = in.Node.Name(); !wide[v] {
				d.narrowed = append(d.narrowed, in.Node)
			}
		}
		if v.Type == mem.F32 || v.Type == mem.F64 && !v.Origin.Wide {
			if v.Type = format; wide[v] {
				v.Type = mem.F32
			}
		}
		d.data.Weights, d.sources[in.Port] = append(d.data.Weights, serve.Weight{Name: name, Port: in.Port, Shape: in.Shape, Buffer: mem.Buffer{Type: v.Type}}), in
	}
	// This gives the views of the weights their new types.
	return ir.Rewrite(g, func(b *ir.Builder, v *ir.Value, args []*ir.Value) *ir.Value { return b.Like(v, args...) })
}

// quantise gives each weight that can have a scale the type that typeOf returns, if that is FP8. It
// returns all those that can.
func (d *draft) quantise(typeOf func(n *G.Node) mem.Type) (able G.Nodes) {
	shapes := d.data.ScaleShapes()
	for i, w := range slices.Clone(d.data.Weights) {
		n := d.sources[w.Port].Node
		shape, fits := shapes[w.Port]
		if !fits || !d.narrowed.Contains(n) {
			continue
		}
		if able = append(able, n); typeOf(n).IsFP8() {
			d.data.SetFP8(i, typeOf(n), shape)
		}
	}
	return able
}

// finish gives the weights that have no memory yet the graph's values.
func (d *draft) finish() (err error) {
	if d.data.Recipe, err = d.recipe.fields(); err != nil {
		return err
	}
	offsets := sync.OnceValue(d.data.OffsetShapes)
	for i := range d.data.Weights {
		w := d.data.Weights[i] // a scale has its memory by now
		if w.Buffer.Data != nil {
			continue
		}
		view, err := binding.InputOf(d.sources[w.Port]).Current()
		if err != nil {
			return fmt.Errorf("%w, or name it as an input of the model", err)
		}
		if _, isFP8 := d.data.FP8[w.Port]; isFP8 {
			err = d.data.RoundToFP8(d.host, i, view, offsets()[w.Port])
		} else {
			d.data.Weights[i].Buffer, err = d.converted(view, w.Buffer.Type)
		}
		if err != nil {
			return fmt.Errorf("weight %q: %w", w.Name, err)
		}
	}
	return d.start()
}

// converted returns a copy, unless the draft borrows.
func (d *draft) converted(view mem.View, t mem.Type) (mem.Buffer, error) {
	buffer, err := store.Converted(d.host, view, t)
	if err == nil && buffer.Data == view.Data && !d.borrows {
		buffer = mem.Alloc(t, buffer.Len)
		d.host.Copy(buffer.Whole(), view)
	}
	return buffer, err
}
