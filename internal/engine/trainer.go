package engine

import (
	"errors"
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/parallel"
	"github.com/ampgorgonia/amp/internal/state"
)

// Trainer takes the steps of a training. It needs no session, so a step may follow a machine's end.
type Trainer struct {
	*state.Training
	// Team is nil unless there are other ranks.
	Team *parallel.Team
	// MaxSkips is how many skipped steps in a row are an error.
	MaxSkips int

	onHost *Updater
	// onDevice is nil unless an accelerator holds the parameters. residence is empty without it.
	onDevice  *Updater
	residence *state.Residence
}

// NewTrainer returns the trainer of a training. Use must come before all else.
func NewTrainer(t *state.Training) *Trainer { return &Trainer{Training: t} }

// Use gives the trainer the options of the machine that is about to work with it. group may be nil.
func (t *Trainer) Use(host kernel.Backend, scaling state.Scaling, maxSkips int, group *cluster.Group) {
	t.Scaling, t.MaxSkips = scaling, maxSkips
	if t.onHost == nil || t.onHost.engine.Host != host {
		t.onHost = NewUpdater(OnHost(host))
	}
	switch {
	case group == nil:
		t.Team, t.Shard = nil, cluster.Shard{}
	case t.Team == nil || t.Team.Group != group:
		t.Team, t.Shard = parallel.NewTeam(group, t.Training), group.Shard()
	}
	t.findResidence()
}

func (t *Trainer) findResidence() {
	t.residence = t.onHost.residence
	if t.IsResident() {
		t.residence = t.onDevice.residence
	}
	if t.Team != nil {
		t.Team.Residence = t.residence
	}
}

// Residence returns where the training's tensors are.
func (t *Trainer) Residence() *state.Residence { return t.residence }

// IsResident reports whether an accelerator keeps the parameters between steps.
func (t *Trainer) IsResident() bool { return t.onDevice != nil }

// ResidesOn reports whether that is e's.
func (t *Trainer) ResidesOn(e *Engine) bool {
	return t.IsResident() && t.onDevice.engine.memory == e.memory
}

// Reside lets e's accelerator keep the parameters, until Fetch.
func (t *Trainer) Reside(e *Engine) {
	t.onDevice = NewUpdater(e)
	t.findResidence()
}

// Fetch brings all state back to the host.
func (t *Trainer) Fetch() error {
	if !t.IsResident() {
		return nil
	}
	err := t.onDevice.Close()
	t.onDevice = nil
	t.findResidence()
	return err
}

// Step is what a solver asks for.
type Step struct {
	Update
	Optimizer *state.Optimizer
	// Foreign, unless nil, steps a solver that we do not know.
	Foreign func() error
	// Repeat, unless nil, runs the latest run again.
	Repeat func() error
	// Ref returns the binding's handle for the node of a parameter, or nil.
	Ref func(position int) any
}

// Step updates the parameters unless one of their gradients is not finite, and clears those gradients.
func (t *Trainer) Step(s Step) error {
	s.Seed, s.Shard, s.Narrowed = t.Progress.Seed, t.Shard, t.Narrowed
	if t.Team != nil {
		if err := t.Team.MeetForStep(s.Params, s.Settings, s.MaxNorm, s.Repeat); err != nil {
			return err
		}
	}
	for _, p := range s.Params {
		p.Stepped = true
	}
	skipped, err := t.update(s)
	if err != nil {
		return err
	}
	s.Optimizer.Norm = t.Latest.Norm
	scale := t.Scale()
	t.EndStep(skipped)
	if !skipped || t.Cured {
		s.Optimizer.Streak = 0
		return nil
	}
	s.Optimizer.Streak++
	return t.checkStreak(max(t.Counts().Streak, s.Optimizer.Streak), scale)
}

func (t *Trainer) update(s Step) (skipped bool, err error) {
	updater, err := t.updaterFor(s)
	if err == nil {
		err = s.widenSums(t.residence)
	}
	var ofShards float64
	if err == nil {
		t.Latest.Norm, err = t.measure(updater, s, false)
	}
	if err == nil && s.hasShards() {
		ofShards, err = t.measure(updater, s, true)
	}
	if t.Team != nil { // also after an error, or the others would wait
		err = t.Team.Agree(err)
	}
	if err == nil && s.hasShards() {
		t.Latest.Norm = math.Hypot(t.Latest.Norm, t.Team.JoinNorms(ofShards))
	}
	switch {
	case err != nil:
		return false, err
	case s.hasFaults():
		return true, s.clear(t.residence)
	case s.Foreign != nil:
		err := s.Foreign()
		s.touch()
		return false, errors.Join(err, s.clear(t.residence)) // which not every solver does
	}
	err = updater.Apply(s.Update, t.Latest.Norm)
	if t.Team != nil { // each rank has updated and cleared only its shard
		return false, t.Team.Complete(s.Params, errors.Join(err, s.clear(t.residence)))
	}
	return false, err
}

// updaterFor returns the device's if that holds all the parameters. Otherwise it brings all state to the host.
func (t *Trainer) updaterFor(s Step) (*Updater, error) {
	onHost := func(p *state.Param) bool { return !t.residence.Holds(p.Weight) }
	if t.IsResident() && s.Foreign == nil && len(s.Params) > 0 && !slices.ContainsFunc(s.Params, onHost) {
		return t.onDevice, nil
	}
	return t.onHost, t.residence.Evict()
}

// measure returns the norm of the whole gradients or of this rank's shards, and marks any Inf or NaN that has got there
// since the run.
func (t *Trainer) measure(u *Updater, s Step, sharded bool) (norm float64, err error) {
	if s.hasFaults() {
		return math.Inf(1), nil
	}
	gradients, positions := make([]*state.Tensor, 0, len(s.Params)), make([]int, 0, len(s.Params))
	for i, p := range s.Params {
		gradient := p.Exact()
		if s.Foreign != nil { // which gets them as they are shown
			gradient = p.Gradient
		}
		if p.IsSharded() == sharded {
			gradients, positions = append(gradients, gradient), append(positions, i)
		}
	}
	size, err := u.measure(gradients)
	if err != nil {
		return math.Inf(1), err
	}
	if size.Faulty < 0 {
		return size.Norm, nil
	}
	position := positions[size.Faulty]
	p := s.Params[position]
	t.Latest.Cause = &state.Cause{Node: p.Weight.Name, Ref: s.Ref(position), Phase: state.InProgram, Reason: state.ChangedByProgram, NaN: math.IsNaN(size.Norm)}
	if sharded { // which the program cannot reach, so the sum has overflowed
		t.Latest.Cause.Phase, t.Latest.Cause.Reason = state.InBackward, state.PastFP32
	}
	t.Latest.Culprit = t.Shard.Rank
	return size.Norm, t.MarkFaulty(t.residence, p)
}

func (t *Trainer) longestStreak() int {
	streak := t.Counts().Streak
	for _, o := range t.Optimizers {
		streak = max(streak, o.Streak)
	}
	return streak
}

// checkStreak returns an error if too many steps in a row have been skipped, unless the scale is still
// falling: after many gradients of 0 it has a long way down.
func (t *Trainer) checkStreak(streak int, earlierScale float64) error {
	if streak < t.MaxSkips || t.Scale() < earlierScale {
		return nil
	}
	return &Error{Cause: t.Latest.Cause, Skips: streak, Rank: t.Latest.Culprit, InCluster: t.Team != nil}
}
