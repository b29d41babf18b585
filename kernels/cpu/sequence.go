package cpu

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/wide"
)

// prepared is a step that is ready to run. It keeps no address after it has.
type prepared struct {
	run func(kernel.Slots) error
	// code is nil for a step that has no instructions.
	code *code
}

type sequence struct{ steps []prepared }

func (b *backend) Load(steps []kernel.Step, _ int, callees kernel.Callees) (kernel.Sequence, error) {
	s := &sequence{make([]prepared, len(steps))}
	for i, step := range steps {
		s.steps[i] = b.prepare(step, callees)
		if s.steps[i].run == nil {
			return nil, &kernel.StepError{Index: i, Err: fmt.Errorf("the CPU cannot run a step of the kind %T", step)}
		}
	}
	return s, nil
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
		return prepared{run: wide.Prepare(step, &b.set.Double, b.wideThreads)}
	case *kernel.Call:
		return prepared{run: prepareCall(step, callees)}
	}
	return prepared{}
}

// wideThreads keeps subnormal numbers, since a float64 program gets gorgonia's range.
func (b *backend) wideThreads(task wide.Task) func(parts int) {
	job := taskFunc(func(s *scratch, index int) {
		simd.KeepSubnormals(func() { task(&s.wide, index) })
	})
	return func(parts int) { b.parallel(job, parts) }
}

func prepareCall(call *kernel.Call, callees kernel.Callees) func(kernel.Slots) error {
	args := make([]mem.Buffer, len(call.Args))
	return func(slots kernel.Slots) error {
		for i, arg := range call.Args {
			args[i] = slots.Buffer(arg)
		}
		defer clear(args)
		return callees.Call(call.Callee, slots.Buffer(call.Result), args)
	}
}

func (s *sequence) Run(slots kernel.Slots) error {
	for i, step := range s.steps {
		if err := step.run(slots); err != nil {
			return &kernel.StepError{Index: i, Err: err}
		}
	}
	return nil
}

// Routines implements kernel.Generated.
func (s *sequence) Routines() (names []string) {
	for _, step := range s.steps {
		if step.code != nil {
			names = append(names, step.code.routines()...)
		}
	}
	return names
}

// Close lets go of the machine code, which the garbage collector frees unless another program has it.
func (s *sequence) Close() { s.steps = nil }
