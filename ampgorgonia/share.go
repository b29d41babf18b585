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
	if m.config.likeStock && m.config.vm.BindsDuals {
		inherited.vmOptions = []G.VMOpt{G.BindDualValues(weights...)}
	}
	d, err := newDraft(g, inherited, opts)
	if err != nil {
		return nil, err
	}
	mayTrain := !d.config.vm.Eval
	d.config.vm.Eval = d.config.vm.Eval || m.config.vm.Eval
	model, err := d.model(mayTrain && m.trainer.hasSolver())
	if err != nil {
		return nil, err
	}
	match, err := m.model.MatchWith(model, weights)
	if err != nil {
		return nil, err
	}
	t, together := m.trainer, mayTrain && len(model.Params) > 0
	if !together {
		d.config.guest, d.config.holdsWeights = true, false
		t = newTrainer(g, nil, d.config)
	} else if d.config.format != m.config.format || d.config.scaler != m.config.scaler || d.config.seed != m.config.seed || d.config.group != m.config.group {
		return nil, errors.New("machines that train together have one precision, one scaler, one seed and one cluster")
	}
	shared, err := d.machine(model, t)
	if err != nil {
		return nil, err
	}
	match.Link(together)
	return shared, nil
}
