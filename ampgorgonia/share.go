package ampgorgonia

import (
	"errors"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// Share wraps another graph of the same model, such as one for the last, smaller batch or for
// evaluation. weights are inputs of g. Each takes the tensor of the input that has its name in m's
// graph, and their batch norms take the statistics of m's. A tensor that is later bound to such a
// weight in either graph goes to the other too, when that next runs.
//
// If g has gradients, and opts do not ask for G.EvalMode, the two machines train as one. They have
// the same solvers, moments, gradients, loss scale and counts, and either can save a checkpoint.
// Otherwise the new machine has no solver.
//
// The new machine starts from m's options, apart from those that name nodes and WithVMOptions. It
// is in evaluation mode if m is. Machines that share state serve one goroutine at a time between them.
func (m *Machine) Share(g *G.ExprGraph, weights G.Nodes, opts ...Option) (_ *Machine, err error) {
	defer named(&err)
	if m.failure != nil {
		return nil, m.failure
	}
	if len(weights) == 0 {
		return nil, errors.New("there are no weights to share")
	}
	inherited := m.config
	inherited.vmOptions, inherited.published, inherited.policy.Nodes = nil, nil, nil
	inherited.vm = stock.Options{}
	if m.config.habits.ReplacesGradients && m.config.vm.BindsDuals {
		inherited.vmOptions = []G.VMOpt{G.BindDualValues(weights...)}
	}
	s, err := newSetup(g, inherited, opts)
	if err != nil {
		return nil, err
	}
	mayTrain := !s.config.vm.Eval
	s.config.vm.Eval = s.config.vm.Eval || m.config.vm.Eval
	e, err := s.openEngine(m)
	if err != nil {
		return nil, err
	}
	c := s.bindingConfig(true)
	if s.config.scaler == m.config.scaler && s.config.format == m.config.format {
		c.Scaling = m.bound.Config.Scaling // which may be a copy of the user's scaler
	}
	bound, err := m.bound.Share(s.reader, s.graph, weights, c, e, mayTrain)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return &Machine{config: s.config, bound: bound}, nil
}
