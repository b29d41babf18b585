// Package ampgorgonia trains and runs an existing gorgonia model in mixed precision.
//
// [NewTapeMachine] takes the place of G.NewTapeMachine, and [Step] that of the solver's Step. The rest
// of the program stays as it is. [Wrap] makes the same machine, with rules of its own.
package ampgorgonia

import (
	"errors"
	"fmt"
	"log/slog"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Machine runs a graph and updates its weights. It is a G.VM and a G.Solver, and serves one
// goroutine at a time.
type Machine struct {
	config config
	// bound is nil if the machine could not be made.
	bound *binding.Machine
	// done says that a run has ended since the last Reset.
	done bool
	// failure, unless nil, is why the machine cannot be used: it is closed, or could not be made.
	failure error
}

var (
	_ G.VM     = (*Machine)(nil)
	_ G.Solver = (*Machine)(nil)
)

// ErrClosed is what the methods of a closed machine return, wrapped.
var ErrClosed = errors.New("the machine is closed")

// named marks an error as this package's.
func named(err *error) {
	if *err != nil {
		*err = fmt.Errorf("ampgorgonia: %w", *err)
	}
}

// Wrap compiles g as it is now. With a nil solver the machine computes values and gradients, and
// updates nothing until [Machine.Solver] gives it one.
func Wrap(g *G.ExprGraph, solver G.Solver, opts ...Option) (_ *Machine, err error) {
	defer named(&err)
	return newMachine(g, solver, defaults(binding.Wrap), opts)
}

func newMachine(g *G.ExprGraph, solver G.Solver, c config, opts []Option) (*Machine, error) {
	if tensors.IsNil(solver) {
		solver = nil
	}
	s, err := newSetup(g, c, opts)
	if err != nil {
		return nil, err
	}
	e, err := s.openEngine(nil)
	if err != nil {
		return nil, err
	}
	bound, err := binding.New(s.reader, s.graph, solver, s.bindingConfig(solver != nil), e)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return &Machine{config: s.config, bound: bound}, nil
}

// RunAll computes the graph from the values that its inputs hold. It publishes values, and adds the
// unscaled gradients to those that node.Grad returns; see [NewTapeMachine] for where they replace
// those instead. A second call without Reset does nothing.
//
// Under Wrap, a machine in evaluation mode has gradients of its own, which no other machine's step applies.
// node.Grad returns those unless a training machine's gradient is waiting there for its step.
func (m *Machine) RunAll() (err error) {
	defer named(&err)
	if m.failure != nil || m.done {
		return m.failure
	}
	outcome, err := m.bound.Run()
	m.done = outcome.Ended
	near := m.bound.Nodes[0]
	if outcome.Warn {
		var names []string
		for _, p := range outcome.Faulty {
			names = append(names, p.Weight.Name)
		}
		slog.Warn("gradients were not finite, and were set to zero; ampgorgonia.Step skips a step that is given one",
			"of", names, "runs in a row", outcome.InARow, "cause", newNonFiniteError(m.bound.Status(false).Cause, near))
	}
	return inOurTerms(err, near)
}

// Reset lets the next RunAll run. Values and gradients stay as they are.
func (m *Machine) Reset() { m.done = false }

// Close frees the machine's memory. The values that it has bound to nodes stay.
func (m *Machine) Close() (err error) {
	defer named(&err)
	if m.failure != nil {
		return nil
	}
	m.failure = ErrClosed
	return m.bound.Close()
}

// check returns an error unless m is open, and the nodes are in its graph.
func (m *Machine) check(nodes ...*G.Node) error {
	if m.failure != nil {
		return m.failure
	}
	return m.bound.Check(nodes...)
}

// Let binds a value to an input, as G.Let does.
func (m *Machine) Let(n *G.Node, value any) (err error) {
	defer named(&err)
	if err := m.check(n); err != nil {
		return err
	}
	if tensors.IsNil(value) {
		return fmt.Errorf("the value for node %v is nil", importer.Name{Node: n})
	}
	return m.bound.Let(n, value)
}

// Set binds the value of b to a, as a tape machine's Set does. b must be published. If b is computed
// from a gradient that was not finite, Set leaves a as it is.
func (m *Machine) Set(a, b *G.Node) (err error) {
	defer named(&err)
	if err := m.check(a, b); err != nil {
		return err
	}
	return m.bound.Set(a, b)
}

// Freeze promises that the given inputs will stay as they are, so that the machine can round and
// pack them once instead of in every run. Binding another tensor with G.Let is still noticed, and so
// is loading a file.
func (m *Machine) Freeze(weights ...*G.Node) (err error) {
	defer named(&err)
	if err := m.check(weights...); err != nil {
		return err
	}
	for _, n := range weights {
		if n.Op() != nil {
			return fmt.Errorf("node %v is no input, so it cannot be frozen", importer.Name{Node: n})
		}
	}
	return m.bound.Freeze(weights)
}

// Stats counts what the training of a model has done.
type Stats struct {
	// Scale is the loss scale of the next run, or 1 if there is no scaler.
	Scale float64
	// Steps counts the steps, Skipped ones included. Those with no run between them, as of two
	// solvers, count as one. With a nil solver, each run that computes gradients is a step.
	Steps, Skipped int
	// LastSkipped says whether the latest step was skipped.
	LastSkipped bool
}

// Stats returns the counts so far. They carry on from earlier machines of the model.
func (m *Machine) Stats() Stats {
	s := m.status(false)
	return Stats{Scale: s.Scale, Steps: s.Steps, Skipped: s.Skipped, LastSkipped: s.LastSkipped}
}

func (m *Machine) status(withLists bool) binding.Status {
	if m.bound == nil {
		return binding.Status{Scale: 1}
	}
	return m.bound.Status(withLists)
}
