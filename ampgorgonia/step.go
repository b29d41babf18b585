package ampgorgonia

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/optim"
)

// Step updates the parameters with the machine's solver, and clears their gradients. It skips the
// update if a gradient of any run since the last step was not finite; Stats tells. Too many skips
// in a row give a *NonFiniteError.
//
// For gorgonia's Adam and AdamW, Step reads the solver's settings and runs a fused update of its
// own. Any other solver's Step is called.
func (m *Machine) Step(model []G.ValueGrad) error { return m.step(m.solver, model) }

// Solver returns a solver that steps s as Step steps the machine's own. It serves programs that
// have several solvers for the parameters of one graph.
func (m *Machine) Solver(s G.Solver) G.Solver {
	if !tensors.IsNil(s) && reflect.TypeOf(s).Comparable() && s != m.solver && !slices.Contains(m.others, s) {
		m.others = append(m.others, s)
	}
	return otherSolver{m, s}
}

type otherSolver struct {
	machine *Machine
	solver  G.Solver
}

func (s otherSolver) Step(model []G.ValueGrad) error { return s.machine.step(s.solver, model) }

func (m *Machine) step(solver G.Solver, model []G.ValueGrad) (err error) {
	defer named(&err)
	switch {
	case m.closed:
		return errClosed
	case tensors.IsNil(solver) || m.solver == nil:
		return errors.New("there is no solver to step; pass one to Wrap")
	case !m.ran:
		return errors.New("there are no gradients before the first run; call RunAll before Step")
	}
	weights, err := adam.Weights(model)
	if err != nil {
		return err
	}
	for i, p := range model {
		if n, ok := p.(*G.Node); ok && m.settings.Frozen[n] {
			return fmt.Errorf("parameter %s is frozen", adam.Name(p, i))
		}
	}
	settings, state, err := m.adamOf(solver, weights)
	if err != nil {
		return err
	}
	residents := m.residentsOf(weights)
	switch {
	case m.window.overflow:
	case state != nil && residents != nil:
		err = m.updateResidents(residents, state.Match(weights), settings)
	default:
		err = m.updateOnHost(weights, func() error {
			if state == nil {
				defer adam.ClearGradients(m.backend, weights) // which not every solver does
				return stepForeign(solver, model)
			}
			state.Step(m.backend, weights, settings)
			return nil
		})
	}
	if err != nil {
		return err
	}
	if m.window.overflow {
		m.clearGradients()
		adam.ClearGradients(m.backend, weights)
	}
	return m.endStep()
}

// adamOf returns the settings and the state of a solver that is an Adam, and a nil state for any other.
func (m *Machine) adamOf(solver G.Solver, weights []adam.Weight) (adam.Settings, *adam.State, error) {
	if !m.hasMoments(solver) {
		return adam.Settings{}, nil, nil
	}
	state := adam.Of(solver)
	settings := state.Settings
	if stock, err := m.reader.Adam(solver); err != nil {
		return settings, nil, err
	} else if stock != nil {
		if settings = (adam.Settings{AdamStep: stock.AdamStep, MaxNorm: math.Inf(1)}); state.IsEmpty() {
			m.adoptMoments(state, stock, weights)
		}
	}
	if err := settings.Validate(); err != nil {
		return settings, nil, fmt.Errorf("the solver: %w", err)
	}
	return settings, state, nil
}

// checkGradients looks for Inf and NaN that the program has put there since the run.
func (m *Machine) checkGradients(weights []adam.Weight) {
	if i := adam.FirstNonFinite(m.backend, weights); i >= 0 {
		m.window.overflow, m.window.cause = true, m.changedGradient(weights[i])
	}
}

func (m *Machine) updateOnHost(weights []adam.Weight, update func() error) error {
	if err := m.download(); err != nil {
		return err
	}
	m.dropMoments()
	if m.checkGradients(weights); m.window.overflow {
		return nil
	}
	if err := update(); err != nil {
		return err
	}
	return m.upload()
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

// adoptMoments carries on from the steps that a stock solver took before it was wrapped.
func (m *Machine) adoptMoments(state *adam.State, from *stock.Adam, weights []adam.Weight) {
	if len(from.Moments) != len(weights) {
		return
	}
	for i, p := range state.Match(weights) {
		for j, moment := range [][]float32{p.Mean, p.Square} {
			if view, err := tensors.View(from.Moments[i][j]); err == nil && view.Type.IsFloat() && view.Layout.Count() == len(moment) {
				m.backend.Copy(mem.Of(mem.F32, moment).Whole(), view)
				p.Count = from.Count
			}
		}
	}
}

// hasMoments reports whether a solver's state is ours to keep.
func (m *Machine) hasMoments(solver G.Solver) bool {
	_, own := solver.(*optim.Adam)
	settings, _ := m.reader.Adam(solver) // Wrap has reported any error
	return own || settings != nil
}
