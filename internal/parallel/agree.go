package parallel

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
	"github.com/ampgorgonia/amp/internal/update"
	"github.com/ampgorgonia/amp/scaler"
)

// report is what one rank has to say about the step to come.
type report struct {
	Ran, Open, TooLarge, Cured, ScaleUpdated, Narrowed bool

	Draws  uint64
	Scaler scaler.State
	Moves  state.Moves
	Checks check.Schedules
	// Faulty holds the places of the members whose gradients were not finite.
	Faulty []int
	Latest state.Latest
	// Failure is the rank's error, or empty.
	Failure string
}

func (t *Team) report(own error) report {
	s := t.training
	r := report{
		Ran: s.Ran, Open: s.Open, TooLarge: s.TooLarge && s.HasFaults(), Cured: s.Cured, ScaleUpdated: s.ScaleUpdated, Narrowed: s.Narrowed,
		Draws: s.Progress.Draws, Moves: s.Moves(), Latest: s.Latest,
	}
	for _, graph := range s.Scheduled {
		r.Checks.Set(graph, s.Schedule(graph))
	}
	if s.Scaling.IsOn() {
		r.Scaler = s.Scaler().State()
	}
	for i, p := range t.members() {
		if p.Faulty {
			r.Faulty = append(r.Faulty, i)
		}
	}
	if s.Latest.Cause != nil {
		cause := *s.Latest.Cause
		cause.Ref = nil
		r.Latest.Cause = &cause
	}
	if own != nil {
		r.Failure = own.Error()
	}
	return r
}

// Agree makes all ranks decide the step alike. It returns an error on all if any has one.
func (t *Team) Agree(own error) error {
	all, err := cluster.Gather(t.Group, t.report(own))
	if err != nil {
		return err
	}
	err = errors.Join(t.mergeProgress(all), t.mergeWindows(all))
	if rank := slices.IndexFunc(all, func(r report) bool { return r.Failure != "" }); rank >= 0 && own == nil {
		return &rankError{rank, all[rank].Failure}
	}
	return cmp.Or(own, err)
}

// rankError is one that another rank has had.
type rankError struct {
	rank int
	text string
}

func (e *rankError) Error() string { return fmt.Sprintf("on rank %d: %s", e.rank, e.text) }

// mergeProgress makes it as if this rank had taken the runs of all.
func (t *Team) mergeProgress(all []report) error {
	s := t.training
	lowest, moves := all[0].Scaler, state.Moves{}
	for _, r := range all {
		s.Ran, s.Narrowed = s.Ran || r.Ran, s.Narrowed || r.Narrowed
		s.Progress.Draws = max(s.Progress.Draws, r.Draws)
		s.Latest.Norm = max(s.Latest.Norm, r.Latest.Norm)
		moves = moves.Union(r.Moves)
		if r.Scaler.Scale < lowest.Scale {
			lowest = r.Scaler
		}
	}
	s.Progress.Moves = moves
	t.mergeSchedules(all)
	if !s.Scaling.IsOn() {
		return nil
	}
	return s.Scaler().Restore(lowest)
}

// mergeSchedules lets rank 0's checkpoint stand for all.
func (t *Team) mergeSchedules(all []report) {
	joined := check.Schedules{}
	for _, r := range all {
		for graph, schedule := range r.Checks {
			if earlier, known := joined[graph]; known {
				schedule = earlier.Join(schedule)
			}
			joined[graph] = schedule
		}
	}
	for _, graph := range slices.Sorted(maps.Keys(joined)) {
		t.training.SetSchedule(graph, joined[graph])
	}
	t.training.Scheduled = nil
}

func (t *Team) mergeWindows(all []report) (err error) {
	s, members := t.training, t.members()
	open := slices.ContainsFunc(all, func(r report) bool { return r.Open })
	if open && !s.Open {
		s.BeginRun(true)
	}
	s.TooLarge, s.Cured, s.ScaleUpdated = false, false, false
	var faulty []report
	for _, r := range all {
		if r.Open != open { // its flags are from an earlier window
			continue
		}
		s.TooLarge, s.Cured, s.ScaleUpdated = s.TooLarge || r.TooLarge, s.Cured || r.Cured, s.ScaleUpdated || r.ScaleUpdated
		for _, i := range r.Faulty {
			err = errors.Join(err, s.MarkFaulty(t.Residence, members[i]))
		}
		if len(r.Faulty) > 0 {
			faulty = append(faulty, r)
		}
	}
	if len(faulty) > 0 {
		traced := max(0, slices.IndexFunc(faulty, func(r report) bool { return r.Latest.Cause != nil }))
		s.Latest.Cause, s.Latest.Culprit = faulty[traced].Latest.Cause, faulty[traced].Latest.Culprit
	}
	return err
}

// MeetForStep returns an error unless all ranks ask for the same update, of weights that they have in
// common. repeat runs the latest run again, and may be nil.
func (t *Team) MeetForStep(params []*state.Param, settings []update.Settings, maxNorm float64, repeat func() error) error {
	if err := t.MeetAveraged(cluster.Step); err != nil {
		return err
	}
	lines := []string{fmt.Sprint("a limit of ", maxNorm, " on the norm")}
	for i, p := range params {
		lines = append(lines, fmt.Sprintf("%q of %v%v with %+v", store.WithoutIDs(p.Weight.Name), p.Weight.Type, p.Weight.Shape, settings[i]))
	}
	if err := t.Same(lines); err != nil {
		return fmt.Errorf("the ranks' steps differ: %w", err)
	}
	known := map[*state.Param]bool{}
	for _, p := range t.training.Params() {
		known[p] = !p.Role.IsData()
	}
	for _, p := range params {
		if !known[p] {
			return fmt.Errorf("parameter %q is not among the weights whose gradients the ranks average; name them all with G.BindDualValues", p.Weight.Name)
		}
	}
	if !slices.ContainsFunc(params, t.isUndecided) {
		return nil
	}
	if err := t.adopt(params, repeat); err != nil {
		return err
	}
	return t.MeetAveraged(cluster.Step)
}

// Complete fetches the shards of the weights that the other ranks have updated. It takes any error of this rank's update.
func (t *Team) Complete(params []*state.Param, own error) error {
	var weights []mem.View
	for _, p := range params {
		if p.Weight.Shard.IsWhole() {
			weights = append(weights, p.Weight.Home())
		}
	}
	return t.Check(errors.Join(own, t.Residence.Edit(weights, t.Group.Complete)))
}
