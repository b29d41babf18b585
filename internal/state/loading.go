package state

import (
	"errors"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
)

// savedSolver is what a checkpoint holds of one solver.
type savedSolver struct {
	rule     update.Rule
	memories map[*Param]*Memory
}

// memoryOf returns nil if the solver has none for p, which may be of another graph with the same tensor.
func (s *savedSolver) memoryOf(p *Param) *Memory {
	found := s.memories[p]
	if found != nil {
		return found
	}
	for saved, m := range s.memories {
		if saved.Key.Owner != p.Key.Owner && saved.hasTensorOf(p) && (found == nil || saved.Weight.Name == p.Weight.Name) {
			found = m
		}
	}
	return found
}

func (p *Param) hasTensorOf(other *Param) bool {
	return p.Weight.IsBound() && p.Weight.home.Key() == other.Weight.home.Key()
}

func (s *savedSolver) tensors(number int, params []*Param) (all []*Tensor) {
	for _, p := range params {
		if m := s.memoryOf(p); m != nil {
			all = append(all, m.tensors(s.rule, number, p.Weight)...)
		}
	}
	return all
}

// Restored is a checkpoint that was loaded.
type Restored struct {
	number uint64
	// stepped is the parameters for which it has any solver's state.
	stepped []*Param
	// unclaimed is the solvers' state that waits for its solver's first step.
	unclaimed []*savedSolver
	// hasSolver says that any solver has come since.
	hasSolver bool
	// lacksSolver says that one had been replaced before it was saved.
	lacksSolver bool
}

// Restored returns nil unless a checkpoint was loaded.
func (t *Training) Restored() *Restored { return t.restored }

// HasState reports whether the checkpoint has any solver's.
func (r *Restored) HasState() bool { return len(r.stepped) > 0 }

// Adopt makes a checkpoint that another graph has loaded this training's too, if it has the same tensors.
func (t *Training) Adopt(r *Restored) {
	if r == nil || t.restored != nil || t.Eval || len(t.Optimizers) > 0 && len(r.unclaimed) == 0 {
		return
	}
	params := t.Params()
	isMissing := func(p *Param) bool { return !slices.ContainsFunc(params, p.hasTensorOf) }
	if !slices.ContainsFunc(r.stepped, isMissing) {
		t.restored = r
	}
}

func (t *Training) unclaimed() []*savedSolver {
	if t.restored == nil {
		return nil
	}
	return t.restored.unclaimed
}

// Loading is a checkpoint on its way into a training.
type Loading struct {
	// Table lists where its tensors and fields go.
	Table
	training *Training
	undo     undoLog
	solvers  []*savedSolver
	// sums holds the gradients of the half parameters.
	sums map[*Param]*Tensor
}

// NewLoading changes nothing. rules holds that of each solver whose state is to be taken from the file.
func (t *Training) NewLoading(rules []update.Rule) *Loading {
	l := &Loading{Table: Table{Fields: t.fields()}, training: t, undo: undoLog{}, sums: map[*Param]*Tensor{}}
	params := t.Params()
	for _, p := range params {
		l.Tensors = append(l.Tensors, p.Weight)
	}
	for _, p := range params {
		gradient := p.Gradient
		if gradient.Type.IsHalf() {
			gradient = &Tensor{Name: p.Sum.Name, Kind: Sum, Shape: p.Sum.Shape, Type: mem.F32, Shard: p.Sum.Shard}
			l.sums[p] = gradient
		}
		l.Tensors = append(l.Tensors, gradient)
	}
	for _, n := range t.Norms() {
		l.Tensors = append(l.Tensors, n.Running[:]...)
		for part, statistic := range n.Running {
			if !t.Eval { // or else its runs change no statistic, so it must never take one back
				l.undo[statistic] = newChange(n, part)
				l.Tensors = append(l.Tensors, l.undo[statistic].before)
			}
		}
	}
	for number, rule := range rules {
		s := &savedSolver{rule, map[*Param]*Memory{}}
		for _, p := range params {
			s.memories[p] = new(Memory)
			for _, part := range s.memories[p].parts() {
				part.Shard = t.Shard
			}
		}
		l.solvers = append(l.solvers, s)
		l.Tensors = append(l.Tensors, s.tensors(number, params)...)
	}
	return l
}

// Commit follows the loading of the table. The given optimizers get the first solvers' state, in their
// order. The rest waits for Claim. r must hold nothing.
func (l *Loading) Commit(r *Residence, optimizers []*Optimizer) error {
	t := l.training
	for statistic, c := range l.undo {
		c.after = slices.Clone(bytesOf(statistic))
	}
	t.undo = l.undo
	t.settled, t.ownSteps = true, false
	t.Progress.History, t.Latest.Cause = History{}, nil
	t.restored = &Restored{number: versions.Add(1), lacksSolver: t.retired > 0}
	t.Optimizers = slices.Clone(optimizers)
	for number, s := range l.solvers {
		maps.DeleteFunc(s.memories, func(_ *Param, m *Memory) bool { return m.Count() == 0 && !m.Moments[0].IsBound() })
		t.restored.stepped = slices.AppendSeq(t.restored.stepped, maps.Keys(s.memories))
		if number < len(optimizers) {
			t.restore(r, optimizers[number], s)
			optimizers[number].restoredByOrder = true
		} else if len(s.memories) > 0 {
			t.restored.unclaimed = append(t.restored.unclaimed, s)
		}
	}
	for _, p := range t.Params() {
		p.Cleared = false
	}
	for p, sum := range l.sums {
		if err := p.Clear(r); err != nil {
			return err
		}
		if !sum.IsBound() {
			continue
		}
		p.Sum.Bind(sum.home)
		p.Cleared = false
		if err := p.ShowSum(r); err != nil {
			return err
		}
		if p.showsAll(r.host) {
			p.Sum.Bind(mem.View{})
		}
	}
	return nil
}

// restore gives o what was saved, and makes it forget what it knows of the training's other parameters.
func (t *Training) restore(r *Residence, o *Optimizer, saved *savedSolver) {
	params := t.Params()
	matches, _ := o.match(r.host, params) // what was in doubt is replaced
	for i, s := range o.claimAll(params, matches) {
		s.Memory = Memory{}
		if m := saved.memoryOf(params[i]); m != nil {
			s.Memory = *m
		}
		s.progress[t.mode()] = t.Progress
	}
	if o.restored == nil {
		o.restored = map[uint64]bool{}
	}
	o.restored[t.restored.number] = true
	o.Streak = 0
}

var (
	errLikeSolvers = errors.New("the checkpoint has the moments of several like solvers for these parameters; " +
		"give each solver to Machine.Solver before loading, in the order of their first steps")
	errSolverOrder = errors.New("the checkpoint has these parameters' moments for another of the machine's solvers; " +
		"give the solvers in the order in which they came before it was saved")
)

// Claim gives an optimizer, in its first step after a load, its state from the checkpoint: that of its rule
// for the given parameters. It reports whether this is that step, and whether only another rule had state for them.
func (t *Training) Claim(r *Residence, o *Optimizer, given []*Param) (first, otherRule bool, err error) {
	if t.restored == nil {
		return false, false, nil
	}
	t.restored.hasSolver = true
	if o.restored[t.restored.number] {
		return false, false, t.checkOrder(o, given)
	}
	unclaimed := t.restored.unclaimed
	overlapping := slices.DeleteFunc(slices.Clone(unclaimed), func(s *savedSolver) bool { return s.count(given) == 0 })
	fitting := slices.DeleteFunc(slices.Clone(overlapping), func(s *savedSolver) bool { return s.rule != o.Settings.Rule })
	if len(fitting) == 0 {
		t.restore(r, o, new(savedSolver))
		return true, len(overlapping) > 0, nil
	}
	slices.SortStableFunc(fitting, func(a, b *savedSolver) int { return a.distance(given) - b.distance(given) })
	if len(fitting) > 1 && fitting[0].distance(given) == fitting[1].distance(given) && o.Settings.Rule.Moments() > 0 {
		return false, false, errLikeSolvers
	}
	t.restore(r, o, fitting[0])
	t.restored.unclaimed = slices.DeleteFunc(unclaimed, func(s *savedSolver) bool { return s == fitting[0] })
	return true, false, nil
}

// count is for how many of the parameters the solver has anything.
func (s *savedSolver) count(params []*Param) (count int) {
	for _, p := range params {
		if s.memoryOf(p) != nil {
			count++
		}
	}
	return count
}

// distance counts the parameters that are only the solver's, or only among the given ones.
func (s *savedSolver) distance(given []*Param) int {
	return len(s.memories) + len(given) - 2*s.count(given)
}

// checkOrder returns an error if o has been given the state that belongs to another solver.
func (t *Training) checkOrder(o *Optimizer, given []*Param) error {
	if !o.restoredByOrder {
		return nil
	}
	hasGiven := func(other *Optimizer) bool {
		return other.Settings.Rule == o.Settings.Rule && slices.ContainsFunc(given, other.knows)
	}
	if o.Settings.Rule.Moments() > 0 && !hasGiven(o) && slices.ContainsFunc(t.Params(), o.knows) && slices.ContainsFunc(t.Optimizers, hasGiven) {
		return errSolverOrder
	}
	o.restoredByOrder = false
	return nil
}

// SteppedWithoutMoments reports whether the program has stepped the model itself, while a checkpoint's
// moments still wait for a solver.
func (t *Training) SteppedWithoutMoments() bool {
	if t.restored == nil || t.restored.hasSolver || t.tentative == nil {
		return false
	}
	// Data with a gradient is a parameter too, but has no moments, and changes without a step.
	for i, p := range t.Params() {
		hasMoments := func(s *savedSolver) bool { return s.rule.Moments() > 0 && s.memoryOf(p) != nil }
		if slices.ContainsFunc(t.unclaimed(), hasMoments) && !t.tentative.hasSample(i, p) {
			return true
		}
	}
	return false
}
