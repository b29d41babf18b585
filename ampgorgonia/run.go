package ampgorgonia

import (
	"errors"
	"math"

	"github.com/ampgorgonia/amp/internal/train"
)

// RunAll computes the graph from the values that its inputs hold. It publishes values, and adds the
// unscaled gradients to those that node.Grad returns; see [NewTapeMachine] for where they replace
// those instead. A second call without Reset does nothing.
//
// Under Wrap, a machine in evaluation mode has gradients of its own, which no other machine's step applies.
// node.Grad returns those unless a training machine's gradient is waiting there for its step.
func (m *Machine) RunAll() (err error) {
	defer named(&err)
	if m.failure != nil {
		return m.failure
	}
	if m.done {
		return nil
	}
	m.model.Results.Withdraw()
	if err := m.prepare(); err != nil {
		return err
	}
	run := m.run
	if m.inTeam() {
		run = m.runInTeam
	}
	if err := run(); err != nil {
		m.trainer.clearGradients(m.place.residence) // some may hold a part of this run's share
		return err
	}
	m.done = true
	m.model.Results.Publish()
	switch {
	case m.trainer.hasSolver() || len(m.model.Params) == 0:
		return nil
	case m.config.leavesStepToProgram(m.trainer):
		m.trainer.endRun()
		return nil
	}
	return m.trainer.endStep(m.config.maxSkips)
}

func (m *Machine) prepare() error {
	if m.inTeam() {
		if err := m.join(); err != nil {
			return err
		}
	}
	if err := m.takeOver(); err != nil {
		return err
	}
	if err := m.program.refresh(); err != nil {
		return err
	}
	m.model.Gradients.Show()
	if m.place.holdsWeights {
		// The device gives up the tensors that the user has replaced.
		if err := m.place.residence.Evict(m.trainer.table().Views(train.Weight, train.Gradient, train.Moment)...); err != nil {
			return err
		}
	}
	err := m.program.bind(m.program.current)
	m.model.Sync() // a first run has made the gradients
	return err
}

func (m *Machine) lowersScale() bool {
	return m.config.leavesStepToProgram(m.trainer) && m.trainer.Scaling != nil
}

func (m *Machine) mayRepeatRun() bool { return m.program.hasFloat64 || m.lowersScale() }

// compute runs the program, and again where that can cure an Inf or a NaN.
func (m *Machine) compute() error {
	if !m.mayRepeatRun() {
		return m.program.current.Run()
	}
	restore, err := m.keepGradients()
	if err != nil {
		return err
	}
	if err := m.program.current.Run(); err != nil {
		return err
	}
	if m.lowersScale() {
		if err := (diagnosis{m.program, m.trainer}).lowerScale(restore); err != nil {
			return err
		}
	}
	if !m.program.hasFloat64 {
		return nil
	}
	return widener{m.program, restore}.cure()
}

// keepGradients returns a function that takes back what later runs have added to the gradients.
func (m *Machine) keepGradients() (restore func() error, err error) {
	r := m.place.residence
	if m.place.holdsWeights && m.trainer.Ran && !m.trainer.Open {
		// The step has cleared them, and a download in each run would cost more than the run.
		return func() error { m.trainer.clearGradients(r); return nil }, nil
	}
	if m.place.holdsWeights {
		// Binding again notes that the run will put the device ahead of what was just downloaded.
		if err := errors.Join(r.Download(), m.program.bind(m.program.current)); err != nil {
			return nil, err
		}
	}
	return r.Snapshot(train.Table{Rows: m.model.Gradients.Rows()}.Views(train.Gradient)), nil
}

func (m *Machine) run() error {
	if err := m.compute(); err != nil {
		return err
	}
	return m.judge()
}

// judge counts a run that has been computed, and looks for Inf and NaN in it.
func (m *Machine) judge() error {
	c, t := m.program.current, m.trainer
	if !t.Open {
		t.cause = nil
	}
	t.CountRun()
	if m.model.Gradients.StartAfresh() {
		t.Overflow, t.TooLarge = false, false
	}
	t.loss = math.NaN()
	if len(c.costs) > 0 {
		t.loss = float64(c.costs[0])
	}
	d := diagnosis{m.program, t}
	if err := d.checkWatches(); err != nil {
		return err
	}
	if c.overflowed() {
		t.Overflow = true
		defer t.clearGradients(m.place.residence)
		return d.investigate()
	}
	for i, norm := range c.module.Trained {
		t.Blend(norm.Running(), c.batches[i], norm.Momentum())
	}
	return nil
}
