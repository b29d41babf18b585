package engine

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Run says what becomes of one run.
type Run struct {
	// Values returns the memory for the published values. It is called once the inputs have been read.
	Values func() ([]mem.Buffer, error)
	// Stepped says that a step of ours will follow. Otherwise the run counts as a step.
	Stepped bool
	// CannotSkip says that the program may step whatever comes out. So a run that a lower scale
	// would cure is repeated, and one that stays faulty is no error.
	CannotSkip bool
	// Together says that the other ranks run too.
	Together bool
}

// Outcome is what a run has found.
type Outcome struct {
	// Ended says that the values are there, whatever error has come with them.
	Ended bool
	// Faulty is the parameters whose gradients were not finite, and were set to zero.
	Faulty []*state.Param
	// InARow counts the latest runs that had any. Warn says that it is time to tell the user, whom no
	// error may ever tell.
	InARow int
	Warn   bool
}

// running is a run in progress.
type running struct {
	*Session
	Run
	Outcome
	values []mem.Buffer
	// shared is the half parameters whose gradient gets this run's share alone, to be added to their sums.
	shared []*state.Param
	// scaleIsCause, unless nil, holds the gradients that would be finite at a lower scale.
	scaleIsCause func(*state.Param) bool
	// calls is those of the foreign ops before the run was repeated, if they were recorded.
	calls []*foreignCall
	// rehearsing says that the run sends the ranks no gradients, since it could not take them back. Another follows its check.
	rehearsing bool
	checking
	earlier
}

// Run computes the graph, adds to the gradients, and moves the batch norms' statistics.
func (s *Session) Run(how Run) (Outcome, error) {
	r := &running{Session: s, Run: how}
	defer func() { s.detached = nil }()
	if err := r.prepare(); err != nil {
		return Outcome{}, err
	}
	t := s.trainer
	t.BeginRun(how.Stepped)
	t.WindowRuns++
	if err := r.computeTogether(); err != nil {
		t.WindowRuns--
		return Outcome{}, errors.Join(err, t.AbandonGradients(t.residence, how.Together))
	}
	r.Ended = true
	if how.Stepped || len(s.current.Module.Gradients) == 0 {
		return r.Outcome, nil
	}
	scale := t.Scale()
	t.CountAsStep(len(r.Faulty) > 0)
	if how.CannotSkip {
		return r.Outcome, nil
	}
	return r.Outcome, t.checkStreak(t.Counts().Streak, scale)
}

// prepare changes no state, so a run that fails here leaves no trace.
func (r *running) prepare() (err error) {
	if err := r.Refresh(); err != nil {
		return err
	}
	if err := r.bindInputs(r.current); err != nil {
		return err
	}
	if err := r.detachInputs(); err != nil {
		return err
	}
	r.values, err = r.Values()
	r.planCheck()
	r.rehearsing = r.due && r.current.hasShardedGradients()
	return err
}

// computeTogether averages the gradients if a step is likely to follow.
func (r *running) computeTogether() error {
	t := r.trainer
	err := r.prepareSums()
	if r.Together {
		t.Unaveraged = true
	}
	alone := func() error {
		if err != nil {
			return err
		}
		return r.judgeAfter(r.compute())
	}
	// Ranks that have received a part of a run's gradients must learn how it has ended.
	if !r.Together || !r.expectsStep() && !r.current.hasShardedGradients() {
		return alone()
	}
	exchange := t.Team.NewExchange()
	if err != nil || !r.canOverlap() {
		return r.withOthersFaults(func() error { return exchange.AfterRun(alone()) })
	}
	var finish func() error
	r.afterStep, finish = exchange.DuringRun(r.current.lastStepOf)
	err = r.runOnce()
	r.afterStep = nil
	if err := finish(); err != nil {
		return err
	}
	if err == nil {
		err = r.repeat()
	}
	return r.withOthersFaults(func() error { return exchange.Conclude(r.judgeAfter(err)) })
}

// withOthersFaults adds the gradients that conclude finds to be faulty on other ranks.
func (r *running) withOthersFaults(conclude func() error) error {
	before := map[*state.Param]bool{}
	for _, g := range r.current.Module.Gradients {
		before[g.Param] = g.Param.Faulty && !g.Param.Replaced
	}
	err := conclude()
	for _, g := range r.current.Module.Gradients {
		if p := g.Param; p.Faulty && !before[p] && !slices.Contains(r.Faulty, p) {
			r.Faulty = append(r.Faulty, p)
		}
	}
	return err
}

// canOverlap reports whether a gradient is final once its last kernel has run.
func (r *running) canOverlap() bool {
	hasSum := func(g GradientPort) bool { return g.Param.Sum.IsBound() }
	return r.current.AfterStep != nil && !r.mayRepeat() && !slices.ContainsFunc(r.current.Module.Gradients, hasSum)
}

func (c *Compiled) lastStepOf(p *state.Param) int {
	if c.lastSteps == nil {
		byPort := c.LastSteps()
		c.lastSteps = map[*state.Param]int{}
		for _, g := range c.Module.Gradients {
			c.lastSteps[g.Param] = byPort[g.Port]
		}
	}
	return c.lastSteps[p]
}

// mayRepeat reports whether the run must be ready to be repeated. Any other is repeated only after an Inf or a NaN,
// when the step that follows can be skipped.
func (r *running) mayRepeat() bool {
	checks := r.current.checks
	return r.due || checks != nil && (!r.Stepped || len(checks.Regions) > 0) || r.CannotSkip && r.trainer.Scaling.IsOn()
}

func (r *running) compute() error {
	if err := r.keepGradients(); err != nil {
		return err
	}
	if err := r.runOnce(); err != nil {
		return err
	}
	return r.repeat()
}

func (r *running) runOnce() error {
	if r.due || r.calls != nil {
		r.current.foreign.recordRepeat(r.calls)
	}
	if err := r.bindOutputs(); err != nil {
		return err
	}
	t := r.trainer
	if !t.IsResident() || t.Team != nil || !r.expectsStep() || len(r.current.Module.Gradients) == 0 {
		return r.current.run(r.Together && !r.rehearsing)
	}
	r.measured = r.measured[:0]
	for _, g := range r.current.Module.Gradients {
		r.measured = append(r.measured, r.target(g.Param))
	}
	return t.onDevice.runAndMeasure(r.current.Program, r.measured)
}

// expectsStep guesses that one follows if the window is as long as the last. A wrong guess costs only time.
func (r *running) expectsStep() bool {
	return !r.Stepped || r.trainer.WindowRuns >= r.trainer.UsualRuns
}

// repeat is the one loop that repeats a run. It goes on for as long as a remedy has changed something.
func (r *running) repeat() error {
	for {
		changed, err := r.lowerScale()
		if !changed && err == nil {
			changed, err = r.check()
		}
		r.calls = r.current.foreign.calls
		r.current.foreign.forget()
		if err != nil || !changed && !r.rehearsing {
			return err
		}
		if err := errors.Join(r.restoreGradients(), r.Refresh()); err != nil {
			return err
		}
		if err := r.bindInputs(r.current); err != nil {
			return err
		}
		r.rehearsing = r.rehearsing && changed
		if err := r.runOnce(); err != nil || !changed {
			r.current.foreign.forget()
			return err
		}
	}
}

func (r *running) judgeAfter(err error) error {
	if err != nil {
		return err
	}
	return r.judge()
}

// judge records a run that has been computed, and what was not finite in it.
func (r *running) judge() error {
	c, t := r.current, r.trainer
	if err := r.finishSums(); err != nil {
		return err
	}
	t.Latest.Loss, t.Narrowed = c.cost(), c.Narrowed
	r.forgetReplacedFaults()
	err := r.checkWatches()
	if err == nil {
		err = r.recordFaults()
	}
	t.CountRun()
	r.countForChecks()
	if err != nil || len(r.Faulty) > 0 && len(r.Faulty) == len(c.Module.Gradients) {
		return err
	}
	for i, n := range c.Module.Norms {
		if c.batches[i].Finite() {
			t.ChangeStatistics(n.Norm, func() { n.Norm.Statistics().Blend(c.batches[i], n.Momentum) })
		}
	}
	return nil
}

func (r *running) forgetReplacedFaults() {
	for _, g := range r.current.Module.Gradients {
		if g.Param.Replaced {
			g.Param.Faulty = false
		}
	}
	if r.trainer.TooLarge && !r.trainer.HasFaults() {
		r.trainer.TooLarge = false
	}
}

func (r *running) recordFaults() error {
	t := r.trainer
	r.Faulty = r.current.faultyParams()
	if len(r.Faulty) == 0 {
		r.faultyRuns = 0
		return r.giveUpLost()
	}
	r.faultyRuns++
	r.InARow = r.faultyRuns
	// A step may leave out the faulty gradients, and then no skip tells of them.
	mayPass := r.CannotSkip || len(r.Faulty) < len(r.current.Module.Gradients)
	err := r.investigate(mayPass && isPowerOfTwo(r.faultyRuns))
	for _, p := range r.Faulty {
		err = errors.Join(err, t.MarkFaulty(t.residence, p))
	}
	return errors.Join(err, r.giveUpLost())
}

// isPowerOfTwo picks the first of a streak of bad runs, and ever fewer of the later ones.
func isPowerOfTwo(streak int) bool { return bits.OnesCount(uint(streak)) == 1 }
