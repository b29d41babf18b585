package binding

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/update"
)

func nodesOf(model []G.ValueGrad) G.Nodes {
	nodes := make(G.Nodes, 0, len(model))
	for _, p := range model {
		if n, ok := p.(*G.Node); ok && n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// ParamName returns the name of a parameter, for messages.
func ParamName(p G.ValueGrad, position int) string {
	if n, ok := p.(*G.Node); ok && n != nil {
		return importer.Name{Node: n}.String()
	}
	return fmt.Sprintf("at position %d", position)
}

// newStepping checks the parameters, and finds their state. One that is listed twice counts once. t may be nil.
func newStepping(solver G.Solver, model []G.ValueGrad, t *training, host kernel.Backend) (*stepping, error) {
	s := &stepping{solver: solver, host: host, model: model}
	settings, err := readSolver(solver)
	var anonymous map[reflect.Type]*solverState
	if t != nil {
		anonymous = t.anonymous
	}
	if err == nil {
		s.state, err = stateOfSolver(solver, anonymous)
	}
	if err != nil {
		return nil, err
	}
	s.MaxNorm = settings.MaxNorm
	s.Params, s.Settings = make([]*state.Param, 0, len(model)), make([]update.Settings, 0, len(model))
	s.positions, s.gradients = make([]int, 0, len(model)), make([]*gradient, 0, len(model))
	listed := make(map[[2]unsafe.Pointer]bool, len(model))
	for position, source := range model {
		p, g, err := s.param(source, t)
		if err != nil {
			return nil, fmt.Errorf("parameter %s: %w", ParamName(source, position), err)
		}
		memory := [2]unsafe.Pointer{p.Weight.HomeView().Data, p.Gradient.HomeView().Data}
		if listed[memory] {
			continue
		}
		listed[memory] = true
		own := settings.Settings
		if n, ok := source.(*G.Node); ok && settings.For != nil {
			own = settings.For(n)
		}
		_, own.Scalar = source.Value().(G.Scalar)
		if own.Rule != update.Foreign {
			if err := own.Validate(); err != nil {
				return nil, fmt.Errorf("the solver: %w", err)
			}
		}
		s.Params, s.Settings = append(s.Params, p), append(s.Settings, own)
		s.positions, s.gradients = append(s.positions, position), append(s.gradients, g)
	}
	return s, nil
}

// param returns the state of a parameter, which is made for this step unless a machine of ours has it.
func (s *stepping) param(source G.ValueGrad, t *training) (*state.Param, *gradient, error) {
	if tensors.IsNil(source) {
		return nil, nil, errors.New("it is nil")
	}
	g, err := s.gradientOf(source, t)
	if err != nil {
		return nil, nil, err
	}
	if g != nil {
		if g.IsSharded() {
			return g.Param, g, nil
		}
		if shows(source.Value(), g.Weight) && shows(g.value, g.Gradient) && g.Weight.HomeView().Type.IsFloat() && g.Gradient.HomeView().Type.IsFloat() {
			return g.Param, g, nil
		}
		_, _, err := Views(source.Value(), g.value)
		if err == nil && !g.Weight.IsBound() {
			err = fmt.Errorf("its shape is %v, but its value's is %v", g.Weight.Shape, source.Value().Shape())
		}
		return g.Param, g, err
	}
	grad, err := source.Grad()
	if err != nil {
		grad = nil
	}
	weight, gradient, err := Views(source.Value(), grad)
	if err != nil {
		return nil, nil, err
	}
	key, name := keyAndName(source)
	s.graph, s.graphState = nil, nil // since that may have made one
	p := state.NewParam(key, &state.Tensor{Name: name, Shape: slices.Clone(weight.Layout.Shape), Type: weight.Type})
	p.Weight.Bind(weight)
	p.Gradient.Bind(gradient)
	return p, nil, nil
}

// gradientOf returns nil unless a machine of ours has the parameter's gradient.
func (s *stepping) gradientOf(source G.ValueGrad, t *training) (*gradient, error) {
	n, isNode := source.(*G.Node)
	if !isNode {
		return nil, nil
	}
	if n.Graph() != s.graph {
		s.graph, s.graphState = n.Graph(), knownState(n.Graph())
	}
	graph := s.graphState
	if graph == nil {
		return nil, nil
	}
	owner := t
	if t == nil || t.gradients[graph.keyOf(n)] == nil {
		if owner = trainingFor(n, &s.state.Optimizer); owner == nil {
			return nil, nil
		}
	}
	g, r := owner.gradients[graph.keyOf(n)], owner.Residence()
	if g.weight.stage > 1 && (owner != t || t.Team == nil || !g.IsSharded()) {
		return nil, errors.New("it is sharded, so step it with ampgorgonia.Step, after a run of its own machine, and apart from the parameters of any other")
	}
	if owner != t {
		if t == nil && g.private { // the solver's own Step takes what the node shows
			return nil, nil
		}
		if !slices.Contains(s.others, owner) {
			s.others = append(s.others, owner)
		}
		if err := g.weight.read(r); err != nil {
			return nil, err
		}
	}
	return g, g.read(r, false)
}

// paramState is what hangs on a parameter that is no node, to tell it from others.
type paramState struct {
	owner *state.Owner
	shelf state.Shelf
}

func (p *paramState) drop() { p.owner.Drop() }

func keyAndName(source G.ValueGrad) (state.Key, string) {
	if n, ok := source.(*G.Node); ok && n.Graph() != nil {
		return stateOf(n.Graph()).keyOf(n), n.Name()
	}
	if addressOf(source) == nil {
		return state.Key{}, ""
	}
	p := Attached[paramState](source)
	if p.owner == nil {
		p.owner = state.NewOwner(&p.shelf)
	}
	return state.Key{Owner: p.owner}, ""
}

// Views checks a parameter's value and gradient, and returns their elements.
func Views(value, grad G.Value) (weight, gradient mem.View, err error) {
	if weight, err = tensors.View(value); err != nil {
		return weight, gradient, err
	}
	if tensors.IsNil(grad) {
		return weight, gradient, errors.New("it has no gradient; pass it to G.Grad before the machine is made")
	}
	switch gradient, err = tensors.View(grad); {
	case err != nil:
		err = fmt.Errorf("its gradient: %w", err)
	case !weight.Type.IsFloat() || !gradient.Type.IsFloat():
		err = fmt.Errorf("its dtype is %v and its gradient's %v; both must be floating-point", value.Dtype(), grad.Dtype())
	case !mem.SameShape(weight.Layout.Shape, gradient.Layout.Shape) || weight.Layout.Count() == 0:
		err = fmt.Errorf("its shape is %v, but its gradient's is %v; they must be equal, and not empty", value.Shape(), grad.Shape())
	}
	return weight, gradient, err
}
