package binding

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/state"
)

// training is a trainer, and the nodes that its state is bound to. It keeps no graph alive.
type training struct {
	*engine.Trainer
	kind
	// gradients is by the key of each of a parameter's nodes, and norms by that of the norm's.
	gradients map[state.Key]*gradient
	norms     map[state.Key]*norm
	// first is the solver for which it was made, or nil.
	first *solverState
	// anonymous is that of its first graph.
	anonymous map[reflect.Type]*solverState
	// machine is the one that ran or loaded last, and closed is the same once that is closed.
	machine, closed ref[Machine]
	// seededBy is the solvers of the machines whose seed it has.
	seededBy ref[solvers]
	// group is that of the machines that train together, or nil.
	group *cluster.Group
	// usesSet says that the program updates weights inside the graph.
	usesSet bool
	// earlier is the solvers that have stepped its tensors in other graphs.
	earlier []ref[solverState]
	// loads is that count when it last looked for a checkpoint that another graph has loaded.
	loads uint64
	// hidden is empty unless isHidden: between calls, while an accelerator holds the parameters.
	hidden   []hidden
	isHidden bool
}

// kind is what a machine must have in common with a training to carry it on.
type kind struct {
	eval, ownGradients, randomSeed bool
	// params lists the IDs of the parameters in the first graph.
	params string
}

func newTraining(k kind, first *solverState, seed uint64) *training {
	return &training{
		Trainer: engine.NewTrainer(state.NewTraining(k.eval, seed)), kind: k, first: first,
		gradients: map[state.Key]*gradient{}, norms: map[state.Key]*norm{},
	}
}

// find returns the graph's training of a kind that has a solver, or for nil the one that was made without any.
func (s *graphState) find(k kind, solver *solverState) *training {
	for _, r := range slices.Backward(s.trainings) {
		t := r.get()
		if t == nil || t.kind != k {
			continue
		}
		if t.first == solver || solver != nil && slices.Contains(t.Optimizers, &solver.Optimizer) {
			return t
		}
	}
	return nil
}

// keep lets t outlast its machines. It takes the place of those that no machine will ask for again.
func (s *graphState) keep(t *training) {
	s.kept = slices.DeleteFunc(s.kept, func(other *training) bool {
		return other.kind == t.kind && other.first == t.first || other.first != nil && other.first.dropped.Load()
	})
	s.kept = append(s.kept, t)
}

// use puts t at the end of the graph's trainings.
func (s *graphState) use(t *training) {
	if last := len(s.trainings) - 1; last >= 0 && s.trainings[last].get() == t {
		return
	}
	s.trainings = slices.DeleteFunc(s.trainings, func(r ref[training]) bool { return r.get() == nil || r.get() == t })
	s.trainings = append(s.trainings, refTo(t))
}

func (s *graphState) forget(t *training) {
	s.trainings = slices.DeleteFunc(s.trainings, func(r ref[training]) bool { return r.get() == t })
	s.kept = slices.DeleteFunc(s.kept, func(other *training) bool { return other == t })
	s.joined = false
	isOwn := func(key state.Key) bool { return key.Owner == s.owner }
	maps.DeleteFunc(t.gradients, func(key state.Key, _ *gradient) bool { return isOwn(key) })
	maps.DeleteFunc(t.norms, func(key state.Key, _ *norm) bool { return isOwn(key) })
}

// trainingFor returns the training that a solver's step of n belongs to, or nil if none has run n.
func trainingFor(n *G.Node, o *state.Optimizer) (best *training) {
	s := knownState(n.Graph())
	if s == nil {
		return nil
	}
	// A machine in evaluation mode may have run between a run and its step.
	rank := func(t *training) (score int) {
		knows := o != nil && slices.Contains(t.Optimizers, o)
		private := t.gradients[s.keyOf(n)].private
		for _, reason := range []bool{!private || knows, t.IsAwaitingStep(), knows, !t.eval} {
			score *= 2
			if reason {
				score++
			}
		}
		return score
	}
	for _, r := range s.trainings {
		t := r.get()
		if t == nil || !t.Ran || t.gradients[s.keyOf(n)] == nil {
			continue
		}
		// An evaluation awaits no step once a machine that trains has written its gradient again.
		overtakes := best != nil && best.eval && !t.eval && best.gradients[s.keyOf(n)] == t.gradients[s.keyOf(n)]
		if best == nil || overtakes || rank(t) >= rank(best) {
			best = t
		}
	}
	return best
}

// read binds the weights and the statistics to what the program has bound since the last call.
func (t *training) read() (err error) {
	for key, g := range t.gradients {
		if key.Owner.IsDropped() {
			delete(t.gradients, key)
		} else if key == g.Key || t.gradients[g.Key] != g { // each once
			err = errors.Join(err, g.weight.read(t.Residence()))
		}
	}
	for key, n := range t.norms {
		if key.Owner.IsDropped() {
			delete(t.norms, key)
		} else {
			n.read()
		}
	}
	t.recallCheckpoint()
	return err
}

// readGradients does that for the gradients too. With ensure set, it makes those that are missing.
func (t *training) readGradients(ensure bool) (err error) {
	r := t.Residence()
	for _, g := range t.gradients {
		err = errors.Join(err, g.read(r, false))
		g.eachNode(func(n *G.Node) {
			if ensure && !g.isUsable() {
				err = errors.Join(err, g.renew(r, n, true, g.onDeriv))
				g.show()
			}
		})
	}
	return err
}
