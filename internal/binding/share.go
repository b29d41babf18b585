package binding

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Share returns a machine on another graph, whose weights and batch norms are those of m with their names. If
// mayTrain is set and the graph has gradients, the two train as one. The machine owns the engine, unless there is an error.
func (m *Machine) Share(r *importer.Reader, g *G.ExprGraph, weights G.Nodes, c Config, e *engine.Engine, mayTrain bool) (_ *Machine, err error) {
	defer bug.Recover(&err)
	other, err := newMachine(r, g, c, mayTrain && m.isStepped())
	if err != nil {
		return nil, err
	}
	match, err := m.matchWith(other, weights)
	if err != nil {
		return nil, err
	}
	together := mayTrain && len(other.Params) > 0
	if together && !m.Config.canTrainWith(c) {
		return nil, errors.New("machines that train together have one precision, one scaler, one seed, one cluster and one stage")
	}
	if together {
		other.training, other.solvers = m.training, m.solvers
	} else {
		other.guest = true
		other.Config.Scaling = c.Scaling.Detached()
		other.assignRoles(other.Nodes, false)
		other.training = other.findTraining(nil)
	}
	if err := cmp.Or(other.tryToCompile(e), fetchOthers(m.inputs, nil), fetchOthers(other.inputs, nil)); err != nil {
		return nil, err
	}
	other.state.unlink()
	other.open(e, match.link(together))
	return other, other.compile()
}

// tryToCompile changes nothing, so a graph that fails here keeps its own weights.
func (m *Machine) tryToCompile(e *engine.Engine) error {
	if m.Config.CompilesLate {
		return nil
	}
	scratch := engine.NewTrainer(state.NewTraining(false, 0))
	scratch.Use(e.Host, m.Config.Scaling, 1, nil)
	return engine.NewSession(e, scratch, m.graphOf(nil), m.Config.Options).Refresh()
}

func (c Config) canTrainWith(other Config) bool {
	seedOf := func(c Config) uint64 { return *cmp.Or(c.Seed, new(uint64)) }
	return c.Format == other.Format && c.Scaling == other.Scaling && seedOf(c) == seedOf(other) && c.Group == other.Group && max(1, c.Stage) == max(1, other.Stage)
}

// settleCluster gives a new machine's cluster to its training, unless that goes on in other graphs.
func (m *Machine) settleCluster() error {
	t := m.training
	if t.HasOtherGraphs(m.state.owner) && t.group != m.Config.Group {
		return errors.New("the graph trains together with another, so its machine needs the same WithCluster as that one's")
	}
	t.group = m.Config.Group
	return nil
}

// match is the weights and batch norms of one machine, each with its counterpart in another.
type match struct {
	from, to *Machine
	weights  [][2]*G.Node
	norms    [][2]*importer.Norm
}

func (m *Machine) matchWith(to *Machine, weights G.Nodes) (*match, error) {
	if err := cmp.Or(CheckWeights(weights), to.Check(weights...)); err != nil {
		return nil, err
	}
	found, byName := &match{from: m, to: to}, map[string]G.Nodes{}
	for _, n := range m.inputs {
		byName[n.Name()] = append(byName[n.Name()], n)
	}
	for _, n := range weights {
		own := byName[n.Name()]
		if len(own) != 1 {
			return nil, fmt.Errorf("the machine's graph has %d inputs named %v, not one", len(own), importer.Name{Node: n})
		}
		have, want := importer.TypeOf(own[0]), importer.TypeOf(n)
		if have != want || !mem.SameShape(own[0].Shape(), n.Shape()) {
			return nil, fmt.Errorf("weight %v is %v%v, but the machine's is %v%v", importer.Name{Node: n}, want, n.Shape(), have, own[0].Shape())
		}
		found.weights = append(found.weights, [2]*G.Node{own[0], n})
	}
	ownNorms := m.Norms()
	for _, norm := range to.Norms() {
		i := slices.IndexFunc(ownNorms, func(own *importer.Norm) bool { return own.Name == norm.Name })
		if i < 0 || !norm.BelongsTo(weights) {
			continue
		}
		have, want := ownNorms[i].Running()[state.Mean], norm.Running()[state.Mean]
		if have.Type != want.Type || have.Len != want.Len {
			return nil, fmt.Errorf("batch norm %q has %d channels of %v, but the machine's has %d of %v", norm.Name, want.Len, want.Type, have.Len, have.Type)
		}
		found.norms = append(found.norms, [2]*importer.Norm{ownNorms[i], norm})
	}
	return found, nil
}

// link makes the counterparts one from now on. It returns the gradients that the new machine has in common with the first.
func (match *match) link(together bool) map[*G.Node]*gradient {
	from, to := match.from, match.to
	shared := map[*G.Node]*gradient{}
	for _, pair := range match.weights {
		w := from.state.weightOf(pair[0])
		if gatheredWeight(pair[0]) != nil { // which has no value to replace the node's own
			if own := to.state.weightOf(pair[1]); own.link.root() != w.link.root() {
				own.link.set(nil)
			}
		}
		w.link.take(to.state.weightOf(pair[1]).link)
		to.state.weights[pair[1].ID()] = w
		from.state.shares, to.state.shares = true, true
		if together && to.isParam[pair[1]] {
			shared[pair[1]] = from.training.gradientFor(w)
		}
	}
	for _, pair := range match.norms {
		n, replaced := from.state.normOf(from.Reader, pair[0]), to.state.normOf(to.Reader, pair[1])
		for part, l := range n.links {
			l.take(replaced.links[part])
		}
		to.state.norms[pair[1].Node.ID()] = n
		parent, child := from.state.modeOf(pair[0].Node, from.Op(pair[0].Node)), to.state.modeOf(pair[1].Node, to.Op(pair[1].Node))
		if !parent.descendsFrom(child) {
			child.parent = parent
		}
	}
	if together && to.state != from.state {
		to.state.joined = true
		to.state.keep(to.training)
	}
	return shared
}

func (m *mode) descendsFrom(other *mode) bool {
	return m != nil && (m == other || m.parent.descendsFrom(other))
}

// gradientFor returns the gradient that any graph of the training has for a weight, or nil.
func (t *training) gradientFor(w *weight) *gradient {
	if g := t.gradients[w.key]; g != nil {
		return g
	}
	for _, g := range t.gradients {
		if g.weight.link.root() == w.link.root() {
			return g
		}
	}
	return nil
}
