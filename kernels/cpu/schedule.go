package cpu

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/order"
)

// schedule runs steps side by side where their order allows. The results are those of running them in turn.
type schedule struct {
	steps []prepared
	order *order.Order

	// The rest belongs to a run.
	slots kernel.Slots
	team  *team
	// waiting counts what each step still waits for, and ready has a bit for those that anyone may start.
	waiting []atomic.Int32
	ready   []atomic.Uint64
	left    atomic.Int32

	// failedAt is the first step that has failed so far, or their number. Later ones are left out.
	failedAt atomic.Int32
	mutex    sync.Mutex
	failure  error
}

func newSchedule(steps []prepared, o *order.Order) *schedule {
	return &schedule{steps: steps, order: o, waiting: make([]atomic.Int32, len(steps)), ready: make([]atomic.Uint64, ceilDiv(len(steps), 64))}
}

// run returns the failure that running the steps in turn would have met.
func (s *schedule) run(w *worker, slots kernel.Slots) (failedAt int, _ error) {
	t := w.team
	s.order.Update(slots)
	s.slots, s.team, s.failure = slots, t, nil
	s.left.Store(int32(len(s.steps)))
	s.failedAt.Store(int32(len(s.steps)))
	for i, count := range s.order.Before {
		s.waiting[i].Store(count)
	}
	t.steps.Store(s)
	for _, i := range s.order.First[1:] {
		s.release(i)
	}
	t.offer(len(s.order.First))
	s.runFrom(w, s.order.First[0], never)
	for s.left.Load() > 0 {
		seen := t.news.Load()
		w.work(never)
		await(func() bool { return s.left.Load() == 0 || t.news.Load() != seen })
	}
	t.steps.Store(nil)
	s.slots, s.team = nil, nil
	return int(s.failedAt.Load()), s.failure
}

func (s *schedule) release(step int32) { s.ready[step/64].Or(1 << (step % 64)) }

// runReady starts the earliest step that is ready, and reports whether there was one.
func (s *schedule) runReady(w *worker, mustStop func() bool) bool {
	for word := range s.ready {
		for set := s.ready[word].Load(); set != 0; set = s.ready[word].Load() {
			if bit := set & -set; s.ready[word].CompareAndSwap(set, set&^bit) {
				s.runFrom(w, int32(64*word+bits.TrailingZeros64(bit)), mustStop)
				return true
			}
		}
	}
	return false
}

// runFrom goes on with the first step that each one makes ready, whose operands this thread has in its cache.
func (s *schedule) runFrom(w *worker, step int32, mustStop func() bool) {
	t := s.team
	if w != &t.caller {
		// A helper may be so late that the step belongs to another team's run.
		w.team, w.backend, w.threads = t, t.caller.backend, t.caller.threads
	}
	for step != none {
		s.runStep(w, step)
		next, released := int32(none), 0
		for _, later := range s.order.After[step] {
			switch {
			case s.waiting[later].Add(-1) > 0:
			case next == none && !mustStop():
				next = later
			default:
				s.release(later)
				released++
			}
		}
		if next == none {
			t.demand.Add(-1)
		}
		if released > 0 {
			t.offer(released)
		}
		s.left.Add(-1)
		step = next
	}
}

func (s *schedule) runStep(w *worker, step int32) {
	if step > s.failedAt.Load() {
		return
	}
	err := s.attempt(w, step)
	if err == nil {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if step < s.failedAt.Load() {
		s.failedAt.Store(step)
		s.failure = err
	}
}

// attempt makes an error of a panic, which in a helper would end the program.
func (s *schedule) attempt(w *worker, step int32) (err error) {
	defer bug.Recover(&err)
	return s.steps[step].run(w, s.slots)
}
