// Package simulation tells how long a step of training would take on more cores than are at hand. It replays
// the measured times of its tasks, as the CPU's device would deal them out.
package simulation

import (
	"cmp"
	"slices"
	"time"
)

// Trace is some work, timed on one thread but cut as for many.
type Trace struct {
	Threads int
	// Runs come one after the other.
	Runs [][]Step
	// Serial is the time outside them.
	Serial time.Duration
}

// Step is a kernel.
type Step struct {
	// Jobs come one after the other, and hold the times of their tasks.
	Jobs [][]time.Duration
	// Serial is the time outside them.
	Serial time.Duration
	// Bytes is the size of its operands.
	Bytes int
	// Then is the later steps of the run that wait for this one.
	Then []int32
}

// Signal is the time in which one thread learns of what another has done. A job that threads share takes two, a barrier.
const Signal = time.Microsecond

// Time returns how long the trace would take. Unless it is 0, bandwidth is the bytes a second at which all
// operands would come from memory, with no help from the caches.
func (t Trace) Time(bandwidth float64) time.Duration {
	total := t.Serial
	for _, steps := range t.Runs {
		total += newRun(steps, t.Threads, bandwidth).play()
	}
	return total
}

// run is a replay.
type run struct {
	steps     []progress
	threads   []thread
	bandwidth float64
	// ready is the steps that anyone may start, and open those whose jobs have tasks left.
	ready, open []int32
	// busFree is when the memory has delivered all that was asked of it.
	busFree, end time.Duration
}

type progress struct {
	Step
	waiting int
	// The step is at a task of a job, of which others are running. It was posted, or became ready, at since.
	job, task, running int
	since, jobEnd      time.Duration
	loaded             time.Duration
	owner              int
}

type thread struct {
	// clock is when it looks for work again, unless it is idle.
	clock  time.Duration
	isIdle bool
	// own is the step that it has started, and helping that of the task which it is running. Either may be none.
	own, helping int32
}

const none = -1

func newRun(steps []Step, threads int, bandwidth float64) *run {
	r := &run{steps: make([]progress, len(steps)), threads: make([]thread, threads), bandwidth: bandwidth}
	for i, step := range steps {
		r.steps[i].Step = step
		for _, later := range step.Then {
			r.steps[later].waiting++
		}
		if r.steps[i].waiting == 0 {
			r.ready = append(r.ready, int32(i))
		}
	}
	for i := range r.threads {
		r.threads[i] = thread{clock: min(time.Duration(i), 1) * Signal, own: none, helping: none}
	}
	return r
}

func (r *run) play() time.Duration {
	for {
		next := none
		for i, t := range r.threads {
			if !t.isIdle && (next == none || t.clock < r.threads[next].clock) {
				next = i
			}
		}
		if next == none {
			return r.end
		}
		r.turn(next)
	}
}

// turn lets a thread take its next piece of work.
func (r *run) turn(number int) {
	t := &r.threads[number]
	if t.helping != none {
		r.finishTask(number)
	}
	switch {
	case t.own != none:
		r.goOn(number)
	case len(r.ready) > 0:
		step := slices.Min(r.ready)
		r.ready = slices.DeleteFunc(r.ready, func(other int32) bool { return other == step })
		r.start(number, step)
	case len(r.open) > 0:
		r.takeTask(number, r.open[0])
	default:
		t.isIdle = true
	}
}

func (r *run) start(number int, step int32) {
	t, s := &r.threads[number], &r.steps[step]
	if s.owner != number {
		t.clock = max(t.clock, s.since+Signal)
	}
	t.own, s.owner = step, number
	if r.bandwidth > 0 {
		r.busFree = max(r.busFree, t.clock) + time.Duration(float64(s.Bytes)/r.bandwidth*float64(time.Second))
		s.loaded = r.busFree
	}
	t.clock += s.Serial
}

// goOn is the turn of a step's owner, which helps with no other until that has ended.
func (r *run) goOn(number int) {
	t := &r.threads[number]
	switch s := &r.steps[t.own]; {
	case s.job == len(s.Jobs) && t.clock < s.loaded:
		t.clock = s.loaded
	case s.job == len(s.Jobs):
		r.finishStep(number)
	case s.task == 0 && len(s.Jobs[s.job]) > 0:
		s.since, r.open = t.clock, append(r.open, t.own)
		r.rouse(t.clock, len(s.Jobs[s.job])-1)
		r.takeTask(number, t.own)
	case s.task < len(s.Jobs[s.job]):
		r.takeTask(number, t.own)
	case s.running > 0:
		t.isIdle = true
	default:
		t.clock = max(t.clock, s.jobEnd)
		s.job, s.task = s.job+1, 0
	}
}

func (r *run) takeTask(number int, step int32) {
	t, s := &r.threads[number], &r.steps[step]
	if s.owner != number {
		t.clock = max(t.clock, s.since+Signal)
	}
	t.helping, t.clock = step, t.clock+s.Jobs[s.job][s.task]
	s.running++
	if s.task++; s.task == len(s.Jobs[s.job]) {
		r.open = slices.DeleteFunc(r.open, func(other int32) bool { return other == step })
	}
}

func (r *run) finishTask(number int) {
	t := &r.threads[number]
	s := &r.steps[t.helping]
	t.helping = none
	s.running--
	if s.owner == number {
		return
	}
	s.jobEnd = t.clock + Signal
	if owner := &r.threads[s.owner]; s.running == 0 && owner.isIdle {
		owner.isIdle, owner.clock = false, s.jobEnd
	}
}

// finishStep goes on with the first step that becomes ready.
func (r *run) finishStep(number int) {
	t := &r.threads[number]
	var released []int32
	for _, later := range r.steps[t.own].Then {
		s := &r.steps[later]
		s.since, s.owner = t.clock, number
		if s.waiting--; s.waiting == 0 {
			released = append(released, later)
		}
	}
	t.own, r.end = none, max(r.end, t.clock)
	if len(released) > 0 {
		r.ready = append(r.ready, released[1:]...)
		r.rouse(t.clock, len(released)-1)
		r.start(number, released[0])
	}
}

// rouse tells so many idle threads of new work.
func (r *run) rouse(now time.Duration, count int) {
	for i := range r.threads {
		if t := &r.threads[i]; count > 0 && t.isIdle && t.own == none {
			t.isIdle, t.clock = false, now+Signal
			count--
		}
	}
}

// Median returns the last of some traces of the same work, with the median of each time. That keeps a
// hiccup of the measuring machine from holding up all simulated threads. Traces of another form are left out.
func Median(traces []Trace) Trace {
	last := traces[len(traces)-1]
	var all [][]*time.Duration
	for i := range traces {
		if traces[i].isLike(last) {
			all = append(all, traces[i].times())
		}
	}
	sample := make([]time.Duration, len(all))
	for i, at := range all[len(all)-1] {
		for j, times := range all {
			sample[j] = *times[i]
		}
		slices.SortFunc(sample, cmp.Compare)
		*at = sample[len(sample)/2]
	}
	return traces[len(traces)-1]
}

func (t *Trace) isLike(other Trace) bool {
	likeJobs := func(x, y []time.Duration) bool { return len(x) == len(y) }
	likeSteps := func(x, y Step) bool { return slices.EqualFunc(x.Jobs, y.Jobs, likeJobs) }
	return slices.EqualFunc(t.Runs, other.Runs, func(x, y []Step) bool { return slices.EqualFunc(x, y, likeSteps) })
}

func (t *Trace) times() []*time.Duration {
	all := []*time.Duration{&t.Serial}
	for _, steps := range t.Runs {
		for i := range steps {
			all = append(all, &steps[i].Serial)
			for _, job := range steps[i].Jobs {
				for task := range job {
					all = append(all, &job[task])
				}
			}
		}
	}
	return all
}
