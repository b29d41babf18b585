package state

import (
	"errors"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/update"
)

// Key tells a parameter from all others. The zero Key is for one that has only its memory.
type Key struct {
	Owner *Owner
	ID    int64
}

// Optimizer is what one solver remembers. It outlives the graphs and the machines that use it.
type Optimizer struct {
	// Settings is the solver's, as they were last read, and Solver names its type.
	Settings update.Settings
	Solver   string
	// Norm is that of the gradients in the latest step, before any clipping.
	Norm float64
	// Streak counts the solver's latest skipped steps, whatever other solvers have done in between.
	Streak int
	// Ref is the binding's handle for the solver.
	Ref any

	slots []*Slot
	// latest is those that were claimed last, in their order.
	latest   []*Slot
	byKey    map[Key]*Slot
	byMemory map[mem.ViewKey][]*Slot
	// abandoned counts the slots that were bypassed, and whose graphs were then dropped.
	abandoned int
	// restored holds the numbers of the loads of which it has had its part. Each of its models has its own.
	restored map[uint64]bool
	// restoredByOrder says that it has got that part by its place alone, and has not stepped since.
	restoredByOrder bool
	// replaced says that another solver has seemed to take its place.
	replaced bool
}

// Slot is an optimizer's memory of one weight, and what tells whose it is.
type Slot struct {
	Memory
	// progress is that of the weight's model, in training mode and in evaluation mode.
	progress [2]*Progress

	// These describe the latest step. steps counts those under this key.
	key      Key
	weight   Tensor
	position int
	steps    int
	// shelved says that a weight of another graph has carried on from this one since, and bypassed
	// that one of its name has started afresh.
	shelved, bypassed bool
	// original, unless nil, is the slot of the open model from which this weight was cloned.
	original *Slot
}

// Slots returns the slot of each parameter, for a step.
func (o *Optimizer) Slots(host kernel.Backend, params []*Param) ([]*Slot, error) {
	if !o.isAsBefore(params) {
		matches, err := o.match(host, params)
		if err != nil {
			return nil, err
		}
		o.claimAll(params, matches)
	}
	for _, s := range o.latest {
		s.steps++
	}
	if o.abandoned >= maxAbandoned && o.Settings.Rule.Moments() > 0 {
		o.abandoned = 0
		return nil, errAbandoned
	}
	return o.latest, nil
}

// isAsBefore reports whether each parameter has the slot that was claimed in its position last time, as in most steps.
func (o *Optimizer) isAsBefore(params []*Param) bool {
	return slices.EqualFunc(o.latest, params, func(s *Slot, p *Param) bool {
		return s.key == p.Key && p.Key.Owner != nil && s.weight.key == p.Weight.key && s.weight.Name == p.Weight.Name && !s.shelved && !s.bypassed
	})
}

// maxAbandoned is how many graphs may start afresh and be dropped unclosed, before that is an error.
const maxAbandoned = 8

var errAbandoned = errors.New("the solver keeps getting new weights under the same names, from graphs whose machines are never closed, " +
	"so it cannot tell whether they are one model; close each machine before the next one steps, or give each model a solver of its own")

func (o *Optimizer) claimAll(params []*Param, matches []match) []*Slot {
	if o.byKey == nil {
		o.byKey, o.byMemory = map[Key]*Slot{}, map[mem.ViewKey][]*Slot{}
	}
	slots, keys := make([]*Slot, len(params)), len(o.byKey)
	copies := map[*Progress]*Progress{}
	for i, p := range params {
		slots[i] = matches[i].slot
		if matches[i].isNew() {
			slots[i] = o.newSlot(p, matches[i], copies)
		}
	}
	for i, p := range params {
		o.claim(slots[i], p, i)
	}
	if len(o.byKey) > keys || slices.ContainsFunc(matches, match.isNew) {
		o.prune()
	}
	o.latest = slots
	return slots
}

// newSlot copies a predecessor's state, which thereby loses nothing if its model goes on too.
func (o *Optimizer) newSlot(p *Param, m match, copies map[*Progress]*Progress) *Slot {
	s := &Slot{original: m.original}
	if m.slot == nil {
		for _, other := range o.namesakes(p) {
			other.bypassed = true
		}
	} else {
		s.Memory = m.slot.clone()
		if m.succeeds {
			o.shelve(m.slot)
		}
		for mode, progress := range m.slot.progress {
			if progress != nil && copies[progress] == nil {
				copies[progress] = progress.Clone()
			}
			s.progress[mode] = copies[progress]
		}
	}
	o.slots = append(o.slots, s)
	return s
}

func (o *Optimizer) claim(s *Slot, p *Param, position int) {
	if s.key != p.Key {
		s.steps = 0
	}
	s.key, s.position = p.Key, position
	s.bypassed = false
	if s.shelved {
		s.shelved = false
		o.slots = append(o.slots, s)
		o.byMemory[s.weight.key] = append(o.byMemory[s.weight.key], s)
	}
	s.weight.Name, s.weight.Shape, s.weight.Shard, s.weight.Lent = p.Weight.Name, p.Weight.Shape, p.Weight.Shard, p.Weight.Lent
	if p.Key.Owner != nil {
		o.byKey[p.Key] = s
	}
	if key := p.Weight.key; key != s.weight.key {
		o.forgetMemory(s)
		s.weight.Bind(p.Weight.home)
		o.byMemory[key] = append(o.byMemory[key], s)
	}
}

// shelve leaves a slot to its graph.
func (o *Optimizer) shelve(s *Slot) {
	s.shelved = true
	o.slots = slices.DeleteFunc(o.slots, func(other *Slot) bool { return other == s })
	o.forgetMemory(s)
	delete(o.byKey, s.key)
	if shelf := s.key.shelf(); shelf != nil {
		if shelf.slots == nil {
			shelf.slots = map[shelfKey]*Slot{}
		}
		shelf.slots[shelfKey{o, s.key.ID}] = s
	}
}

// slotOf returns the one that a key had last, or nil.
func (o *Optimizer) slotOf(key Key) *Slot {
	if s := o.byKey[key]; s != nil {
		return s
	}
	if shelf := key.shelf(); shelf != nil {
		return shelf.slots[shelfKey{o, key.ID}]
	}
	return nil
}

func (o *Optimizer) forgetMemory(s *Slot) {
	key := s.weight.key
	o.byMemory[key] = slices.DeleteFunc(o.byMemory[key], func(other *Slot) bool { return other == s })
	if len(o.byMemory[key]) == 0 {
		delete(o.byMemory, key)
	}
}

// prune forgets the graphs that are gone. Their slots stay for a successor, unless too many were abandoned.
func (o *Optimizer) prune() {
	maps.DeleteFunc(o.byKey, func(key Key, _ *Slot) bool { return key.Owner.IsDropped() })
	abandoned := map[*Owner]bool{}
	for _, s := range o.slots {
		if s.isAbandoned() {
			abandoned[s.key.Owner] = true
		}
	}
	tooMany := len(abandoned) >= maxAbandoned
	if tooMany {
		o.abandoned = len(abandoned)
	}
	o.slots = slices.DeleteFunc(o.slots, func(s *Slot) bool {
		gone := tooMany && s.isAbandoned() || s.isOutdated() && o.Settings.Rule.Moments() == 0
		if gone {
			o.forgetMemory(s)
		}
		return gone
	})
}

// isOutdated reports whether the slot's graph is gone, and a weight of its name has started afresh.
func (s *Slot) isOutdated() bool { return s.bypassed && s.key.Owner != nil && s.key.Owner.IsDropped() }

func (s *Slot) isAbandoned() bool { return s.isOutdated() && !s.key.Owner.IsClosed() }

func (t *Training) mode() int {
	if t.Eval {
		return 1
	}
	return 0
}

// Link gives the training the progress of the slots' model, and leaves it there for that model's next graph.
func (t *Training) Link(slots []*Slot) {
	for _, s := range slots {
		if earlier := s.progress[t.mode()]; earlier != nil {
			t.CarryOn(earlier)
		}
	}
	for _, s := range slots {
		s.progress[t.mode()] = t.Progress
	}
}

// Recall gives a new training the progress that a solver has for its model, if it has any.
func (t *Training) Recall(host kernel.Backend, o *Optimizer) {
	if !t.IsNew() {
		return
	}
	matches, _ := o.match(host, t.Params()) // the step reports any doubt
	for _, m := range matches {
		if m.slot == nil || m.slot.progress[t.mode()] == nil {
			continue
		}
		earlier := m.slot.progress[t.mode()]
		if m.isNew() {
			earlier = earlier.Clone()
		}
		t.CarryOn(earlier)
		return
	}
}

// AddOptimizer makes o one of the training's, unless it is already.
func (t *Training) AddOptimizer(o *Optimizer) {
	if !slices.Contains(t.Optimizers, o) {
		t.Optimizers = append(t.Optimizers, o)
	}
}

// Replaces reports whether o, in its first step, takes the place of an earlier solver: one of the same
// rule, all of whose parameters it is given. Programs make a new solver to change the learning rate.
func (o *Optimizer) Replaces(earlier *Optimizer, given, all []*Param) bool {
	if !o.IsNew() || o == earlier || o.Settings.Rule != earlier.Settings.Rule {
		return false
	}
	leftOut := func(p *Param) bool { return earlier.knows(p) && !slices.Contains(given, p) }
	return slices.ContainsFunc(given, earlier.knows) && !slices.ContainsFunc(all, leftOut)
}

// Retire notes that an optimizer has been replaced, so that checkpoints lack it.
func (t *Training) Retire(o *Optimizer) {
	o.replaced = true
	t.retired++
}

// Reinstate takes that back. It returns an error if o has been given what a checkpoint had of another.
func (t *Training) Reinstate(o *Optimizer) error {
	if !o.replaced {
		return nil
	}
	if t.restored != nil && t.restored.lacksSolver && o.restored[t.restored.number] && o.Settings.Rule.Moments() > 0 {
		return errSolverLeftOut
	}
	o.replaced = false
	t.retired--
	return nil
}

var errSolverLeftOut = errors.New("the checkpoint lacks one of several like solvers that take turns, since that had seemed to be replaced; " +
	"give each solver to Machine.Solver, before saving and before loading")

// IsNew reports whether the solver has neither stepped nor been given a checkpoint.
func (o *Optimizer) IsNew() bool { return len(o.slots) == 0 }

// knows reports whether o has updated p. A load gives it a slot for the others too.
func (o *Optimizer) knows(p *Param) bool {
	s := o.byKey[p.Key]
	return s != nil && (s.steps > 0 || s.Count() > 0)
}
