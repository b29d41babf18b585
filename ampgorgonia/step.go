package ampgorgonia

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/adam"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/program"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/optim"
)

// window is the runs from one step to the next.
type window struct {
	// open says that there has been a run since the last step.
	open bool
	// overflow says that a gradient was not finite, and tooLarge that the scale was the cause.
	overflow, tooLarge bool
	cause              *NonFiniteError
	// statistics is the bytes of the batch norms' running statistics, as the first run found them.
	statistics []byte
}

func (m *Machine) eachStatistic(f func(running []byte)) {
	for _, norm := range m.compiled.importer.Norms {
		for _, running := range norm.Running {
			f(mem.As[byte](running))
		}
	}
}

func (m *Machine) beginRun() {
	if !m.window.open {
		m.window = window{open: true, statistics: m.window.statistics[:0]}
		m.eachStatistic(func(running []byte) { m.window.statistics = append(m.window.statistics, running...) })
	}
}

func (m *Machine) endRun() error {
	c := m.compiled
	if !slices.ContainsFunc(c.Faults(), isGradient) {
		for _, norm := range c.importer.Norms {
			norm.Update(m.backend)
		}
		return nil
	}
	defer m.clearGradients()
	m.window.overflow = true
	return m.investigate()
}

func isGradient(f program.Fault) bool { return f.Value.Checked }

func (m *Machine) clearGradients() {
	for _, n := range m.params {
		if view, err := tensors.View(m.reader.BoundGrad(n)); err == nil {
			adam.Clear(m.backend, view)
		}
	}
}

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
	if !m.window.overflow {
		// The program may have changed the gradients since the run.
		if i := adam.FirstNonFinite(m.backend, weights); i >= 0 {
			m.window.overflow, m.window.cause = true, m.changedGradient(weights[i])
		}
	}
	if m.window.overflow {
		m.clearGradients()
		for _, w := range weights {
			adam.Clear(m.backend, w.Grad)
		}
	} else if err := m.update(solver, model, weights); err != nil {
		return err
	}
	return m.endStep()
}

func (m *Machine) update(solver G.Solver, model []G.ValueGrad, weights []adam.Weight) (err error) {
	settings, err := m.reader.Adam(solver)
	if err != nil {
		return err
	}
	if settings != nil {
		if err := adam.Validate(settings.AdamStep); err != nil {
			return fmt.Errorf("the solver: %w", err)
		}
		state := adam.Of(solver)
		if state.IsEmpty() {
			m.adoptMoments(state, settings, weights)
		}
		state.Step(m.backend, weights, settings.AdamStep)
		return nil
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the solver %T panicked: %v", solver, r)
		}
	}()
	if err := solver.Step(model); err != nil {
		return fmt.Errorf("the solver: %w", err)
	}
	for _, w := range weights {
		adam.Clear(m.backend, w.Grad)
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

// endStep counts a step. The first one after a run also moves the scale.
func (m *Machine) endStep() error {
	w := &m.window
	m.stats.Steps++
	if m.stats.LastSkipped = w.overflow; w.overflow {
		m.stats.Skipped++
		saved := w.statistics
		m.eachStatistic(func(running []byte) { saved = saved[copy(running, saved):] })
	}
	if !w.open {
		return nil
	}
	w.open = false
	m.history.add(m.stats.Steps, m.scale(), m.compiled.costs, w.overflow)
	if m.scaler != nil && (!w.overflow || w.tooLarge) {
		m.scaler.Update(!w.overflow)
	}
	if m.lasting.streak++; !w.overflow {
		m.lasting.streak = 0
	}
	if m.lasting.streak < m.maxSkips || w.cause == nil {
		return nil
	}
	w.cause.Skips = m.lasting.streak
	return w.cause
}

// hasMoments reports whether a solver's state is ours to keep.
func (m *Machine) hasMoments(solver G.Solver) bool {
	_, own := solver.(*optim.Adam)
	settings, _ := m.reader.Adam(solver) // Wrap has reported any error
	return own || settings != nil
}
