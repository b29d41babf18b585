package ampgorgonia

import (
	"errors"
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/internal/train"
)

// Step updates the parameters with the machine's solver, and clears their gradients. It skips the
// update if a gradient of any run since the last step was not finite; Stats tells. Too many skips
// in a row give a *NonFiniteError.
//
// For package optim's solver, and for gorgonia's Adam, AdamW, RMSProp, Momentum, AdaGrad and plain
// one, Step reads the settings and runs a fused update of its own. Any other solver's Step is called.
func (m *Machine) Step(model []G.ValueGrad) error {
	if !m.trainer.hasSolver() {
		return m.step(nil, model)
	}
	return m.step(m.trainer.solvers[0], model)
}

// Solver returns a solver that steps s as Step steps the machine's own. A machine without a solver
// takes s as its own, at any time. It also serves programs that have several solvers for one graph.
func (m *Machine) Solver(s G.Solver) G.Solver {
	if !tensors.IsNil(s) && m.failure == nil {
		if m.config.leavesStepToProgram(m.trainer) {
			m.program.outdated = m.model.TakeSolver() || m.program.outdated
		}
		m.trainer.add(s)
	}
	return otherSolver{m, s}
}

type otherSolver struct {
	machine *Machine
	solver  G.Solver
}

func (s otherSolver) Step(model []G.ValueGrad) error { return s.machine.step(s.solver, model) }

// GradientNorm is the joint Euclidean norm of the gradients that the latest step was given, before
// any clipping. It is Inf or NaN if that step was skipped.
func (m *Machine) GradientNorm() float64 { return m.trainer.norm }

func (m *Machine) step(solver G.Solver, model []G.ValueGrad) (err error) {
	defer named(&err)
	switch {
	case m.failure != nil:
		return m.failure
	case tensors.IsNil(solver):
		return errors.New("there is no solver to step; pass one to Wrap or to Solver")
	case !m.trainer.Ran:
		return errors.New("there are no gradients before the first run; call RunAll before Step")
	}
	for i, p := range model {
		if n, ok := p.(*G.Node); ok && m.program.settings.Frozen[n] {
			return fmt.Errorf("parameter %s is frozen", frontend.ParamName(p, i))
		}
	}
	if err := m.takeOver(); err != nil {
		return err
	}
	for _, member := range m.trainer.models {
		defer member.Gradients.ShowAll()()
	}
	step, err := frontend.NewStep(solver, model, m.trainer.original)
	if err != nil {
		return err
	}
	step.Seed = m.trainer.Seed
	if err := m.update(solver, model, step); err != nil {
		return err
	}
	for _, member := range m.trainer.models {
		member.Gradients.NoteCleared(step.Sources)
	}
	return m.trainer.endStep(m.config.maxSkips)
}

// update changes the parameters, unless the step is to be skipped, and clears their gradients.
func (m *Machine) update(solver G.Solver, model []G.ValueGrad, step frontend.Step) error {
	t := m.trainer
	if !t.Overflow && t.team == nil {
		norm, done, err := m.place.updater.TryAtOnce(step.Update)
		if done {
			t.norm, step.Solver.Norm = norm, norm
		}
		if done || err != nil {
			return err
		}
	}
	if err := m.examine(step); err != nil {
		return err
	}
	switch {
	case t.Overflow:
		t.clearGradients(m.place.residence)
		m.place.clearGradients(step.Params)
		return nil
	case step.Solver != nil && t.team != nil:
		return m.applyInTeam(step.Update)
	case step.Solver != nil:
		return m.place.updater.Apply(step.Update, t.norm)
	}
	return m.place.residence.OnHost(func() error {
		defer m.place.clearGradients(step.Params) // which not every solver does
		return stepForeign(solver, model)
	})
}

// examine finds the norm of the gradients, and whether the step is to be skipped.
func (m *Machine) examine(step frontend.Step) (err error) {
	t := m.trainer
	if t.team == nil {
		err = t.measure(m.place.updater, step)
	} else if err = m.meetForStep(step); err == nil {
		err = m.agree(t.measure(m.place.updater, step))
	}
	if step.Solver != nil {
		step.Solver.Norm = t.norm
	}
	return err
}

// original returns the node by which the solvers know a parameter of any of the trainer's graphs.
func (t *trainer) original(n *G.Node) *G.Node {
	for _, model := range t.models {
		if original := model.Original(n); original != n {
			return original
		}
	}
	return n
}

// measure finds the norm of the gradients, and any Inf or NaN that the program has put there since the run.
func (t *trainer) measure(u *train.Updater, step frontend.Step) error {
	t.norm = math.Inf(1)
	if !t.Overflow {
		size, err := u.Measure(step.Params)
		if err != nil {
			return err
		}
		t.norm = size.Norm
		if size.Faulty >= 0 {
			n, _ := step.Sources[size.Faulty].(*G.Node)
			t.Overflow = true
			t.cause = &NonFiniteError{Node: n, Phase: InProgram, NaN: math.IsNaN(size.Norm), cure: "the gradient was finite when the run ended"}
		}
	}
	return nil
}

func (p *place) clearGradients(params []train.Param) {
	for _, param := range params {
		p.residence.Clear(param.Gradient)
	}
}

func stepForeign(solver G.Solver, model []G.ValueGrad) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the solver %T panicked: %v", solver, r)
		}
	}()
	if err := solver.Step(model); err != nil {
		return fmt.Errorf("the solver: %w", err)
	}
	return nil
}
