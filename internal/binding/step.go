package binding

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/update"
)

// Step steps a solver on nodes that machines of ours have run, and otherwise calls its own Step.
func Step(solver G.Solver, model []G.ValueGrad) (err error) {
	defer bug.Recover(&err)
	var o *state.Optimizer
	if s := lookUp[solverState](solver); s != nil {
		o = &s.Optimizer
	}
	for _, n := range nodesOf(model) {
		if t := trainingFor(n, o); t != nil {
			defer t.hide()
			return t.step(solver, model)
		}
	}
	if err := fetchOthers(nodesOf(model), nil); err != nil {
		return err
	}
	return stepForeign(solver, model)
}

// Step steps a solver on the gradients of the machine's training.
func (m *Machine) Step(solver G.Solver, model []G.ValueGrad) error {
	t := m.training
	if !t.Ran {
		return errors.New("there are no gradients before the first run; call RunAll before Step")
	}
	return m.with(func() error {
		if latest := t.machine.get(); latest == nil || latest.solvers != m.solvers {
			t.machine = refTo(m)
		}
		if err := m.checkNotFrozen(model); err != nil {
			return err
		}
		return t.step(solver, model)
	})
}

func (m *Machine) checkNotFrozen(model []G.ValueGrad) error {
	for i, p := range model {
		if n, ok := p.(*G.Node); ok && m.frozen[n] {
			return fmt.Errorf("parameter %s is frozen", ParamName(p, i))
		}
	}
	return nil
}

func nodesOf(model []G.ValueGrad) (nodes G.Nodes) {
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

// stepping is a solver's step, with the user's object for each of its parameters.
type stepping struct {
	engine.Update
	solver G.Solver
	state  *solverState
	host   kernel.Backend
	model  []G.ValueGrad
	// positions is that of each parameter in the model, and gradients has nil for one that no machine of ours has run.
	positions []int
	gradients []*gradient
	// others is the further trainings that the parameters belong to.
	others []*training
}

func (t *training) step(solver G.Solver, model []G.ValueGrad) error {
	t.reveal()
	if m := t.machine.get(); m != nil {
		if err := m.checkNotFrozen(model); err != nil {
			return err
		}
	}
	if err := errors.Join(fetchOthers(nodesOf(model), t), t.read()); err != nil {
		return err
	}
	s, err := newStepping(solver, model, t, t.Residence().Host())
	if err != nil {
		return err
	}
	if err := s.begin(t); err != nil {
		return err
	}
	step := engine.Step{Update: s.Update, Optimizer: &s.state.Optimizer, Ref: s.ref, Repeat: t.repeater()}
	if s.state.Settings.Rule == update.Foreign {
		step.Foreign = s.stepForeign
	}
	steps := t.Counts().Steps
	err = t.Step(step)
	return errors.Join(err, s.end(t, t.Counts().Steps != steps || err == nil))
}

// begin gives the solver and the training what each has from before.
func (s *stepping) begin(t *training) (err error) {
	for _, each := range append(s.others, t) {
		each.Reopen()
		each.admit(s.solver, s.state, s.Params)
	}
	if t.Team != nil {
		if err := t.prepareTeamForStep(); err != nil {
			return err
		}
	}
	o := &s.state.Optimizer
	if err := s.state.takeBack(s.host, s.solver); err != nil {
		return err
	}
	loaded, otherRule := t.Claim(t.Residence(), o, s.Params)
	if otherRule {
		slog.Warn(startsAfresh, "solver", o.Solver)
	}
	if loaded {
		s.state.lent = lentMoments{slots: []*state.Slot{}} // what the solver has of its own is from before the load
	}
	if err := s.claimSlots(); err != nil {
		return err
	}
	t.Link(s.Slots)
	return nil
}

const startsAfresh = "the checkpoint is from another kind of solver, so this one starts afresh"

func (s *stepping) claimSlots() (err error) {
	if s.Slots, err = s.state.Slots(s.host, s.Params); err != nil {
		return err
	}
	return s.state.takeOver(s.host, s.solver, s.slotsByPosition(), s.weights())
}

func (s *stepping) slotsByPosition() []*state.Slot {
	slots := make([]*state.Slot, len(s.model))
	for i, position := range s.positions {
		slots[position] = s.Slots[i]
	}
	return slots
}

func (s *stepping) weights() []G.Value {
	values := make([]G.Value, len(s.model))
	for i, p := range s.model {
		values[i] = p.Value()
	}
	return values
}

// end takes whether the step has happened, or was skipped.
func (s *stepping) end(t *training, happened bool) error {
	if !happened {
		return nil
	}
	for _, other := range s.others {
		other.EndStep(t.Counts().LastSkipped)
	}
	for _, g := range s.gradients {
		if g != nil && g.derivShowsSum {
			g.derivShowsSum = false
			g.eachNode(func(n *G.Node) {
				if homeOf(n.Deriv().Value(), n.Shape()).Data == g.Gradient.Home().Data {
					access().Bind(n.Deriv(), nil)
				}
			})
		}
	}
	if len(s.model) > 0 {
		t.bequeath(s.model[0].Value())
	}
	return s.state.lendFor(s.host, s.solver, s.slotsByPosition(), s.weights(), t.Shard.IsWhole() && !t.IsResident())
}

func (s *stepping) ref(i int) any {
	if n, ok := s.model[s.positions[i]].(*G.Node); ok {
		return refTo(n)
	}
	return nil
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
	listed := make(map[[2]unsafe.Pointer]bool, len(model))
	for position, source := range model {
		p, g, err := s.param(source, t)
		if err != nil {
			return nil, fmt.Errorf("parameter %s: %w", ParamName(source, position), err)
		}
		memory := [2]unsafe.Pointer{p.Weight.Home().Data, p.Gradient.Home().Data}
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
	graph := knownState(n.Graph())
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

func (s *stepping) stepForeign() error {
	for i, g := range s.gradients {
		if g != nil {
			defer showFor(s.model[s.positions[i]].(*G.Node), g.value)()
		}
	}
	if err := stepForeign(s.solver, s.model); err != nil {
		return fmt.Errorf("the solver: %w", err)
	}
	return nil
}

func stepForeign(solver G.Solver, model []G.ValueGrad) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%T panicked: %v", solver, r)
		}
	}()
	return solver.Step(model)
}

// StepAlone is the step of package optim's solver when the program calls that itself. If a gradient is not
// finite, it only clears them all, and returns that one's position. Otherwise it returns -1.
func StepAlone(host kernel.Backend, solver G.Solver, model []G.ValueGrad) (faulty int, err error) {
	defer bug.Recover(&err)
	if err := fetchOthers(nodesOf(model), nil); err != nil {
		return -1, err
	}
	s, err := newStepping(solver, model, nil, host)
	if err != nil {
		return -1, err
	}
	for _, t := range s.others {
		t.Claim(t.Residence(), &s.state.Optimizer, s.Params)
	}
	if err := s.claimSlots(); err != nil {
		return -1, err
	}
	if s.state.updater == nil {
		s.state.updater = engine.NewUpdater(engine.OnHost(host))
	}
	size, err := s.state.updater.Step(s.Update)
	s.state.Norm = size.Norm
	if err != nil || size.Faulty < 0 {
		return -1, err
	}
	return s.positions[size.Faulty], nil
}
