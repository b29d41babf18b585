package cpu

import (
	"math/bits"
	"runtime"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/simulation"
)

// job is work in independent tasks. Which thread runs a task never changes its result.
type job interface {
	task(s *scratch, index int)
}

// taskFunc is a job that is a function.
type taskFunc func(s *scratch, index int)

func (f taskFunc) task(s *scratch, index int) { f(s, index) }

// linePadding keeps what different threads write out of each other's cache lines.
type linePadding [128]byte

// team is a caller and the helpers that the pool has dealt it. Any of them may start a step that is
// ready, and then posts that step's jobs for all. It waits only for tasks that have begun, so a helper
// that gets no processor holds nothing up.
type team struct {
	caller worker
	size   atomic.Int32
	// steps is nil but while a schedule runs.
	steps atomic.Pointer[schedule]
	_     linePadding
	// news counts the times that there was new work, and demand is the number of threads that it could use.
	news   atomic.Uint32
	demand atomic.Int32
	// posters has a bit for each worker whose job may have tasks left.
	posters [maxThreads / 64]atomic.Uint64
	_       linePadding
}

// worker is one thread.
type worker struct {
	scratch
	team *team
	// number is a helper's in the pool, and seat its place in the team. Both are 0 for the caller.
	number, seat int
	// backend and threads are those of the step that it runs. That is cut for so many threads, however many the team has now.
	backend *backend
	threads int
	posted  posting
	// record is nil unless the step's tasks are being timed.
	record *simulation.Step
}

// posting is a job that others can help with.
type posting struct {
	job     job
	backend *backend
	failure atomic.Pointer[error]
	threads atomic.Int32
	_       linePadding
	pending atomic.Int64
	_       linePadding
	shares  [maxThreads]share
}

// share is the tasks that one thread takes first, so that it meets the same data step after step.
type share struct {
	span atomic.Uint64 // next<<32 | end
	// hasOwner says that a thread has come for it. That is another if its own is busy elsewhere.
	hasOwner atomic.Bool
	_        [116]byte
}

func (s *share) adopt() bool { return !s.hasOwner.Load() && !s.hasOwner.Swap(true) }

// take claims the share's first task for its owner, or its last for a thread that has run out.
func (s *share) take(own bool) (int, bool) {
	for {
		span := s.span.Load()
		next, end := span>>32, span&(1<<32-1)
		switch {
		case next == end:
			return 0, false
		case own && s.span.CompareAndSwap(span, span+1<<32):
			return int(next), true
		case !own && s.span.CompareAndSwap(span, span-1):
			return int(end - 1), true
		}
	}
}

// parallel runs a job outside any sequence.
func (b *backend) parallel(j job, tasks int) {
	w := b.join()
	defer w.leave()
	w.parallel(j, tasks)
}

// parallel returns when the team has run all tasks.
func (w *worker) parallel(j job, tasks int) {
	t, p := w.team, &w.posted
	threads := min(tasks, int(t.size.Load()))
	switch {
	case w.record != nil:
		w.timeTasks(j, tasks)
		return
	case threads <= 1:
		w.backend.set.Use(func() {
			for i := range tasks {
				j.task(&w.scratch, i)
			}
		})
		return
	}
	p.job, p.backend = j, w.backend
	p.pending.Store(int64(tasks))
	p.threads.Store(int32(threads))
	for i := range threads {
		p.shares[i].hasOwner.Store(false)
		p.shares[i].span.Store(uint64(i*tasks/threads)<<32 | uint64((i+1)*tasks/threads))
	}
	posters, bit := &t.posters[w.number/64], uint64(1)<<(w.number%64)
	posters.Or(bit)
	wanted := threads
	if t.steps.Load() != nil { // whose demand counts this thread
		wanted--
	}
	t.offer(wanted)
	w.runTasks(p, never)
	posters.And(^bit)
	t.demand.Add(int32(-wanted))
	await(func() bool { return p.pending.Load() == 0 })
	p.job = nil
	if failure := p.failure.Swap(nil); failure != nil {
		panic(*failure)
	}
}

// offer tells the helpers of new work for so many more threads.
func (t *team) offer(threads int) {
	demand := t.demand.Add(int32(threads))
	t.news.Add(1)
	workers.rouse(t, int(min(demand, t.size.Load())))
}

func never() bool { return false }

// await spins, for work that another thread has begun.
func await(done func() bool) {
	for spins := 1; !done(); spins++ {
		if spins%(1<<15) == 0 {
			runtime.Gosched()
			yieldCore()
		}
	}
}

// work returns when it finds no more, or must stop. It would rather start a step than help with one, whose poster might then wait for it.
func (w *worker) work(mustStop func() bool) {
	for t := w.team; !mustStop(); {
		if s := t.steps.Load(); s != nil && s.runReady(w, mustStop) {
			continue
		}
		if !w.help(t, mustStop) {
			return
		}
	}
}

// help reports whether it has found a task.
func (w *worker) help(t *team, mustStop func() bool) bool {
	for word := range t.posters {
		for set := t.posters[word].Load(); set != 0; set &= set - 1 {
			if w.runTasks(t.posting(64*word+bits.TrailingZeros64(set)), mustStop) {
				return true
			}
		}
	}
	return false
}

func (t *team) posting(number int) *posting {
	if number == 0 {
		return &t.caller.posted
	}
	return &workers.helpers[number].Load().posted
}

// runTasks reads the job only once it has a task, since the poster may have gone on to another before that.
func (w *worker) runTasks(p *posting, mustStop func() bool) (hasFound bool) {
	threads, tried, owns := int(p.threads.Load()), 0, false
	next := func() (int, bool) {
		for ; tried < threads && !mustStop(); tried, owns = tried+1, false {
			from := &p.shares[(w.seat+tried)%threads]
			owns = owns || from.adopt()
			if index, ok := from.take(owns); ok {
				return index, true
			}
		}
		return 0, false
	}
	index, ok := next()
	if !ok {
		return false
	}
	done := int64(0)
	p.backend.set.Use(func() {
		for ; ok; index, ok = next() {
			p.runTask(&w.scratch, index)
			done++
		}
	})
	p.pending.Add(-done)
	return true
}

// runTask hands a panic to the job's poster, since in a helper it would end the program.
func (p *posting) runTask(s *scratch, index int) {
	defer func() {
		if r := recover(); r != nil {
			failure := bug.Error(r)
			p.failure.Store(&failure)
		}
	}()
	p.job.task(s, index)
}
