package cpu

import (
	"sync/atomic"
	"time"

	"github.com/ampgorgonia/amp/internal/cores"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/simulation"
)

// recording is nil but within Record.
var recording atomic.Pointer[simulation.Trace]

// Record runs f on one thread, with its steps cut as for some number, and times each task. Nothing else
// may use the CPU's device meanwhile.
func (b *backend) Record(threads int, f func() error) (simulation.Trace, error) {
	defer cores.Pretend(threads)()
	trace := simulation.Trace{Threads: threads}
	recording.Store(&trace)
	defer recording.Store(nil)
	start := time.Now()
	err := f()
	trace.Serial += time.Since(start)
	return trace, err
}

// record runs the steps in turn.
func (p *section) record(w *worker, slots kernel.Slots, trace *simulation.Trace) (failedAt int, err error) {
	if p.schedule != nil {
		p.schedule.order.Update(slots)
	}
	defer leaveOut(&trace.Serial, time.Now())
	defer func() { w.record = nil }()
	steps := make([]simulation.Step, len(p.steps))
	for i, step := range p.steps {
		w.record = &steps[i]
		start := time.Now()
		if err := step.run(w, slots); err != nil {
			return i, err
		}
		w.record.Serial += time.Since(start)
		w.record.Bytes = p.bytes[i]
		if p.schedule != nil {
			w.record.Then = p.schedule.order.After[i]
		} else if i+1 < len(steps) {
			w.record.Then = []int32{int32(i + 1)}
		}
	}
	trace.Runs = append(trace.Runs, steps)
	return 0, nil
}

// leaveOut takes the time since start off a total that will come to include it.
func leaveOut(total *time.Duration, start time.Time) { *total -= time.Since(start) }

func (w *worker) timeTasks(j job, tasks int) {
	w.backend.set.Use(func() {
		start := time.Now()
		defer leaveOut(&w.record.Serial, start)
		times, threads := make([]time.Duration, tasks), min(tasks, w.threads)
		before := time.Since(start)
		for i := range tasks {
			if i*threads/tasks != (i-1)*threads/tasks { // another thread would have kept nothing from the last task
				w.filterBlock = filterBlock{}
			}
			j.task(&w.scratch, i)
			after := time.Since(start)
			times[i], before = after-before, after
		}
		w.record.Jobs = append(w.record.Jobs, times)
	})
}
