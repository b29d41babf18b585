package binding

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

// others is the inputs that the program names to a checkpoint, graph by graph.
type others struct {
	nodes  G.Nodes
	groups []*Weights
	table  state.Table
}

// othersOf gives a tensor of another graph a prefix if its name is taken, as that of an average of the weights often is.
func (m *Machine) othersOf(nodes G.Nodes) (*others, error) {
	if slices.Contains(nodes, nil) {
		return nil, errors.New("a node is nil")
	}
	o := &others{nodes: slices.DeleteFunc(slices.Clone(nodes), func(n *G.Node) bool { return m.isParam[n] })}
	inOwnGraph := func(n *G.Node) bool { return n.Graph() == m.graph }
	if err := CheckWeights(slices.Concat(m.Params, filter(o.nodes, inOwnGraph))); err != nil {
		return nil, err
	}
	taken := map[string]int{}
	for _, p := range m.training.Params() {
		taken[p.Weight.Name] = 1
	}
	for _, n := range m.training.Norms() {
		taken[n.Running[state.Mean].Name], taken[n.Running[state.Variance].Name] = 1, 1
	}
	graphs := []*G.ExprGraph{m.graph}
	for _, n := range o.nodes {
		if !slices.Contains(graphs, n.Graph()) {
			graphs = append(graphs, n.Graph())
		}
	}
	for _, g := range graphs {
		w, err := WeightsOf(filter(o.nodes, func(n *G.Node) bool { return n.Graph() == g }))
		if err != nil {
			return nil, err
		}
		if g == m.graph {
			w.Norms = nil // the training has those that the machine runs
		}
		o.groups = append(o.groups, w)
		for _, t := range w.Table().Tensors {
			name := t.Name
			if taken[name] > 0 && g != m.graph {
				t.Name = state.OtherName(taken[name], name)
			}
			taken[name]++
			o.table.Tensors = append(o.table.Tensors, t)
		}
	}
	return o, nil
}

func filter(nodes G.Nodes, keep func(*G.Node) bool) G.Nodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *G.Node) bool { return !keep(n) })
}

// Save writes a checkpoint. If that lacks some state, it says why.
func (m *Machine) Save(path string, named G.Nodes) (incomplete string, err error) {
	if err := fetchOthers(m.inputs, nil); err != nil {
		return "", err
	}
	err = m.with(func() (err error) {
		if m.inTeam() {
			incomplete, err = m.saveInTeam(path, named)
			return err
		}
		table, _, err := m.table(named)
		if err != nil {
			return err
		}
		return checkpoint.Save(m.Engine.Host, table, path, nil)
	})
	if err != nil || incomplete != "" {
		return incomplete, err
	}
	return m.unsaved(), nil
}

func (m *Machine) table(named G.Nodes) (state.Table, *others, error) {
	t := m.training
	o, err := m.othersOf(named)
	if err != nil {
		return state.Table{}, nil, err
	}
	if m.Config.ExpectsOwnSolver && !t.eval {
		t.recallSolvers()
	}
	earlier := t.earlierOptimizers()
	for _, optimizer := range slices.Concat(t.Optimizers, earlier) {
		s := stateOfOptimizer(optimizer)
		if solver := s.solver(); solver != nil {
			err = errors.Join(err, s.takeBack(m.Engine.Host, solver))
		}
	}
	fixed, fixedErr := m.fixedFingerprints(o.nodes)
	if err := errors.Join(err, fixedErr, t.readGradients(false)); err != nil {
		return state.Table{}, nil, err
	}
	table, err := t.Table(t.Residence(), earlier...)
	m.leaveOutData(&table, named)
	table.Tensors = append(table.Tensors, o.table.Tensors...)
	if len(fixed) > 0 {
		table.Fields = append(table.Fields, state.NewField(fixedField, &fixed))
	}
	return table, o, err
}

func (m *Machine) saveInTeam(path string, named G.Nodes) (incomplete string, err error) {
	team := m.training.Team
	if err := m.joinTeam(); err != nil {
		return "", err
	}
	if err := team.MeetAveraged(cluster.Save); err != nil {
		return "", err
	}
	table, o, err := m.table(named)
	if err := team.Check(err); err != nil {
		return "", err
	}
	if err := team.Save(table, path); err != nil {
		return "", err
	}
	if err := team.SameTensors(o.table.Tensors); err != nil {
		return "it holds the other inputs of rank 0 alone: " + err.Error(), nil
	}
	return "", nil
}

// unsaved names state that is in no table, or is empty.
func (m *Machine) unsaved() string {
	t := m.training
	if m.guest && !m.isStepped() {
		return "this machine only evaluates; save through the one that trains"
	}
	optimizers := slices.Concat(t.Optimizers, t.earlierOptimizers())
	for _, o := range optimizers {
		if o.Settings.Rule == update.Foreign || stateOfOptimizer(o).hasUnknownPast() {
			return fmt.Sprintf("the state of the solver %s is its own, and will start afresh", o.Solver)
		}
	}
	if m.isStepped() || t.usesSet {
		return ""
	}
	expectsStep := m.Config.ExpectsOwnSolver && len(m.Params) > 0 && !t.eval && t.IsAwaitingStep()
	knowsAny := len(optimizers) > 0 || t.Restored() != nil && t.Restored().HasState()
	if expectsStep && !knowsAny || t.MayHaveUnknownSolver(knowsAny) {
		return "the machine has never seen the program's solver, whose state will start afresh; step it with ampgorgonia.Step"
	}
	return ""
}
