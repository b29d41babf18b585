package parallel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// The mean of a mean and further gradients is the mean of all, so gradients that add up can be exchanged
// at any time. One that each run replaces cannot: when one rank runs again, the others need their own back.

// share is what this rank's latest run gave for such a gradient.
type share struct {
	elements mem.Buffer
	faulty   bool
}

// Exchange is one averaging of the gradients.
type Exchange struct {
	*Team
	members []*state.Param
	// afterOwnRun is false if this rank only helps others that have run.
	afterOwnRun bool
	// lines is what must be equal on all ranks.
	lines []string
}

// NewExchange returns the exchange that follows the next run.
func (t *Team) NewExchange() *Exchange { return t.newExchange(true) }

func (t *Team) newExchange(afterOwnRun bool) *Exchange {
	e := &Exchange{Team: t, members: t.members(), afterOwnRun: afterOwnRun}
	for _, p := range e.members {
		var sample uint32 // which shows a weight that one rank has loaded or edited alone
		if p.Weight.Shard.IsWhole() {
			sample = p.Weight.Sample()
		}
		e.lines = append(e.lines, fmt.Sprintf("%s, with the checksum %08x and a gradient of %v", describe(p.Weight), sample, p.Gradient.Home().Type))
	}
	for _, n := range t.training.Norms() {
		e.lines = append(e.lines, describe(n.Running[state.Mean]))
	}
	return e
}

// AfterRun exchanges the gradients of a run that has ended, with the given error.
func (e *Exchange) AfterRun(own error) error {
	if _, err := e.Meet(cluster.Average); err != nil {
		return err
	}
	return e.complete(own)
}

func (e *Exchange) complete(own error) error {
	if err := e.compare(); err != nil {
		return err
	}
	return e.Conclude(errors.Join(own, e.average(func(int) {})))
}

// DuringRun exchanges each bucket as soon as the run has finished its gradients. The run calls progress
// after each step, and lastStep tells which finishes a gradient. finish waits for the end; Conclude follows.
func (e *Exchange) DuringRun(lastStep func(*state.Param) int) (progress func(step int), finish func() error) {
	ready, released := make(chan struct{}, len(e.members)), 0
	progress = func(step int) {
		for ; released < len(e.members) && lastStep(e.members[released]) <= step; released++ {
			ready <- struct{}{}
		}
	}
	done := make(chan error)
	e.SetBackground(true)
	go func() { done <- e.inTurn(ready) }()
	return progress, func() error {
		close(ready)
		e.SetBackground(false)
		return <-done
	}
}

// inTurn gets a signal for each gradient that is ready.
func (e *Exchange) inTurn(ready <-chan struct{}) error {
	if _, err := e.Meet(cluster.Average); err != nil {
		return err
	}
	if err := e.compare(); err != nil {
		return err
	}
	arrived := 0
	return e.average(func(index int) {
		for ; arrived <= index; arrived++ {
			<-ready
		}
	})
}

func (e *Exchange) compare() error {
	if err := e.Same(e.lines); err != nil {
		return fmt.Errorf("the ranks' weights differ: %w; change weights alike on all ranks, and if that is data, %s", err, nameTheWeights)
	}
	return nil
}

// average calls await before it touches the gradients up to an index.
func (e *Exchange) average(await func(index int)) error {
	err := e.widen(await)
	if err := e.checkHalf(err); err != nil {
		return err
	}
	whole := slices.DeleteFunc(slices.Clone(e.members), (*state.Param).IsSharded) // the runs have reduced the others
	homes := make([]mem.View, len(whole))
	for i, p := range whole {
		homes[i] = p.Exact().Home()
	}
	host := e.Residence.Host().WithThreads(1) // the others are busy with the backward pass
	err = e.Residence.Edit(homes, func(gradients []mem.Buffer) {
		prepared := 0
		e.Average(host, gradients, func(index int) {
			await(index)
			for ; prepared <= index; prepared++ {
				e.keepShare(whole[prepared], gradients[prepared])
			}
		})
	})
	for _, p := range whole {
		p.Cleared = false
		if p.Sum.IsBound() {
			err = errors.Join(err, p.ShowSum(e.Residence))
		}
	}
	return err
}

func (e *Exchange) hasHalf() bool {
	return slices.ContainsFunc(e.members, func(p *state.Param) bool { return p.Gradient.Type.IsHalf() })
}

func (e *Exchange) checkHalf(own error) error {
	if !e.hasHalf() {
		return nil
	}
	return e.Check(own)
}

// widen gives each half gradient an fp32 sum, if any rank has one for it.
func (e *Exchange) widen(await func(index int)) error {
	if !e.hasHalf() {
		return nil
	}
	own := make([]bool, len(e.members))
	for i, p := range e.members {
		own[i] = p.Sum.IsBound()
	}
	all, err := cluster.Gather(e.Group, own)
	for i, p := range e.members {
		if own[i] && p.IsSharded() { // which the program cannot have changed
			continue
		}
		if err == nil && slices.ContainsFunc(all, func(wide []bool) bool { return wide[i] }) {
			await(len(e.members) - 1)
			err = p.Widen(e.Residence)
		}
	}
	return err
}

// keepShare copies the gradient of this rank's run, or puts that copy back.
func (e *Exchange) keepShare(p *state.Param, gradient mem.Buffer) {
	kept := e.own[p]
	switch {
	case !p.Replaced:
		delete(e.own, p)
	case e.afterOwnRun:
		if kept == nil || kept.elements.Size() != gradient.Size() {
			kept = &share{elements: mem.Alloc(gradient.Type, gradient.Len)}
			e.own[p] = kept
		}
		copy(mem.As[byte](kept.elements), mem.As[byte](gradient))
	case kept != nil && e.training.Open:
		e.Residence.Host().Copy(gradient.Whole(), kept.elements.Whole())
		p.Faulty = kept.faulty
	}
}

// Conclude makes the ranks' states equal, once their gradients are. It takes any error of this rank's.
func (e *Exchange) Conclude(own error) error {
	for p, kept := range e.own {
		if e.afterOwnRun {
			kept.faulty = p.Faulty
		}
	}
	e.training.Unaveraged = false
	if err := e.Agree(own); err != nil {
		return err
	}
	if !e.training.Eval {
		e.averageStatistics()
	}
	e.noteGradients()
	return nil
}

// averageStatistics gives the batch norms the mean of all ranks' running statistics.
func (t *Team) averageStatistics() {
	host, norms := t.Residence.Host(), t.training.Norms()
	var widened []mem.Buffer
	for _, n := range norms {
		for _, statistic := range n.Statistics() {
			// In fp32, the mean of three equal numbers can be another.
			wide := mem.Alloc(mem.F64, statistic.Len)
			host.Copy(wide.Whole(), statistic.Whole())
			widened = append(widened, wide)
		}
	}
	t.Average(host, widened, func(int) {})
	for i, n := range norms {
		t.training.ChangeStatistics(n, func() {
			for part, statistic := range n.Statistics() {
				host.Copy(statistic.Whole(), widened[2*i+part].Whole())
			}
		})
	}
}

// MeetAveraged waits until all ranks have come for the same purpose, with their gradients averaged.
// It goes on waiting for a rank whose run has failed, since that has yet to make this call.
func (t *Team) MeetAveraged(purpose cluster.Purpose) error {
	var failure *rankError
	for {
		own := purpose
		if t.training.Unaveraged {
			own = cluster.Average
		}
		next, err := t.Meet(own)
		if err != nil && failure != nil {
			return errors.Join(failure, err)
		}
		if err != nil || next == purpose {
			return err
		}
		if err = t.newExchange(t.training.Unaveraged).complete(nil); err == nil {
			continue
		}
		lost := t.training.AbandonGradients(t.Residence, true)
		if !errors.As(err, &failure) {
			return errors.Join(err, lost)
		}
	}
}
