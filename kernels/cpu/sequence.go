package cpu

import (
	"fmt"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/wide"
)

// sequence is a function for each step. None keeps an address after it has run.
type sequence []func(kernel.Slots) error

func (b *backend) Load(steps []kernel.Step, _ int, callees kernel.Callees) (kernel.Sequence, error) {
	s := make(sequence, len(steps))
	for i, step := range steps {
		s[i] = b.prepare(step, callees)
		if s[i] == nil {
			return nil, &kernel.StepError{Index: i, Err: fmt.Errorf("the CPU cannot run a step of the kind %T", step)}
		}
	}
	return s, nil
}

// prepare returns nil for a step that it does not know.
func (b *backend) prepare(step kernel.Step, callees kernel.Callees) func(kernel.Slots) error {
	switch step := step.(type) {
	case *kernel.Fused:
		if step.Product != nil {
			return newProduct(b, step).run
		}
		if c := newChain(b, step); c != nil {
			return c.run
		}
		return newSweep(b, step).run
	case *kernel.Tiled:
		return newTiled(b, step).run
	case *kernel.Pack:
		return b.preparePack(step)
	case *kernel.Gather:
		return b.prepareGather(step)
	case *kernel.Wide:
		return wide.Prepare(step, &b.set.Double, b.wideThreads)
	case *kernel.Call:
		return prepareCall(step, callees)
	}
	return nil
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

func (s sequence) Run(slots kernel.Slots) error {
	for i, run := range s {
		if err := run(slots); err != nil {
			return &kernel.StepError{Index: i, Err: err}
		}
	}
	return nil
}

func (s sequence) Close() {}
