package binding

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

// SolverSettings is what a solver asks of a step.
type SolverSettings struct {
	update.Settings
	// MaxNorm limits the joint norm of the gradients, unless it is +Inf.
	MaxNorm float64
	// For, unless nil, returns the settings of a parameter that may have its own.
	For func(n *G.Node) update.Settings
}

// OwnSolver reads the settings of package optim's solver, which sets it when the program starts.
var OwnSolver = func(G.Solver) (SolverSettings, bool) { return SolverSettings{}, false }

// readSolver returns a solver's settings as they are now. The rule is Foreign if we do not know it.
func readSolver(solver G.Solver) (SolverSettings, error) {
	if settings, ok := OwnSolver(solver); ok {
		return settings, nil
	}
	a, err := compat.Open()
	if err != nil {
		return SolverSettings{}, err
	}
	settings, err := a.Solver(solver)
	return SolverSettings{Settings: settings, MaxNorm: math.Inf(1)}, err
}

// solverState is what hangs on a solver.
type solverState struct {
	state.Optimizer
	// dropped says that the solver was garbage collected.
	dropped atomic.Bool
	// updater takes the steps that belong to no training.
	updater *engine.Updater
	lent    lentMoments
	// object and objectType lead back to the solver, if that is a pointer.
	object     ref[byte]
	objectType reflect.Type
	// number is higher for a solver that was first seen later.
	number uint64
}

var solversSeen atomic.Uint64

func stateOfOptimizer(o *state.Optimizer) *solverState { return o.Ref.(*solverState) }

// solver returns nil for one that is gone, or is no pointer.
func (s *solverState) solver() G.Solver {
	object := s.object.get()
	if object == nil {
		return nil
	}
	return reflect.NewAt(s.objectType.Elem(), unsafe.Pointer(object)).Interface().(G.Solver)
}

func (s *solverState) drop() { s.dropped.Store(true) }

// stateOfSolver also reads the solver's settings. One that has no identity is taken for any other of its type in
// anonymous, which may be nil.
func stateOfSolver(solver G.Solver, anonymous map[reflect.Type]*solverState) (*solverState, error) {
	settings, err := readSolver(solver)
	if err != nil {
		return nil, err
	}
	s := Attached[solverState](solver)
	if anonymous != nil && addressOf(solver) == nil {
		if anonymous[reflect.TypeOf(solver)] == nil {
			anonymous[reflect.TypeOf(solver)] = s
		}
		s = anonymous[reflect.TypeOf(solver)]
	}
	if s.Solver == "" {
		s.Solver, s.Ref, s.number = fmt.Sprintf("%T", solver), s, solversSeen.Add(1)
		s.object, s.objectType = refTo(addressOf(solver)), reflect.TypeOf(solver)
	}
	s.Settings = settings.Settings
	return s, nil
}

// GradientNorm returns that of the gradients in a solver's latest step.
func GradientNorm(solver G.Solver) float64 { return Attached[solverState](solver).Norm }

// solvers is those that step the graphs of some machines.
type solvers struct{ list []knownSolver }

type knownSolver struct {
	solver G.Solver
	state  *solverState
	// given says that the program has given it to a machine, and not only to Step.
	given bool
}

func (s *solvers) find(o *state.Optimizer) int {
	return slices.IndexFunc(s.list, func(k knownSolver) bool { return &k.state.Optimizer == o })
}

func (s *solvers) given() []knownSolver {
	return slices.DeleteFunc(slices.Clone(s.list), func(k knownSolver) bool { return !k.given })
}

// AddSolver gives the machine a solver, unless it has that already.
func (m *Machine) AddSolver(solver G.Solver) error {
	s, err := stateOfSolver(solver, m.training.anonymous)
	if err == nil {
		m.addSolver(solver, s)
	}
	return err
}

func (m *Machine) addSolver(solver G.Solver, s *solverState) {
	t, o := m.training, &s.Optimizer
	if !m.isStepped() && !slices.Contains(t.Optimizers, o) {
		if m.startsAnotherTrial(o) {
			t.Restart(m.newSeed())
			t.Team = nil // so that the ranks join again, and get the seed of rank 0
		}
		t.Optimizers = nil // they were earlier machines'
	}
	t.AddOptimizer(o)
	if at := m.solvers.find(o); at >= 0 {
		m.solvers.list[at].given = true
		return
	}
	m.solvers.list = append(m.solvers.list, knownSolver{solver, s, true})
	if t.IsNew() {
		_ = m.with(func() error { return nil }) // for the progress that the solver has; a run reports any error
	}
}

// startsAnotherTrial reports whether a new machine has a new solver, after the graph's earlier training has ended.
func (m *Machine) startsAnotherTrial(o *state.Optimizer) bool {
	t := m.training
	// The ranks must decide alike, so not by what has been collected.
	hasEnded := t.machine == t.closed || t.Team == nil && t.machine.get() == nil
	return o.IsNew() && len(t.Optimizers) > 0 && hasEnded && !t.AwaitsClaim()
}

// Solver returns the first that the machine was given, or nil.
func (m *Machine) Solver() G.Solver {
	if given := m.solvers.given(); len(given) > 0 {
		return given[0].solver
	}
	return nil
}

// SolverSettings returns those of the machine's first solver. Their rule is Foreign if it has none.
func (m *Machine) SolverSettings() update.Settings {
	if !m.isStepped() {
		return update.Settings{}
	}
	settings, _ := readSolver(m.solvers.list[0].solver) // a step reports any error
	return settings.Settings
}

// admit makes a solver one of the training's, in a step of the given parameters.
func (t *training) admit(solver G.Solver, s *solverState, params []*state.Param) error {
	o := &s.Optimizer
	known := new(solvers)
	if m := t.machine.get(); m != nil {
		known = m.solvers
	}
	t.Optimizers = slices.DeleteFunc(t.Optimizers, func(earlier *state.Optimizer) bool {
		at := known.find(earlier)
		if at >= 0 && known.list[at].given || !o.Replaces(earlier, params, t.Params()) {
			return false
		}
		if at >= 0 {
			known.list = slices.Delete(known.list, at, at+1)
		}
		t.Retire(earlier)
		return true
	})
	if len(known.list) == 0 && o.IsNew() {
		t.EndStreak() // which was an earlier machine's and solver's
	}
	if !slices.Contains(t.Optimizers, o) {
		// One that seemed to be replaced may come back. Checkpoints have it in its old place.
		at := slices.IndexFunc(t.Optimizers, func(other *state.Optimizer) bool {
			i := known.find(other)
			return stateOfOptimizer(other).number > s.number && (i < 0 || !known.list[i].given)
		})
		if at < 0 {
			at = len(t.Optimizers)
		}
		t.Optimizers = slices.Insert(t.Optimizers, at, o)
	}
	if known.find(o) < 0 {
		known.list = append(known.list, knownSolver{solver: solver, state: s})
	}
	return t.Reinstate(o)
}
