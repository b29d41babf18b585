package binding

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/parallel"
	"github.com/ampgorgonia/amp/internal/state"
)

// group is nil for a machine that has nothing to do with other ranks.
func (m *Machine) group() *cluster.Group {
	if m.guest || len(m.Params) == 0 {
		return nil
	}
	return m.Config.Group
}

// inTeam is false for a machine that trains nothing.
func (m *Machine) inTeam() bool {
	evaluates := m.Config.VM.Eval && !m.isStepped() && !m.Config.VM.BindsDuals
	return m.group() != nil && !evaluates
}

// assignRankRoles tells weights from data that has a gradient, as far as the graph can.
func (m *Machine) assignRankRoles() {
	if m.group() == nil {
		return
	}
	m.first = map[*state.Param]G.Value{}
	inCost, meetsData := nodeSet{}, m.meetsData()
	for _, n := range m.Walk(m.Costs) {
		inCost[n] = len(m.Children(n)) > 0 // a constant may serve both passes
	}
	for i, n := range m.Params {
		p := m.gradients[i].Param
		m.first[p] = n.Value()
		switch named := m.Config.VM.Duals; {
		case len(named) > 0 && named.Contains(n):
			p.Role = state.Common
		case inCost[n.Deriv()] && m.IsBackward(n.Deriv()): // as in a gradient penalty
			p.Role = state.Local
		case len(named) > 0 && meetsData[n]:
			p.Role = state.Omitted
		case len(named) > 0:
			p.Role = state.Local
		case meetsData[n]:
			p.Role = state.Common
		default:
			p.Role = state.Unsure
		}
	}
}

// joinTeam makes the machine ready for what the ranks do together.
func (m *Machine) joinTeam() (err error) {
	switch t := m.training; {
	case !t.Team.HasJoined():
		defer t.collectWholeTensors()
		err = m.joinFirst()
	case m.isStepped():
		err = t.readGradients(true)
	default:
		err = errors.Join(t.readGradients(true), t.Team.CheckUndecided())
	}
	if err != nil {
		return err
	}
	defer m.forgetFirstValues()
	return m.training.prepareShards()
}

// joinFirst gives all ranks the weights of rank 0.
func (m *Machine) joinFirst() error {
	t := m.training
	settings := []string{fmt.Sprint("the precision ", m.Config.Format), "no loss scale", fmt.Sprint("sharding at stage ", m.stage())}
	model := parallel.Model{Settings: settings, Structure: m.structure()}
	if m.Config.Scaling.IsOn() {
		model.Settings[1] = "a loss scale"
	}
	received, err := m.makeMissingWeights()
	for _, n := range m.inputs {
		if m.frozen[n] && !m.gathered[n] && importer.TypeOf(n).IsAnyFloat() {
			model.Frozen = append(model.Frozen, m.weights[n].Tensor)
		}
	}
	model.RoleOf = func(p *state.Param) state.Role { return m.roleOf(p, received) }
	if err := errors.Join(err, t.readGradients(true)); err != nil {
		return err
	}
	defer loads.Add(1)
	return t.Team.Join(model)
}

// roleOf takes a parameter that the program has bound since it made the machine for what may be data.
func (m *Machine) roleOf(p *state.Param, received map[*state.Tensor]bool) state.Role {
	if !p.Role.IsData() && received[p.Weight] {
		return state.Received
	}
	first, known := m.first[p]
	if known && len(m.Config.VM.Duals) == 0 && p.Weight.Sharded == nil && homeOf(first, p.Weight.Shape).Data != p.Weight.Home().Data {
		return max(p.Role, state.Unsure)
	}
	return p.Role
}

// makeMissingWeights gives memory to those that only rank 0 has, and returns them.
func (m *Machine) makeMissingWeights() (map[*state.Tensor]bool, error) {
	received := map[*state.Tensor]bool{}
	if m.Config.Group.Rank() == 0 {
		return received, nil
	}
	var err error
	fill := func(w *weight) {
		nodes := w.link.nodes()
		if !w.IsBound() && len(nodes) > 0 && w.Type.IsAnyFloat() && !w.isGathered() {
			received[w.Tensor] = true
			err = errors.Join(err, ensureValue(nodes[0]), w.read(m.training.Residence()))
		}
	}
	for _, g := range m.training.gradients {
		if !g.Role.IsData() {
			fill(g.weight)
		}
	}
	for n := range m.frozen {
		fill(m.weights[n])
	}
	return received, err
}

// structure leaves out the batch size, which may differ.
func (m *Machine) structure() string {
	isWeight := nodeSet{}
	for i, n := range m.Params {
		isWeight[n] = m.gradients[i].Role == state.Common
	}
	data := slices.DeleteFunc(m.Walk(m.Costs), func(n *G.Node) bool { return n.Op() != nil || isWeight[n] })
	return "ops with the digest " + m.Structure(data, m.Costs)
}

// prepareTeamForStep also serves a machine in evaluation mode, whose first run could not know that a step would follow.
func (t *training) prepareTeamForStep() error {
	if t.Team.HasJoined() {
		return errors.Join(t.readGradients(true), t.prepareShards())
	}
	m := t.machine.get()
	if m == nil {
		return errors.New("the ranks have not run together; name the weights with G.BindDualValues")
	}
	t.Unaveraged = true
	return m.joinTeam()
}

// repeater returns a function that runs the latest run again, or nil if its inputs have changed since.
func (t *training) repeater() func() error {
	m := t.machine.get()
	if t.Team == nil || m == nil || m.Session.Current() == nil {
		return nil
	}
	return func() error {
		if !m.hasSameData(m.Session.Current()) {
			return errors.New("a parameter differs between the ranks, and was taken for data; name the weights with G.BindDualValues")
		}
		return m.run()
	}
}

// hasSameData reports whether the inputs without a gradient are those of the latest run.
func (m *Machine) hasSameData(c *engine.Compiled) bool {
	for _, in := range Imported(c).Inputs {
		if fed := m.state.fed[in.Node.ID()]; fed != nil && !fed.matches(homeOf(in.Node.Value(), in.Node.Shape())) {
			return false
		}
	}
	return true
}
