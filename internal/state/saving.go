package state

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
)

// Table lists all the state of training, for saving it. The host's memory must be up to date.
func (t *Training) Table(r *Residence) (Table, error) {
	params := t.Params()
	table := Table{Fields: t.fields()}
	for _, p := range params {
		table.Tensors = append(table.Tensors, p.Weight)
	}
	for _, p := range params {
		if p.Sum.IsBound() {
			if err := p.Widen(r); err != nil {
				return table, err
			}
		}
		if p.showsAll(r.host) {
			table.Tensors = append(table.Tensors, p.Gradient)
		} else {
			table.Tensors = append(table.Tensors, p.Sum)
		}
	}
	for _, n := range t.Norms() {
		table.Tensors = append(table.Tensors, n.Running[:]...)
		for _, statistic := range n.Running {
			if c := t.undo.current(statistic); c != nil && t.Open {
				table.Tensors = append(table.Tensors, c.before)
			}
		}
	}
	for number, o := range t.Optimizers {
		matches, err := o.match(r.host, params)
		if err != nil {
			return table, err
		}
		for i, m := range matches {
			if m.slot != nil {
				table.Tensors = append(table.Tensors, m.slot.tensors(o.Settings.Rule, number, params[i].Weight)...)
			}
		}
	}
	for i, s := range t.unclaimed() {
		table.Tensors = append(table.Tensors, s.tensors(len(t.Optimizers)+i, params)...)
	}
	return table, nil
}

func (t *Training) fields() []Field {
	fields := append(t.Progress.fields(),
		NewField("ran", &t.Ran), NewField("open", &t.Open), NewField("too_large", &t.TooLarge), NewField("cured", &t.Cured),
		t.overflowField(), t.faultyField())
	if !t.Shard.IsWhole() {
		fields = append(fields, NewField("window_runs", &t.WindowRuns), NewField("usual_runs", &t.UsualRuns), NewField("unaveraged", &t.Unaveraged))
	}
	if s := t.Scaler(); s != nil {
		fields = append(fields, scalerField(s))
	}
	return fields
}

// HasFaults reports whether any gradient has held Inf or NaN in this window.
func (t *Training) HasFaults() bool {
	return slices.ContainsFunc(t.Params(), func(p *Param) bool { return p.Faulty })
}

// overflowField marks all gradients. The next field, where a file has it, then says which.
func (t *Training) overflowField() Field {
	return Field{"overflow", func() any { return t.HasFaults() }, func(text json.RawMessage) (func(), error) {
		var overflow bool
		parsed, err := NewField("", &overflow).Parse(text)
		return func() {
			parsed()
			for _, p := range t.Params() {
				p.Faulty = overflow
			}
		}, err
	}}
}

func (t *Training) faultyField() Field {
	get := func() any {
		names := []string{}
		for _, p := range t.Params() {
			if p.Faulty {
				names = append(names, p.Weight.Name)
			}
		}
		return names
	}
	return Field{"faulty", get, func(text json.RawMessage) (func(), error) {
		var names []string
		parsed, err := NewField("", &names).Parse(text)
		return func() {
			parsed()
			isListed := func(p *Param) bool { return slices.Contains(names, p.Weight.Name) }
			if !slices.ContainsFunc(t.Params(), isListed) {
				return
			}
			for _, p := range t.Params() {
				p.Faulty = isListed(p)
			}
		}, err
	}}
}

// savedSolver is what a checkpoint holds of one solver.
type savedSolver struct {
	rule     update.Rule
	memories map[*Param]*Memory
}

func (s *savedSolver) tensors(number int, params []*Param) (all []*Tensor) {
	for _, p := range params {
		if m := s.memories[p]; m != nil {
			all = append(all, m.tensors(s.rule, number, p.Weight)...)
		}
	}
	return all
}

// restored is a checkpoint that was loaded.
type restored struct {
	// unclaimed is the solvers' state that waits for its solver's first step.
	unclaimed []*savedSolver
	// hasSolver says that any solver has come since.
	hasSolver bool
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
			gradient = &Tensor{Name: p.Sum.Name, Kind: Sum, Shape: p.Sum.Shape, Type: mem.F32}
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
	t.undo, t.tentative = l.undo, nil
	t.settled, t.ownSteps = true, false
	t.ScaleUpdated, t.earlierStreak = false, 0
	t.Progress.History, t.Latest.Cause = History{}, nil
	t.restored = new(restored)
	t.Optimizers = slices.Clone(optimizers)
	for number, s := range l.solvers {
		maps.DeleteFunc(s.memories, func(_ *Param, m *Memory) bool { return m.Count() == 0 && !m.Moments[0].IsBound() })
		if number < len(optimizers) {
			t.restore(r, optimizers[number], s.memories)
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

// restore gives o the memories, and makes it forget what it knows of the training's other parameters.
func (t *Training) restore(r *Residence, o *Optimizer, memories map[*Param]*Memory) {
	params := t.Params()
	matches, _ := o.match(r.host, params) // what was in doubt is replaced
	for i, s := range o.claimAll(params, matches) {
		s.Memory = Memory{}
		if m := memories[params[i]]; m != nil {
			s.Memory = *m
		}
		s.progress[t.mode()] = t.Progress
	}
	o.restored, o.Streak = t.restored, 0
}

// Claim gives an optimizer, in its first step after a load, its state from the checkpoint: the first
// that is of its rule, and for any of the given parameters. It reports whether this is that step, and
// whether only another rule had state for them.
func (t *Training) Claim(r *Residence, o *Optimizer, given []*Param) (first, otherRule bool) {
	if t.restored == nil {
		return false, false
	}
	t.restored.hasSolver = true
	if o.restored == t.restored {
		return false, false
	}
	unclaimed := t.restored.unclaimed
	overlaps := func(s *savedSolver) bool {
		return slices.ContainsFunc(given, func(p *Param) bool { return s.memories[p] != nil })
	}
	at := slices.IndexFunc(unclaimed, func(s *savedSolver) bool { return s.rule == o.Settings.Rule && overlaps(s) })
	if at < 0 {
		t.restore(r, o, nil)
		return true, slices.ContainsFunc(unclaimed, overlaps)
	}
	t.restore(r, o, unclaimed[at].memories)
	t.restored.unclaimed = slices.Delete(unclaimed, at, at+1)
	return true, false
}

// SteppedWithoutMoments reports whether the program has stepped the model itself, while a checkpoint's
// moments still wait for a solver.
func (t *Training) SteppedWithoutMoments() bool {
	if t.restored == nil || t.restored.hasSolver || t.tentative == nil {
		return false
	}
	// Data with a gradient is a parameter too, but has no moments, and changes without a step.
	for i, p := range t.Params() {
		hasMoments := func(s *savedSolver) bool { return s.rule.Moments() > 0 && s.memories[p] != nil }
		if slices.ContainsFunc(t.unclaimed(), hasMoments) && !t.tentative.hasSample(i, p) {
			return true
		}
	}
	return false
}
