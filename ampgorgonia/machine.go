// Package ampgorgonia trains and runs an existing gorgonia model in mixed precision.
//
// [Wrap] takes the place of G.NewTapeMachine, and [Machine.Step] that of the solver's Step. The
// model, G.Grad, G.Let, G.Read and the solver stay as they are.
package ampgorgonia

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/attached"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/stock"
	"github.com/ampgorgonia/amp/internal/tensors"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/scaler"
)

// Machine runs a graph and updates its weights. It is a G.VM and a G.Solver, and serves one
// goroutine at a time.
type Machine struct {
	config
	vm     stock.Options
	graph  *G.ExprGraph
	solver G.Solver
	// others is the solvers that were given to Solver.
	others   []G.Solver
	backend  kernel.Backend
	reader   *frontend.Reader
	settings frontend.Settings
	lasting  *lasting
	roles

	// device is nil on the CPU.
	device    kernel.Device
	residents map[*G.Node]*resident

	compiled *compiled
	// outdated says that the next run must compile the graph again.
	outdated bool
	// healed is the nodes that WithHealing has moved to fp32.
	healed  G.Nodes
	results []*result

	// done says that a run has ended since the last Reset, and ran that one ever has.
	done, ran, closed bool
	window            window
	stats             Stats
	history           history
}

var (
	_ G.VM     = (*Machine)(nil)
	_ G.Solver = (*Machine)(nil)
)

// lasting is what a program keeps when it makes a new machine for each step. It belongs to the
// solver, or to the graph if there is none.
type lasting struct {
	scaler *scaler.Scaler
	// streak counts the latest skipped steps, and draws the runs that could draw random numbers.
	streak int
	draws  uint64
}

var lastingStates attached.Map[lasting]

var errClosed = errors.New("the machine is closed")

// named marks an error as this package's.
func named(err *error) {
	if *err != nil {
		*err = fmt.Errorf("ampgorgonia: %w", *err)
	}
}

// Wrap compiles g as it is now. With a nil solver the machine computes values and gradients, and
// updates nothing.
func Wrap(g *G.ExprGraph, solver G.Solver, opts ...Option) (_ *Machine, err error) {
	defer named(&err)
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("the graph is nil or has no nodes")
	}
	m := &Machine{graph: g, lasting: lastingStates.Of(g)}
	if !tensors.IsNil(solver) {
		m.solver, m.lasting = solver, lastingStates.Of(solver)
	}
	if m.config, err = newConfig(opts); err != nil {
		return nil, err
	}
	if m.backend, err = cpu.Backend(); err != nil {
		return nil, err
	}
	if m.reader, err = frontend.NewReader(g); err != nil {
		return nil, err
	}
	if err := m.configure(); err != nil {
		return nil, err
	}
	if err = m.openDevice(); err == nil {
		err = m.compile()
	}
	if err != nil {
		return nil, errors.Join(err, m.closeDevice())
	}
	return m, nil
}

func (m *Machine) configure() (err error) {
	if m.vm, err = m.reader.Options(m.vmOptions); err != nil {
		return err
	}
	if m.vm.Graph != nil {
		if err := frontend.CheckMember(m.graph, m.vm.Graph.AllNodes()[0]); err != nil {
			return fmt.Errorf("the precompiled program: %w", err)
		}
	}
	m.graph = cmp.Or(m.vm.Graph, m.graph)
	m.settings = frontend.Settings{Eval: m.vm.Eval, Modes: map[*G.Node]bool{}}
	if m.settings.Policy, err = frontend.NewPolicy(m.graph, m.policy.Ops, m.policy.Nodes); err != nil {
		return err
	}
	if _, err := m.reader.Adam(m.solver); err != nil {
		return err
	}
	if m.scaler == nil && m.format == mem.F16 {
		if m.lasting.scaler == nil {
			m.lasting.scaler, _ = scaler.Dynamic()
		}
		m.scaler = m.lasting.scaler
	}
	for _, n := range m.published {
		if err := frontend.CheckMember(m.graph, n); err != nil {
			return fmt.Errorf("WithPublished: %w", err)
		}
	}
	m.assignRoles()
	return nil
}

// Reset lets the next RunAll run. Values and gradients stay as they are.
func (m *Machine) Reset() { m.done = false }

// Close frees the machine's memory. The values that it has bound to nodes stay.
func (m *Machine) Close() (err error) {
	defer named(&err)
	if m.closed {
		return nil
	}
	m.compiled.Close()
	m.closed, m.compiled, m.results = true, nil, nil
	return m.closeDevice()
}

func (m *Machine) checkNodes(nodes ...*G.Node) error {
	if m.closed {
		return errClosed
	}
	for _, n := range nodes {
		if err := frontend.CheckMember(m.graph, n); err != nil {
			return err
		}
	}
	return nil
}

// Let binds a value to an input, as G.Let does.
func (m *Machine) Let(n *G.Node, value any) (err error) {
	defer named(&err)
	if err := m.checkNodes(n); err != nil {
		return err
	}
	if tensors.IsNil(value) {
		return fmt.Errorf("the value for node %v is nil", frontend.Name{Node: n})
	}
	return G.Let(n, value)
}

// Set binds the value of b to a, as a tape machine's Set does. b must be published. If b is computed
// from a gradient that was not finite, Set leaves a as it is.
func (m *Machine) Set(a, b *G.Node) (err error) {
	defer named(&err)
	if err := m.checkNodes(a, b); err != nil {
		return err
	}
	if b.Value() == nil {
		return fmt.Errorf("node %v has no value; run the machine first, and name the node to WithPublished if it is no root", frontend.Name{Node: b})
	}
	if m.window.overflow && m.reader.IsBackward(b) {
		return nil
	}
	grad := m.reader.BoundGrad(a)
	if m.reader.Bind(a, b.Value()); grad != nil {
		m.reader.BindGrad(a, grad)
	}
	return nil
}

// Freeze promises that the given inputs will stay as they are, so that the machine can round and
// pack them once instead of in every run. Binding another tensor with G.Let is still noticed.
func (m *Machine) Freeze(weights ...*G.Node) (err error) {
	defer named(&err)
	if err := m.checkNodes(weights...); err != nil {
		return err
	}
	frozen := map[*G.Node]bool{}
	maps.Copy(frozen, m.settings.Frozen)
	for _, n := range weights {
		if n.Op() != nil {
			return fmt.Errorf("node %v is no input, so it cannot be frozen", frontend.Name{Node: n})
		}
		frozen[n] = true
	}
	m.settings.Frozen = frozen
	return m.compile()
}

// Stats counts what a machine has done.
type Stats struct {
	// Scale is the loss scale of the next run, or 1 if there is no scaler.
	Scale float64
	// Steps counts the steps, Skipped ones included. With a nil solver, each run that computes
	// gradients is a step.
	Steps, Skipped int
	// LastSkipped says whether the latest step was skipped.
	LastSkipped bool
}

// Stats returns the counts so far.
func (m *Machine) Stats() Stats {
	stats := m.stats
	stats.Scale = m.scale()
	return stats
}

func (m *Machine) scale() float64 {
	if m.scaler == nil {
		return 1
	}
	return m.scaler.Scale()
}
