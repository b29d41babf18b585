package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/compile/plan"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/order"
)

// sequence is steps as calls to the driver. Unless one of them goes through the host, the calls are
// captured once, and then replayed as a CUDA graph.
type sequence struct {
	*device
	steps   []kernel.Step
	callees kernel.Callees
	// bad has a word for each step, in pinned memory, where a gather reports an index. It is nil if none does.
	bad []byte

	// The calls are planned in the first run, since they depend on how the slots are aligned, and how they overlap.
	order         *order.Order
	calls         []call
	misalignments []int
	// slots is the planner's.
	slots     kernel.Slots
	workspace mem.Buffer

	runs      int
	replaying handle
}

func (d *device) Load(steps []kernel.Step, _ int, callees kernel.Callees) (_ kernel.Sequence, err error) {
	accesses := make([][]order.Access, len(steps))
	for i, step := range steps {
		switch step.(type) {
		case *kernel.Fused, *kernel.Pack, *kernel.Gather, *kernel.Call, *kernel.Wide:
			accesses[i] = order.AccessesOf(step, d)
		default:
			return nil, &kernel.StepError{Index: i, Err: fmt.Errorf("cuda: a GPU cannot run a step of the kind %T", step)}
		}
	}
	s := &sequence{device: d, steps: steps, callees: callees, order: order.New(accesses)}
	if slices.ContainsFunc(steps, func(step kernel.Step) bool { _, ok := step.(*kernel.Gather); return ok }) {
		if s.bad, err = d.pinned(4 * len(steps)); err != nil {
			return nil, err
		}
		clear(s.bad)
		d.lookups = append(d.lookups, s)
	}
	return s, nil
}

func (s *sequence) prepare(misalignments []int) (err error) {
	s.Free(s.workspace)
	s.workspace, s.misalignments = mem.Buffer{}, nil
	p := &planner{sequence: s, misalignments: misalignments, copies: map[string]copied{}}
	for p.step = range s.steps {
		if err := p.plan(s.steps[p.step]); err != nil {
			return &kernel.StepError{Index: p.step, Err: err}
		}
	}
	p.merge()
	if err := s.compile(p.calls); err != nil {
		return err
	}
	offsets, size := plan.Offsets(p.temporaries)
	if s.workspace, err = s.allocUncleared(mem.Bytes, size); err != nil {
		return err
	}
	s.slots = append(make(kernel.Slots, len(misalignments)), unsafe.Pointer(unsafe.SliceData(s.bad)))
	for _, offset := range offsets {
		s.slots = append(s.slots, s.workspace.Slice(offset, 0).Data)
	}
	s.calls, s.misalignments = p.calls, misalignments
	return nil
}

// compile starts on all the kernels before it waits for one.
func (s *sequence) compile(calls []call) (err error) {
	waits := make([]func() (handle, error), len(calls))
	for i, c := range calls {
		if c.kernel != nil {
			waits[i] = s.function(c.kernel.Text())
		}
	}
	for i, wait := range waits {
		if wait == nil {
			continue
		}
		if calls[i].function, err = wait(); err != nil {
			return &kernel.StepError{Index: calls[i].step, Err: err}
		}
	}
	return nil
}

func (s *sequence) addressOf(o kernel.Operand) address {
	return address(uintptr(s.slots[o.Slot]) + uintptr(o.Layout.Offset*o.Type.Size()))
}

func (s *sequence) bind(slots kernel.Slots) error {
	if s.misalignments != nil && slices.Equal(slots, s.slots[:len(slots)]) {
		return nil
	}
	s.forget()
	misalignments := make([]int, len(slots))
	for i, slot := range slots {
		misalignments[i] = int(uintptr(slot) % 16)
	}
	if s.order.Update(slots) || s.misalignments == nil || !slices.Equal(misalignments, s.misalignments) {
		if err := s.prepare(misalignments); err != nil {
			return err
		}
	}
	copy(s.slots, slots)
	return nil
}

func (s *sequence) Run(slots kernel.Slots) error {
	if err := s.bind(slots); err != nil {
		return err
	}
	s.runs++
	return s.current(func() error {
		// The first run is direct, so that cuBLAS has loaded its kernels before the capture.
		if s.runs == 2 && len(s.calls) > 0 && !slices.ContainsFunc(s.steps, needsHost) {
			if err := s.capture(); err != nil {
				return err
			}
		}
		if s.replaying != 0 {
			return s.check("replaying the step", s.GraphLaunch(s.replaying, s.stream))
		}
		return s.issue()
	})
}

func (s *sequence) issue() error {
	for _, c := range s.calls {
		var err error
		if c.kernel != nil {
			err = s.launch(c)
		} else {
			err = c.run()
		}
		if err == nil {
			continue
		}
		var earlier *kernel.StepError
		if errors.As(err, &earlier) {
			return err
		}
		return &kernel.StepError{Index: c.step, Err: err}
	}
	return nil
}

func (s *sequence) launch(c call) error {
	k := c.kernel
	var pointers []address
	for _, o := range k.Pointers() {
		pointers = append(pointers, s.addressOf(o))
	}
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(&pointers[0])
	parameter := unsafe.Pointer(&pointers[0])
	return s.check("launching a kernel", s.LaunchKernel(c.function, uint32(k.Blocks()), 1, 1, uint32(k.Threads()), 1, 1, 0, s.stream, &parameter, 0))
}

func (s *sequence) capture() error {
	s.capturing.RLock()
	defer s.capturing.RUnlock()
	if err := s.check("starting a capture", s.BeginCapture(s.stream, captureThreadLocal)); err != nil {
		return err
	}
	var graph handle
	err := errors.Join(s.issue(), s.check("ending a capture", s.EndCapture(s.stream, &graph)))
	if err == nil {
		err = s.check("making a graph", s.GraphInstantiate(&s.replaying, graph, 0))
	}
	if graph != 0 {
		err = cmp.Or(err, s.check("destroying a graph", s.GraphDestroy(graph)))
	}
	return err
}

// badIndex returns the first error of the gathers since it was last called. The stream must be idle.
func (s *sequence) badIndex() error {
	words := mem.As[uint32](mem.Of(mem.Bytes, s.bad))
	step := slices.IndexFunc(words, func(word uint32) bool { return word != 0 })
	if step < 0 {
		return nil
	}
	defer clear(words)
	return &kernel.StepError{Index: step, Err: fmt.Errorf("the index at position %d is outside an axis of size %d", words[step]-1, s.steps[step].(*kernel.Gather).Size)}
}

// forget drops the graph, which holds addresses.
func (s *sequence) forget() {
	if s.replaying != 0 {
		s.queue("destroying a graph", func() int32 { return s.GraphExecDestroy(s.replaying) })
	}
	s.replaying, s.runs = 0, 0
}

func (s *sequence) Close() {
	s.forget()
	s.Free(s.workspace)
	if s.bad != nil {
		s.finish()
		s.unpin(s.bad)
		s.lookups = slices.DeleteFunc(s.lookups, func(other *sequence) bool { return other == s })
	}
	s.workspace, s.bad, s.misalignments = mem.Buffer{}, nil, nil
}
