package casting

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/serve"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/varying"
)

// State is what one caller carries from one run of a model to the next: the values that [WithState] names.
// The states of a model may run at once, and the runs of one state take turns.
type State struct {
	model *Model
	turn  sync.Mutex
	held  serve.State
}

// NewState returns one whose recurrent values are zeros, and whose caches are empty.
func (m *Model) NewState() *State { return &State{model: m} }

// Run is [Model.Run], but goes on from the runs before. All must have the same number of rows. One that
// fails leaves the state as it was.
func (s *State) Run(inputs ...G.Value) (_ []G.Value, err error) {
	defer named(&err)
	if s.model == nil {
		return nil, errors.New("a state must come from Model.NewState")
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	return s.model.run(&s.held, inputs)
}

// carried is an input that takes the value which another node had in the run before.
type carried struct{ input, next *G.Node }

// addState makes an input and an output of it. The output of a cache is what is appended.
func (s *signature) addState(c carried) error {
	if err := errors.Join(importer.CheckMember(s.outputs[0].Graph(), c.input), importer.CheckMember(s.outputs[0].Graph(), c.next)); err != nil {
		return err
	}
	output, axis := c.next, varying.None
	if !slices.Equal(c.input.Shape(), c.next.Shape()) {
		r, err := importer.NewReader(c.input.Graph())
		if err != nil {
			return err
		}
		parts := r.Children(c.next)
		if r.Op(c.next).Kind != stock.Concat || len(parts) != 2 || parts[0] != c.input {
			return fmt.Errorf("the next value of the state %v must have its shape, or else be a Concat of it, first, and one more node", importer.Name{Node: c.input})
		}
		output, axis = parts[1], r.Op(c.next).Axes[0]
		for _, n := range r.Walk(append(s.outputs[:len(s.outputs):len(s.outputs)], output)) {
			if n == c.input && slices.Contains(s.outputs, n) || n != c.next && r.Operands(n).Contains(c.input) {
				return fmt.Errorf("node %v reads the cache %v, which starts empty; only its Concat may", importer.Name{Node: n}, importer.Name{Node: c.input})
			}
		}
	}
	s.inputs, s.outputs = append(slices.Clip(s.inputs), c.input), append(slices.Clip(s.outputs), output)
	s.sizes.States = append(s.sizes.States, axis)
	return nil
}

// keepStatesWide keeps recurrent values out of half precision, whose errors would add up over the runs.
func (d *draft) keepStatesWide() {
	var keep func(v *ir.Value)
	keep = func(v *ir.Value) {
		if v = v.Base(); v.Op == ir.Place {
			for _, part := range v.Args {
				keep(part)
			}
		}
		if !v.Op.IsLeaf() {
			v.Origin.Class = ir.Full
		}
	}
	for i, axis := range d.data.Sizes.States {
		if axis == varying.None {
			next := d.module.Graph.Outputs[d.data.Returned()+i].Value
			keep(next)
			for _, product := range carryingProducts(d.module.Graph, d.data.Inputs[d.data.Given()+i].Number, next) {
				keep(product)
			}
		}
	}
}

// carryingProducts returns those on a way from a state's port to its next value on which nothing bounds it, as a gate or a norm would.
func carryingProducts(g *ir.Graph, port int, next *ir.Value) (products []*ir.Value) {
	bounds := func(v *ir.Value) bool {
		return v.Op == ir.Map && v.Fn.Is(pointwise.Saturating) || v.Op == ir.Composite && (v.Composite == ir.SoftmaxLayer || v.Composite == ir.StandardiseLayer)
	}
	isAfter, isBefore := make([]bool, len(g.Values)), make([]bool, len(g.Values))
	for _, v := range g.Values {
		isAfter[v.ID] = v.Op == ir.Input && v.Port == port || !bounds(v) && slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return isAfter[arg.ID] })
	}
	isBefore[next.ID] = true
	for _, v := range slices.Backward(g.Values) {
		if !isAfter[v.ID] || !isBefore[v.ID] {
			continue
		}
		if v.Op == ir.MatMul {
			products = append(products, v)
		}
		for _, arg := range v.Args {
			isBefore[arg.ID] = true
		}
	}
	return products
}

// narrowCaches makes half those that only half products read, since these round them anyway.
func (d *draft) narrowCaches(format mem.Type) {
	g := d.module.Graph
	wide := make([]bool, len(g.Values))
	for _, out := range g.Outputs {
		wide[out.Value.ID] = true
	}
	for _, v := range slices.Backward(g.Values) {
		moves := v.Op.IsView() || v.Op == ir.Place || v.Op == ir.Composite && v.Composite == ir.RepeatLayer
		for _, arg := range v.Args {
			wide[arg.ID] = wide[arg.ID] || moves && wide[v.ID] || !moves && !autocast.IsHalfProduct(v) && !v.CountsPlaces()
		}
	}
	for i, axis := range d.data.Sizes.States {
		in := &d.data.Inputs[d.data.Given()+i]
		at := slices.IndexFunc(g.Values, func(v *ir.Value) bool { return v.Op == ir.Input && v.Port == in.Number })
		if axis != varying.None && at >= 0 && !wide[at] && format.IsHalf() && g.Values[at].Type.IsFloat() && !g.Values[at].Type.IsHalf() {
			g.Values[at].Type, in.Dtype = format, tensors.DtypeOf(format)
		}
	}
}

// trial runs the samples of a conversion. Each is a prompt for empty caches, or else the next step of a recurrent state.
func (m *Model) trial(samples [][]G.Value) (all [][]G.Value, err error) {
	// A recurrent state takes a lone sample several times, since zeros would hide the error of its products.
	const recurrentRuns = 16
	hasCaches := m.served.Varying.HasCaches()
	if len(samples) == 1 && !hasCaches && m.data.Sizes.States != nil {
		if all, err = m.trial(slices.Repeat(samples, recurrentRuns)); err != nil {
			return nil, err
		}
		return all[recurrentRuns-1:], nil
	}
	state := new(serve.State)
	for i, sample := range samples {
		if hasCaches {
			state = new(serve.State)
		}
		outputs, err := m.run(state, sample)
		if err != nil && m.data.Sizes.States != nil {
			// A sample of another size starts a new sequence. An input, such as a mask, may be as long as the caches are in the graph.
			if state = new(serve.State); hasCaches {
				state.Past = m.served.Varying.Own()[m.served.Varying.Past]
			}
			if again, otherErr := m.run(state, sample); otherErr == nil {
				outputs, err = again, nil
			}
		}
		if err != nil {
			return nil, fmt.Errorf("sample %d: %w", i, err)
		}
		all = append(all, outputs)
	}
	return all, nil
}
