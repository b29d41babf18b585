package binding

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Let binds a value to an input, later than any binding in a graph that shares it.
func (m *Machine) Let(n *G.Node, value any) error {
	w := m.state.weights[n.ID()]
	if w == nil {
		return G.Let(n, value)
	}
	return m.with(func() error {
		w.link.sync()
		err := errors.Join(G.Let(n, value), w.read(m.training.Residence()))
		if err != nil || w.stage < 3 || m.stage() < 3 {
			return err
		}
		defer m.forgetFirstValues()
		return divide(m.Engine.Host, []*weight{w}, false)
	})
}

// Set binds the value of b to a, unless b is computed from a gradient that was not finite.
func (m *Machine) Set(a, b *G.Node) error {
	if err := Fetch(G.Nodes{a, b}); err != nil {
		return err
	}
	if b.Value() == nil {
		return fmt.Errorf("node %v has no value; run the machine first, and name the node to WithPublished if it is no root", importer.Name{Node: b})
	}
	m.training.usesSet = m.training.usesSet || m.IsBackward(b)
	if len(m.outcome.Faulty) == 0 || !m.IsBackward(b) {
		rebind(a, tensors.Alias(b.Value()))
	}
	return nil
}

// Freeze lets the machine round and pack some inputs once.
func (m *Machine) Freeze(inputs G.Nodes) error {
	if err := fetchUnsharded(inputs); err != nil {
		return err
	}
	for _, n := range inputs {
		m.frozen[n], m.weights[n] = true, m.state.weightOf(n)
	}
	m.Session.Invalidate()
	return m.with(m.refresh)
}

// Thaw makes the next run read the frozen inputs again.
func (m *Machine) Thaw() {
	for n := range m.frozen {
		m.weights[n].Touch()
	}
}

// Download brings the weights that an accelerator or the ranks hold back to the nodes.
func (m *Machine) Download() error { return errors.Join(fetchOthers(m.inputs, nil), lendAll(m.inputs)) }
