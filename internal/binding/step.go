package binding

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/state"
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
			t.reveal()
			if err := errors.Join(fetchOthers(nodesOf(model), t), t.read()); err != nil {
				return err
			}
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
	if err := fetchOthers(nodesOf(model), t); err != nil {
		return err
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
	// graph is that of the latest parameter.
	graph      *G.ExprGraph
	graphState *graphState
}

// step takes state that is in step with the nodes.
func (t *training) step(solver G.Solver, model []G.ValueGrad) error {
	if m := t.machine.get(); m != nil {
		if err := m.checkNotFrozen(model); err != nil {
			return err
		}
	}
	s, err := newStepping(solver, model, t, t.Residence().Host())
	if err != nil {
		return err
	}
	if s.state.Settings.Rule == update.Foreign && slices.ContainsFunc(s.Params, (*state.Param).IsSharded) {
		return fmt.Errorf("the solver %s needs whole gradients, which no rank has under WithSharding; use one whose update is fused, such as Adam, or stage 1", s.state.Solver)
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
		if err := each.admit(s.solver, s.state, s.Params); err != nil {
			return err
		}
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
	loaded, otherRule, err := t.Claim(t.Residence(), o, s.Params)
	if err != nil {
		return err
	}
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
	return s.state.takeOver(s.host, s.solver, s.slotsByPosition(), s.countsByPosition())
}

func (s *stepping) slotsByPosition() []*state.Slot {
	slots := make([]*state.Slot, len(s.model))
	for i, position := range s.positions {
		slots[position] = s.Slots[i]
	}
	return slots
}

func (s *stepping) countsByPosition() []int {
	counts := make([]int, len(s.model))
	for i, position := range s.positions {
		counts[position] = s.Params[i].Weight.Count()
	}
	return counts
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
		t.bequeath(tensorOf(s.model[0], s.gradients[0]))
	}
	return s.state.lendFor(s.host, s.solver, s.slotsByPosition(), s.weights(), t.Shard.IsWhole() && !t.IsResident())
}

func (s *stepping) ref(i int) any {
	if n, ok := s.model[s.positions[i]].(*G.Node); ok {
		return refTo(n)
	}
	return nil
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
		if _, _, err := t.Claim(t.Residence(), &s.state.Optimizer, s.Params); err != nil {
			return -1, err
		}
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
