package binding

import (
	"errors"

	"github.com/ampgorgonia/amp/internal/engine"
)

var errOwnSolverAfterLoad = errors.New("the weights were stepped without the checkpoint's moments, which reach a solver only through ampgorgonia.Step; " +
	"step with that, or load the file with LoadWeights; a program that edits weights before its first step must give its solver to Machine.Solver")

// Run computes the graph, and publishes its values and gradients.
func (m *Machine) Run() (engine.Outcome, error) {
	err := m.with(m.run)
	return m.outcome, err
}

func (m *Machine) run() error {
	t := m.training
	m.outcome = engine.Outcome{}
	if t.SteppedWithoutMoments() {
		return errOwnSolverAfterLoad
	}
	if err := m.followOwnSteps(); err != nil {
		return err
	}
	if m.inTeam() {
		if err := m.joinTeam(); err != nil {
			return err
		}
	}
	if m.mayReside() && !t.IsResident() {
		t.Reside(m.Engine)
	}
	m.followSharding() // which may have taken a tensor that another input has too
	err := m.prepareGradients()
	m.withdraw()
	if err := errors.Join(err, m.refresh()); err != nil {
		return err
	}
	startedAtZero, isFirst := m.zeroGradients(), !t.Ran
	m.state.use(t)
	t.machine = refTo(m)
	stepped := m.isStepped() || m.stage() > 1 // since no other step can reach the shards
	m.outcome, err = m.Session.Run(engine.Run{Values: m.buffers, Stepped: stepped, CannotSkip: m.Config.ExpectsOwnSolver && !stepped, Together: m.inTeam()})
	if m.outcome.Ended {
		m.publish(startedAtZero)
	}
	if isFirst && m.Config.ExpectsOwnSolver && !stepped {
		t.bequeathRuns()
	}
	return err
}

// followOwnSteps ends the window if a solver that we know has applied it by its own Step.
func (m *Machine) followOwnSteps() error {
	for _, known := range m.solvers.list {
		if err := known.state.checkWithheld(known.solver); err != nil {
			return err
		}
		if known.state.noticeOwnStep(known.solver) {
			m.training.EndOwnStep()
		}
	}
	return nil
}

// isStepped reports whether the program steps through us.
func (m *Machine) isStepped() bool { return len(m.solvers.list) > 0 }

// refresh compiles the graph again if the program has changed anything that it depends on.
func (m *Machine) refresh() error {
	if m.stepped != m.isStepped() {
		before := len(m.Published)
		m.assignRoles(m.Nodes, m.isStepped())
		if len(m.Published) != before {
			m.Session.Invalidate()
		}
	}
	modesChanged, slicesMoved := m.readModes(), m.findMovedSlices()
	if modesChanged || slicesMoved {
		m.Session.Invalidate()
	}
	return m.Session.Refresh()
}

func (m *Machine) followSharding() {
	if m.findSharding() {
		m.assignRoles(m.Nodes, m.stepped)
		m.Session.Invalidate()
	}
}

func (m *Machine) findMovedSlices() (found bool) {
	if m.Session.Current() == nil {
		return false
	}
	for _, s := range Imported(m.Session.Current()).Slices {
		if s.HasMoved() {
			m.state.moving[s.Node.ID()], found = true, true
		}
	}
	return found
}

func (m *Machine) prepareGradients() error {
	r := m.training.Residence()
	for i, n := range m.Params {
		g := m.gradients[i]
		if m.withoutGrad[n] {
			continue
		}
		m.observe(n, g)
		g.usage.ran, g.usage.restored = true, false
		var err error
		if m.addsUp(n) {
			err = g.prepareToAdd(r, n, m.Config.ReplacesGradients)
		} else {
			err = g.prepareToReplace(r, n, m.OwnsGradientNode(n))
		}
		if err != nil {
			return err
		}
	}
	m.state.trained = m.state.trained || len(m.Params) > 0 && !m.hasOwnGradients()
	return nil
}
