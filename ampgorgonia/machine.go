// Package ampgorgonia trains and runs an existing gorgonia model in mixed precision.
//
// [NewTapeMachine] takes the place of G.NewTapeMachine, and [Machine.Solver] speeds up the solver. The
// rest of the program stays as it is. [Wrap] makes the same machine, with rules of its own.
package ampgorgonia

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Machine runs a graph and updates its weights. It is a G.VM and a G.Solver, and serves one
// goroutine at a time.
type Machine struct {
	config config
	// model is the graph's nodes, and what is bound to them.
	model *frontend.Model
	// place is where it computes, program what it computes, and trainer how far training has come.
	place   *place
	program *program
	trainer *trainer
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
	return newMachine(g, solver, defaults, opts)
}

func newMachine(g *G.ExprGraph, solver G.Solver, c config, opts []Option) (*Machine, error) {
	if tensors.IsNil(solver) {
		solver = nil
	}
	if _, err := frontend.ReadSolver(solver); err != nil {
		return nil, err
	}
	d, err := newDraft(g, c, opts)
	if err != nil {
		return nil, err
	}
	d.config.holdsWeights = solver != nil
	model, err := d.model(solver != nil)
	if err != nil {
		return nil, err
	}
	return d.machine(model, newTrainer(g, solver, d.config))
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
	m.program.close()
	m.trainer.leave(m.model)
	m.model.Leave(m.place.residence)
	return m.place.close()
}

// check returns an error unless m is open, and the nodes are in its graph.
func (m *Machine) check(nodes ...*G.Node) error {
	if m.failure != nil {
		return m.failure
	}
	return m.model.Check(nodes...)
}

// Let binds a value to an input, as G.Let does.
func (m *Machine) Let(n *G.Node, value any) (err error) {
	defer named(&err)
	if err := m.check(n); err != nil {
		return err
	}
	if tensors.IsNil(value) {
		return fmt.Errorf("the value for node %v is nil", frontend.Name{Node: n})
	}
	m.model.Sync() // so that this binding is later than any in a graph that shares n
	defer m.model.Sync()
	return G.Let(n, value)
}

// Set binds the value of b to a, as a tape machine's Set does. b must be published. If b is computed
// from a gradient that was not finite, Set leaves a as it is.
func (m *Machine) Set(a, b *G.Node) (err error) {
	defer named(&err)
	if err := m.check(a, b); err != nil {
		return err
	}
	if b.Value() == nil {
		return fmt.Errorf("node %v has no value; run the machine first, and name the node to WithPublished if it is no root", frontend.Name{Node: b})
	}
	if !m.trainer.Overflow || !m.model.IsBackward(b) {
		m.model.Rebind(a, tensors.Alias(b.Value()))
	}
	return nil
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
			return fmt.Errorf("node %v is no input, so it cannot be frozen", frontend.Name{Node: n})
		}
	}
	return m.program.freeze(weights)
}

// Stats counts what a machine has done.
type Stats struct {
	// Scale is the loss scale of the next run, or 1 if there is no scaler.
	Scale float64
	// Steps counts the steps, Skipped ones included. Those with no run between them, as of two
	// solvers, count as one. With a nil solver, each run that computes gradients is a step.
	Steps, Skipped int
	// LastSkipped says whether the latest step was skipped.
	LastSkipped bool
}

// Stats returns the counts so far.
func (m *Machine) Stats() Stats {
	t := m.trainer
	return Stats{Scale: t.Scale(), Steps: t.Steps, Skipped: t.Skipped, LastSkipped: t.LastSkipped}
}
