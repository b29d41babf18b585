package cpu

import (
	"fmt"
	"os"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/order"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/wide"
)

// runner runs a step, with the help of a worker's team. It keeps no address after it has.
type runner func(*worker, kernel.Slots) error

// prepared is a step that is ready to run.
type prepared struct {
	run runner
	// code is nil for a step that has no instructions.
	code *code
}

type sequence struct {
	backend  *backend
	sections []*section
}

// section is steps that may run side by side, or else one call of foreign code. That keeps its turn, and its caller's goroutine.
type section struct {
	first  int
	isCall bool
	steps  []prepared
	// bytes is the size of each step's operands.
	bytes []int
	// schedule is nil if the steps are too small to be worth another thread.
	schedule *schedule
}

func (b *backend) Load(steps []kernel.Step, _ int, callees kernel.Callees) (kernel.Sequence, error) {
	isCall := func(step kernel.Step) bool {
		_, is := step.(*kernel.Call)
		return is
	}
	s := &sequence{backend: b}
	for first, end := 0, 1; first < len(steps); first, end = end, end+1 {
		for end < len(steps) && !isCall(steps[first]) && !isCall(steps[end]) {
			end++
		}
		p := &section{first: first, isCall: isCall(steps[first])}
		for i, step := range steps[first:end] {
			if p.steps = append(p.steps, b.prepare(step, callees)); p.steps[i].run == nil {
				return nil, &kernel.StepError{Index: first + i, Err: fmt.Errorf("the CPU cannot run a step of the kind %T", step)}
			}
		}
		p.plan(b, steps[first:end])
		s.sections = append(s.sections, p)
	}
	return s, nil
}

func (p *section) plan(b *backend, steps []kernel.Step) {
	// leastBytes is what the steps must have on average.
	const leastBytes = 16 << 10
	accesses, total := make([][]order.Access, len(steps)), 0
	p.bytes = make([]int, len(steps))
	for i, step := range steps {
		accesses[i] = order.AccessesOf(step, b)
		for _, a := range accesses[i] {
			p.bytes[i] += a.Used
		}
		total += p.bytes[i]
	}
	if len(steps) > 1 && (total >= leastBytes*len(steps) || strings.Contains(os.Getenv("AMP_DEBUG"), "schedule")) {
		p.schedule = newSchedule(p.steps, order.New(accesses))
	}
}

// prepare returns nothing for a step that it does not know.
func (b *backend) prepare(step kernel.Step, callees kernel.Callees) prepared {
	switch step := step.(type) {
	case *kernel.Fused:
		if step.Product != nil {
			p := newProduct(b, step)
			if run := byWinograd(p, step.Product); run != nil {
				return prepared{run, p.code}
			}
			return prepared{p.run, p.code}
		}
		s := newSweep(b, step)
		return prepared{s.run, s.code}
	case *kernel.Tiled:
		t := newTiled(b, step)
		return prepared{t.run, t.code}
	case *kernel.Pack:
		return prepared{run: b.preparePack(step)}
	case *kernel.Gather:
		return prepared{run: newGather(b, step).run}
	case *kernel.Wide:
		return prepared{run: b.prepareWide(step)}
	case *kernel.Call:
		return prepared{run: prepareCall(step, callees)}
	}
	return prepared{}
}

// prepareWide keeps subnormal numbers, since a float64 program gets gorgonia's range.
func (b *backend) prepareWide(step *kernel.Wide) runner {
	var owner *worker
	run := wide.Prepare(step, &b.set.Double, func(task wide.Task) func(parts int) {
		job := taskFunc(func(s *scratch, index int) {
			simd.KeepSubnormals(func() { task(&s.wide, index) })
		})
		return func(parts int) { owner.parallel(job, parts) }
	})
	return func(w *worker, slots kernel.Slots) error {
		owner = w
		defer func() { owner = nil }()
		return run(slots)
	}
}

func prepareCall(call *kernel.Call, callees kernel.Callees) runner {
	args := make([]mem.Buffer, len(call.Args))
	return func(_ *worker, slots kernel.Slots) error {
		for i, arg := range call.Args {
			args[i] = slots.Buffer(arg)
		}
		defer clear(args)
		return callees.Call(call.Callee, slots.Buffer(call.Result), args)
	}
}

func (s *sequence) Run(slots kernel.Slots) error {
	for _, p := range s.sections {
		if failedAt, err := p.run(s.backend, slots); err != nil {
			return &kernel.StepError{Index: p.first + failedAt, Err: err}
		}
	}
	return nil
}

func (p *section) run(b *backend, slots kernel.Slots) (failedAt int, _ error) {
	if p.isCall { // which leaves the helpers to others, and may itself be a caller
		return 0, p.steps[0].run(nil, slots)
	}
	w := b.join()
	defer w.leave()
	if trace := recording.Load(); trace != nil {
		return p.record(w, slots, trace)
	}
	if p.schedule != nil && w.threads > 1 {
		return p.schedule.run(w, slots)
	}
	for i, step := range p.steps {
		if err := step.run(w, slots); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// Routines implements kernel.Generated.
func (s *sequence) Routines() (names []string) {
	for _, p := range s.sections {
		for _, step := range p.steps {
			if step.code != nil {
				names = append(names, step.code.routines()...)
			}
		}
	}
	return names
}

// Close lets go of the machine code, which the garbage collector frees unless another program has it.
func (s *sequence) Close() { s.sections = nil }
