package state

import (
	"errors"
	"slices"
)

// Window is the runs from one step to the next.
type Window struct {
	// Ran says that there has been a run, and Open that there has been one since the last step.
	Ran, Open bool
	// TooLarge says that the scale has made a gradient overflow, and Cured that the cause of a skip
	// is gone, as when nodes were moved.
	TooLarge, Cured bool
	// Narrowed says that the latest run was in narrower types than were declared.
	Narrowed bool
	// ScaleUpdated says that the scaler has counted this window already.
	ScaleUpdated bool
	// WindowRuns counts the runs since the last step, and UsualRuns those before it.
	WindowRuns, UsualRuns int
	// Unaveraged says that the gradients hold something of this rank alone.
	Unaveraged bool

	// earlierStreak is the streak before this window's step.
	earlierStreak int
}

// tentative is a window whose runs were each counted as a step. If a step of ours follows while the
// weights are as they were, the program has not stepped them, and the window has been open all along.
type tentative struct {
	counts  Counts
	runs    int
	weights []uint32
}

func (w *tentative) hasSample(position int, p *Param) bool {
	return position < len(w.weights) && w.weights[position] == p.Weight.Sample()
}

func (t *Training) sampleWeights() (samples []uint32) {
	for _, p := range t.Params() {
		samples = append(samples, p.Weight.Sample())
	}
	return samples
}

func (t *Training) weightsChanged() bool {
	return t.tentative != nil && !slices.Equal(t.tentative.weights, t.sampleWeights())
}

func (t *Training) mayReopen() bool { return t.tentative != nil && !t.weightsChanged() }

// MayHaveUnknownSolver reports whether the program seems to step the model itself. knowsAny says
// that it has shown us a solver, or the state of one.
func (t *Training) MayHaveUnknownSolver(knowsAny bool) bool {
	// The samples may miss a sparse update.
	manyRuns := t.tentative != nil && t.tentative.runs > 1 && !knowsAny
	return t.ownSteps || t.weightsChanged() || manyRuns
}

// BeginRun opens a window, unless one is open. stepped says that a step of ours will close it.
func (t *Training) BeginRun(stepped bool) {
	if t.weightsChanged() {
		t.tentative, t.ownSteps = nil, true
	}
	if stepped {
		t.Reopen()
	}
	if t.Open {
		return
	}
	t.Open, t.TooLarge, t.Cured, t.ScaleUpdated = true, false, false, false
	if t.tentative != nil {
		return
	}
	clear(t.undo)
	t.Latest.Cause, t.Latest.Culprit = nil, t.Shard.Rank
	for _, p := range t.Params() {
		// A validation run must not hide a fault from the step that is waiting.
		if !t.Eval || p.faultyInEval {
			p.Faulty = false
		}
	}
}

// MarkFaulty sets a gradient that is not finite to zero, and notes that for its step.
func (t *Training) MarkFaulty(r *Residence, p *Param) error {
	p.faultyInEval = t.Eval && (p.faultyInEval || !p.Faulty)
	p.Faulty = true
	return p.Clear(r)
}

// ErrRunsLost comes with the error of a run.
var ErrRunsLost = errors.New("the gradients of the runs since the last step are lost with it, so ampgorgonia.Step skips the next")

// AbandonGradients follows a run that has failed, and may have added a part of its share to them. A step must not go on
// without earlier runs' shares. Only a run with the other ranks can have touched the sharded ones.
func (t *Training) AbandonGradients(r *Residence, withShards bool) (err error) {
	lost := false
	for _, p := range t.Params() {
		switch {
		case p.IsSharded() && !withShards:
		case t.WindowRuns > 0 && !t.Eval && !p.Replaced:
			lost, t.Cured = true, true
			err = errors.Join(err, t.MarkFaulty(r, p))
		default:
			err = errors.Join(err, p.Clear(r))
		}
	}
	if lost {
		return errors.Join(err, ErrRunsLost)
	}
	return err
}

// CountRun records a run that has come to its end.
func (t *Training) CountRun() {
	t.Ran = true
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Draws++
}

// UncountRun takes back the window's only run, so that it can be repeated.
func (t *Training) UncountRun() {
	t.undo.takeBack()
	t.WindowRuns = 0
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Draws--
}

// ChangeStatistics calls write, which changes those of a norm. A skipped step takes that back.
func (t *Training) ChangeStatistics(n *Norm, write func()) { t.undo.record(n, write) }

// CountAsStep ends a run whose gradients the program steps itself, if at all.
func (t *Training) CountAsStep(faulty bool) {
	if t.tentative == nil {
		t.tentative = &tentative{counts: t.Counts(), weights: t.sampleWeights()}
	}
	t.tentative.runs += t.WindowRuns
	t.closeWindow(faulty)
	t.TooLarge = false
}

// Reopen takes back those counts, since a solver has come to step the runs.
func (t *Training) Reopen() {
	if t.tentative == nil {
		return
	}
	t.Progress.Lock()
	defer t.Progress.Unlock()
	t.Progress.Counts = t.tentative.counts
	t.Open, t.ScaleUpdated = true, true
	t.WindowRuns = t.tentative.runs
	t.tentative = nil
}

// EndStep counts a step and moves the scale. If the step is skipped, it takes back what the window's
// runs did to the statistics. Further steps before the next run, such as another solver's, count as the same one.
func (t *Training) EndStep(skipped bool) {
	t.settled, t.ownSteps = true, false
	if !t.Open {
		t.countFurtherStep(skipped)
		return
	}
	if skipped {
		t.undo.takeBack()
	}
	t.closeWindow(skipped)
}

// EndOwnStep counts a step that the program has taken itself, if any run has awaited one.
func (t *Training) EndOwnStep() {
	if t.Open {
		t.closeWindow(t.HasFaults())
	}
}

func (t *Training) countFurtherStep(skipped bool) {
	p := t.Progress
	p.Lock()
	defer p.Unlock()
	if skipped && !p.LastSkipped {
		p.Skipped++
		p.LastSkipped = true
		p.Streak = t.streakAfterSkip()
	}
}

func (t *Training) streakAfterSkip() int {
	if t.Cured {
		return 0
	}
	return t.earlierStreak + 1
}

func (t *Training) closeWindow(skipped bool) {
	p := t.Progress
	p.Lock()
	defer p.Unlock()
	t.Open = false
	t.UsualRuns, t.WindowRuns = t.WindowRuns, 0
	t.earlierStreak = p.Streak
	p.Steps++
	p.LastSkipped = skipped
	p.Streak = 0
	if skipped {
		p.Skipped++
		p.Streak = t.streakAfterSkip()
	}
	p.History.add(Sample{p.Steps, t.scale(), t.Latest.Loss, skipped})
	if s := t.Scaler(); s != nil {
		if t.TooLarge {
			s.Update(false)
		} else if !skipped && !t.ScaleUpdated {
			s.Update(true)
		}
	}
}

// LowerScale records an overflow of a run that is to be repeated. It reports false, and changes nothing,
// if the scale can fall no further.
func (t *Training) LowerScale() bool {
	if !t.ScaleCanFall() {
		return false
	}
	t.Progress.Lock()
	defer t.Progress.Unlock()
	for s, scale := t.Scaler(), t.scale(); s.Scale() == scale; {
		s.Update(false)
	}
	return true
}

// ScaleCanFall reports whether overflows would lower the scale soon.
func (t *Training) ScaleCanFall() bool {
	const patience = 32
	t.Progress.Lock()
	defer t.Progress.Unlock()
	trial := *t.Scaler()
	for range patience {
		trial.Update(false)
	}
	return trial.Scale() < t.scale()
}

// IsAwaitingStep reports whether there has been a run since the last step of ours.
func (t *Training) IsAwaitingStep() bool { return t.Open || t.tentative != nil }

// Inherit gives a new training a copy of its model's progress, which a solver may still replace.
func (t *Training) Inherit(earlier *Progress, withSeed bool) {
	if !t.IsNew() {
		return
	}
	own := t.Progress
	t.Progress = earlier.Clone()
	if own.Metadata != nil {
		t.Progress.Metadata = own.Metadata
	}
	if !withSeed {
		t.Progress.Seed = own.Seed
	}
}
