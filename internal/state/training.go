package state

import (
	"maps"
	"slices"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/scaler"
)

// Member is what one graph brings to a training.
type Member struct {
	Owner  *Owner
	Params []*Param
	Norms  []*Norm
}

// Scaling says how a machine scales its loss.
type Scaling struct {
	// Own is the user's scaler, or nil. Default asks for that of the Progress instead.
	Own     *scaler.Scaler
	Default bool
}

// IsOn reports whether the loss is scaled.
func (s Scaling) IsOn() bool { return s.Own != nil || s.Default }

// Training is the state of the graphs that train one model together. It outlasts their machines.
type Training struct {
	Progress *Progress
	Window
	Latest Latest
	// Scheduled is the graphs whose schedules have changed since the ranks last agreed.
	Scheduled []string
	// Eval says that the runs change no statistic.
	Eval bool
	// Scaling and Shard are those of the machine that was used last.
	Scaling Scaling
	Shard   cluster.Shard
	// Optimizers is those of the solvers that have stepped the model, in the order in which they came.
	Optimizers []*Optimizer

	members []*Member
	undo    undoLog
	// tentative, unless nil, says that the latest runs were counted as steps, since no solver was known.
	tentative *tentative
	// ownSteps says that the program has changed the weights after such runs.
	ownSteps bool
	// settled says that Progress is the model's own, so that a solver brings no other.
	settled bool
	// retired counts the optimizers that were replaced.
	retired int
	// restored is nil unless a checkpoint was loaded.
	restored *Restored
}

// NewTraining returns one that has not begun.
func NewTraining(eval bool, seed uint64) *Training {
	return &Training{Progress: NewProgress(seed), Eval: eval, undo: undoLog{}}
}

// Join adds a graph, or replaces what it has brought before.
func (t *Training) Join(m *Member) {
	t.members = slices.DeleteFunc(t.members, func(other *Member) bool { return other.Owner.IsDropped() })
	at := slices.IndexFunc(t.members, func(other *Member) bool { return other.Owner == m.Owner })
	if at < 0 {
		t.members = append(t.members, m)
	} else {
		t.members[at] = m
	}
}

// HasOtherGraphs reports whether the training goes on in any but the owner's.
func (t *Training) HasOtherGraphs(owner *Owner) bool {
	return slices.ContainsFunc(t.members, func(m *Member) bool { return m.Owner != owner && !m.Owner.IsClosed() && !m.Owner.IsDropped() })
}

// Leave takes a graph out, if the training goes on in others, and reports whether it does.
func (t *Training) Leave(owner *Owner) bool {
	if !t.HasOtherGraphs(owner) {
		return false
	}
	t.members = slices.DeleteFunc(t.members, func(m *Member) bool { return m.Owner == owner })
	return true
}

// activeMembers leaves out the graphs that are closed, unless all are.
func (t *Training) activeMembers() []*Member {
	if len(t.members) == 1 {
		return t.members
	}
	active := slices.DeleteFunc(slices.Clone(t.members), func(m *Member) bool { return m.Owner.IsClosed() || m.Owner.IsDropped() })
	if len(active) == 0 {
		return t.members
	}
	return active
}

// Params returns each parameter once. The caller must not change the list.
func (t *Training) Params() []*Param {
	return collect(t.activeMembers(), func(m *Member) []*Param { return m.Params })
}

// Norms is like Params.
func (t *Training) Norms() []*Norm {
	return collect(t.activeMembers(), func(m *Member) []*Norm { return m.Norms })
}

func collect[T comparable](members []*Member, list func(*Member) []T) (all []T) {
	if len(members) == 1 {
		return list(members[0])
	}
	seen := map[T]bool{}
	for _, m := range members {
		for _, item := range list(m) {
			if !seen[item] {
				seen[item] = true
				all = append(all, item)
			}
		}
	}
	return all
}

// Scaler returns nil if the loss is not scaled. Progress must be locked while it is used.
func (t *Training) Scaler() *scaler.Scaler {
	if t.Scaling.Default {
		return &t.Progress.Scaler
	}
	return t.Scaling.Own
}

// Scale is the loss scale of the next run.
func (t *Training) Scale() float64 {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	return t.scale()
}

func (t *Training) scale() float64 {
	if !t.Scaling.IsOn() {
		return 1
	}
	return t.Scaler().Scale()
}

// Key is the random key of the next run.
func (t *Training) Key() [2]uint32 {
	const apart = 0x9e3779b97f4a7c15 // so that no rank has the numbers of a neighbouring seed
	t.Progress.Lock()
	defer t.Progress.Unlock()
	return RandomKey(t.Progress.Seed+apart*uint64(t.Shard.Rank), t.Progress.Draws)
}

// Moves returns the nodes that were moved so far.
func (t *Training) Moves() Moves {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	return t.Progress.Moves
}

// Move adds to them.
func (t *Training) Move(more Moves) {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Moves = t.Progress.Moves.Union(more)
}

// Schedule returns that of the checks of a graph.
func (t *Training) Schedule(graph string) check.Schedule {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	return t.Progress.Checks[graph]
}

// MakeChecksDue is for all graphs of the training.
func (t *Training) MakeChecksDue() {
	t.Progress.Lock()
	all := maps.Clone(t.Progress.Checks)
	t.Progress.Unlock()
	for _, graph := range slices.Sorted(maps.Keys(all)) {
		s := all[graph]
		s.Next = min(s.Next, s.Runs)
		t.SetSchedule(graph, s)
	}
}

// SetSchedule changes that of a graph.
func (t *Training) SetSchedule(graph string, s check.Schedule) {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Checks.Set(graph, s)
	if !t.Shard.IsWhole() && !slices.Contains(t.Scheduled, graph) {
		t.Scheduled = append(t.Scheduled, graph)
	}
}

// Counts returns those so far.
func (t *Training) Counts() Counts {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	return t.Progress.Counts
}

// IsNew reports whether the training has neither run nor been given any progress.
func (t *Training) IsNew() bool { return !t.Ran && !t.settled }

// CarryOn makes the model's earlier progress this training's, unless that has its own.
func (t *Training) CarryOn(earlier *Progress) {
	if !t.settled && earlier != t.Progress {
		earlier.absorb(t.Progress, t.WindowRuns)
		t.Progress = earlier
	}
	t.settled = true
}

// Restart begins the counts, the scale and the random numbers anew.
func (t *Training) Restart(seed uint64) {
	metadata := t.Progress.Metadata
	t.Progress, t.tentative = NewProgress(seed), nil
	t.Progress.Metadata = metadata
}

// EndStreak forgets the latest skips in a row.
func (t *Training) EndStreak() {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Streak = 0
}

// AwaitsClaim reports whether a checkpoint has state for a solver that has not stepped yet.
func (t *Training) AwaitsClaim() bool { return len(t.unclaimed()) > 0 }

// IsSettled reports whether the training has had a step of ours, a checkpoint or its model's progress.
func (t *Training) IsSettled() bool { return t.settled }

// SetSeed changes the seed of the random numbers.
func (t *Training) SetSeed(seed uint64) {
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Seed = seed
}

// Detached returns scaling that starts like s, and leaves the user's scaler alone.
func (s Scaling) Detached() Scaling {
	if s.Own != nil {
		copied := *s.Own
		s.Own = &copied
	}
	return s
}
