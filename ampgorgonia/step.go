package ampgorgonia

import (
	"errors"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Step takes the place of solver.Step. It updates the parameters, and clears their gradients. It skips
// the update if one of those gradients was not finite in any run since the last step; [Machine.Stats]
// tells. Too many skips in a row give a *NonFiniteError.
//
// For package optim's solver, and for gorgonia's Adam, AdamW, RMSProp, Momentum, AdaGrad and plain
// one, Step reads the settings and runs a fused update of its own. Any other solver's Step is called.
// So is that of any solver on nodes that no machine of this package has run.
func Step(solver G.Solver, model []G.ValueGrad) (err error) {
	if m, isMachine := solver.(*Machine); isMachine && m != nil {
		return m.Step(model)
	}
	defer named(&err)
	if tensors.IsNil(solver) {
		return errors.New("the solver is nil")
	}
	var near *G.Node
	if len(model) > 0 {
		near, _ = model[0].(*G.Node)
	}
	return inOurTerms(binding.Step(solver, model), near)
}

// Step is the function [Step], with the solver that the machine was given.
func (m *Machine) Step(model []G.ValueGrad) error {
	if m.bound == nil {
		return m.step(nil, model)
	}
	return m.step(m.bound.Solver(), model)
}

// Stepper steps a solver on a machine's gradients. It is no G.Solver, since gorgonia's options would
// silently do nothing to it: apply those to the solver itself.
type Stepper struct {
	Step func(model []G.ValueGrad) error
}

// Solver gives the machine a solver before its first step. A machine without one takes s as its own.
// Most programs need only the function [Step].
func (m *Machine) Solver(s G.Solver) Stepper {
	if !tensors.IsNil(s) && m.failure == nil {
		_ = m.bound.AddSolver(s) // its step reports the same error
	}
	return Stepper{func(model []G.ValueGrad) error { return m.step(s, model) }}
}

// GradientNorm is the joint Euclidean norm of the gradients that the latest step was given, before
// any clipping. It is Inf or NaN if that step was skipped.
func (m *Machine) GradientNorm() float64 { return m.status(false).Norm }

func (m *Machine) step(solver G.Solver, model []G.ValueGrad) (err error) {
	defer named(&err)
	switch {
	case m.failure != nil:
		return m.failure
	case tensors.IsNil(solver):
		return errors.New("there is no solver to step; pass one to Wrap, or call ampgorgonia.Step")
	}
	return inOurTerms(m.bound.Step(solver, model), m.bound.Nodes[0])
}
