package cpu

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// spinTime is how long an idle helper looks for work before it sleeps. Waking one takes longer
// than many steps do.
const spinTime = 200 * time.Microsecond

const maxThreads = 256

// job is work in independent tasks. Which thread runs a task never changes its result.
type job interface {
	task(s *scratch, index int)
}

// share is the tasks that one thread takes first, so that it meets the same data step after step.
type share struct {
	span atomic.Uint64 // next<<32 | end
	_    [120]byte
}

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

type helper struct {
	asleep atomic.Bool
	wake   chan struct{}
}

// pool runs one job at a time. Its caller works too, and waits only for tasks that have begun, so a
// helper that gets no processor holds nothing up.
type pool struct {
	owner   sync.Mutex
	helpers []*helper
	scratch scratch
	job     job
	failure atomic.Pointer[error]
	threads atomic.Int32
	started atomic.Uint32
	_       [128]byte
	pending atomic.Int64
	_       [128]byte
	shares  [maxThreads]share
}

var (
	workers   pool
	scratches = sync.Pool{New: func() any { return new(scratch) }}
)

func (b *backend) threadCount() int {
	return min(cores.Count(), cmp.Or(b.threadLimit, maxThreads), maxThreads)
}

// parallel runs the tasks of j. While another goroutine has the pool, the caller runs them alone.
func (b *backend) parallel(j job, tasks int) {
	// A machine on one thread leaves the pool to others.
	if b.threadLimit == 1 || !workers.owner.TryLock() {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		serial(j, tasks, s)
		return
	}
	defer workers.owner.Unlock()
	if tasks == 1 {
		serial(j, tasks, &workers.scratch)
		return
	}
	workers.run(j, tasks, min(tasks, b.threadCount()))
}

func serial(j job, tasks int, s *scratch) {
	simd.FlushSubnormals(func() {
		for i := range tasks {
			j.task(s, i)
		}
	})
}

func (p *pool) run(j job, tasks, threads int) {
	for len(p.helpers) < threads-1 {
		h := &helper{wake: make(chan struct{}, 1)}
		p.helpers = append(p.helpers, h)
		go p.help(h, len(p.helpers))
	}
	p.job = j
	p.pending.Store(int64(tasks))
	p.threads.Store(int32(threads))
	for i := range threads {
		p.shares[i].span.Store(uint64(i*tasks/threads)<<32 | uint64((i+1)*tasks/threads))
	}
	p.started.Add(1)
	for _, h := range p.helpers[:threads-1] {
		if h.asleep.Load() && h.asleep.CompareAndSwap(true, false) {
			h.wake <- struct{}{}
		}
	}
	p.work(&p.scratch, 0)
	for spins := 1; p.pending.Load() > 0; spins++ {
		if spins%(1<<16) == 0 {
			runtime.Gosched()
			yieldCore()
		}
	}
	p.job = nil
	if failure := p.failure.Swap(nil); failure != nil {
		panic(*failure)
	}
}

func (p *pool) work(s *scratch, thread int) {
	threads, done := int(p.threads.Load()), int64(0)
	simd.FlushSubnormals(func() {
		for i := range threads {
			for from := &p.shares[(thread+i)%threads]; ; done++ {
				index, ok := from.take(i == 0)
				if !ok {
					break
				}
				p.runTask(s, index)
			}
		}
	})
	p.pending.Add(-done)
}

// runTask hands a panic to the job's caller, since in a helper it would end the program.
func (p *pool) runTask(s *scratch, index int) {
	defer func() {
		if r := recover(); r != nil {
			failure := bug.Error(r)
			p.failure.Store(&failure)
		}
	}()
	p.job.task(s, index)
}

func (p *pool) help(h *helper, thread int) {
	var s scratch
	for lastNeeded := time.Now(); ; {
		seen := p.started.Load()
		if thread < int(p.threads.Load()) {
			p.work(&s, thread)
			lastNeeded = time.Now()
		}
		if p.spin(seen, lastNeeded) {
			continue
		}
		h.asleep.Store(true)
		if p.started.Load() == seen || !h.asleep.CompareAndSwap(true, false) {
			<-h.wake
		}
	}
}

// spin reports whether another job started within spinTime of since.
func (p *pool) spin(seen uint32, since time.Time) bool {
	for time.Since(since) < spinTime {
		for range 1 << 10 {
			if p.started.Load() != seen {
				return true
			}
		}
		if time.Since(since) > spinTime/10 {
			yieldCore()
		}
	}
	return false
}

// taskFunc is a job that is a function.
type taskFunc func(s *scratch, index int)

func (f taskFunc) task(s *scratch, index int) { f(s, index) }
