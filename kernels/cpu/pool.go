package cpu

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ampgorgonia/amp/internal/cores"
)

// spinTime is how long an idle helper looks for work before it sleeps. Waking one takes longer
// than many steps do.
const spinTime = 200 * time.Microsecond

// idleTime is how long a helper sleeps before it gives up its scratch.
const idleTime = 2 * time.Second

const maxThreads = 256

// pool deals the helpers out to the teams, in equal numbers. Callers count as threads, so that there are
// never more at work than cores, unless the callers alone are more.
type pool struct {
	mutex  sync.Mutex
	active []*team
	// spare is the team of a lone caller, which keeps its scratch and its helpers from run to run.
	spare *team
	// helpers is by number. The first is nil, since 0 stands for a team's caller.
	helpers [maxThreads]atomic.Pointer[helper]
	started int
	sizes   []int
}

var (
	workers pool
	teams   = sync.Pool{New: func() any { return new(team) }}
)

// helper is a thread of the pool's.
type helper struct {
	worker
	// assigned is nil while no team needs it. Its seat there is from 1 on.
	assigned     atomic.Pointer[team]
	assignedSeat atomic.Int32
	asleep       atomic.Bool
	wake         chan struct{}
}

// join returns the caller's place in a team of its own, until it leaves.
func (b *backend) join() *worker {
	count := min(cores.Count(), maxThreads)
	p := &workers
	p.mutex.Lock()
	defer p.mutex.Unlock()
	t := p.spare
	if p.spare = nil; t == nil {
		t = teams.Get().(*team)
	}
	t.caller.team, t.caller.backend, t.caller.threads = t, b, min(count, cmp.Or(b.threadLimit, count))
	p.active = append(p.active, t)
	p.deal(count)
	return &t.caller
}

func (w *worker) leave() {
	p, t := &workers, w.team
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.active = slices.DeleteFunc(p.active, func(other *team) bool { return other == t })
	if len(p.active) > 0 {
		p.deal(min(cores.Count(), maxThreads))
	}
	if p.spare == nil {
		p.spare = t
	} else {
		teams.Put(t)
	}
}

// deal gives the teams a helper each in turn, up to their limits.
func (p *pool) deal(count int) {
	p.sizes = resized(p.sizes, len(p.active))
	for i := range p.sizes {
		p.sizes[i] = 1
	}
	dealt, free := 0, count-len(p.active)
	for before := -1; before < dealt; {
		before = dealt
		for i, t := range p.active {
			if dealt < free && p.sizes[i] < t.caller.threads {
				dealt++
				p.helper(dealt).assign(t, p.sizes[i])
				p.sizes[i]++
			}
		}
	}
	for number := dealt + 1; number <= p.started; number++ {
		p.helper(number).assign(nil, 0)
	}
	for i, t := range p.active {
		t.size.Store(int32(p.sizes[i]))
	}
}

// helper starts one if need be.
func (p *pool) helper(number int) *helper {
	if number > p.started {
		h := &helper{worker: worker{number: number}, wake: make(chan struct{}, 1)}
		h.asleep.Store(true)
		p.helpers[number].Store(h)
		p.started = number
		go h.serve()
	}
	return p.helpers[number].Load()
}

// assign writes only what changes, since the helper spins on it.
func (h *helper) assign(t *team, seat int) {
	if h.assigned.Load() != t || int(h.assignedSeat.Load()) != seat {
		h.assignedSeat.Store(int32(seat))
		h.assigned.Store(t)
	}
}

// rouse wakes a team's helpers up to a seat.
func (p *pool) rouse(t *team, seats int) {
	for number := 1; number < maxThreads && seats > 1; number++ {
		h := p.helpers[number].Load()
		if h == nil {
			return
		}
		if h.assigned.Load() != t {
			continue
		}
		if h.asleep.Load() && h.asleep.CompareAndSwap(true, false) {
			h.wake <- struct{}{}
		}
		seats--
	}
}

func (h *helper) serve() {
	<-h.wake
	idle := time.NewTimer(idleTime)
	for lastNeeded := time.Now(); ; {
		t, seen := h.assigned.Load(), uint32(0)
		if t != nil {
			seen = t.news.Load()
			if h.team, h.seat = t, int(h.assignedSeat.Load()); h.seat < int(t.demand.Load()) {
				h.work(h.isReassigned)
				lastNeeded = time.Now()
			}
			h.team = nil
		}
		hasNews := func() bool { return h.assigned.Load() != t || t != nil && t.news.Load() != seen }
		if spin(hasNews, lastNeeded) {
			continue
		}
		h.asleep.Store(true)
		if !hasNews() || !h.asleep.CompareAndSwap(true, false) {
			h.sleep(idle)
		}
	}
}

func (h *helper) sleep(idle *time.Timer) {
	idle.Reset(idleTime)
	select {
	case <-h.wake:
		idle.Stop()
		return
	case <-idle.C:
	}
	h.scratch = scratch{}
	if h.number == 1 { // which any team needs first
		dropCommon() // which attention can make large
	}
	<-h.wake
}

func (h *helper) isReassigned() bool { return h.assigned.Load() != h.team }

// spin reports whether something has happened within spinTime of since.
func spin(happened func() bool, since time.Time) bool {
	for time.Since(since) < spinTime {
		for range 1 << 9 {
			if happened() {
				return true
			}
		}
		if time.Since(since) > spinTime/10 {
			yieldCore()
		}
	}
	return false
}
