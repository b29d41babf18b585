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
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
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
	// offsets is those of the temporaries in a workspace of workspaceSize.
	offsets       []int
	workspaceSize int
	// table holds the address of each of tabled.
	tabled []kernel.Operand
	table  mem.Buffer
	// slots is the planner's, or empty until they are bound. The temporaries lie in the workspace at base.
	slots kernel.Slots
	base  unsafe.Pointer

	runs      int
	replaying handle
}

func (d *device) newSequence(steps []kernel.Step, callees kernel.Callees) (*sequence, error) {
	accesses := make([][]order.Access, len(steps))
	for i, step := range steps {
		switch step.(type) {
		case *kernel.Fused, *kernel.Tiled, *kernel.Pack, *kernel.Gather, *kernel.Call, *kernel.Wide:
			accesses[i] = order.AccessesOf(step, d)
		default:
			return nil, &kernel.StepError{Index: i, Err: fmt.Errorf("cuda: a GPU cannot run a step of the kind %T", step)}
		}
	}
	return &sequence{device: d, steps: steps, callees: callees, order: order.New(accesses)}, nil
}

func (d *device) Load(steps []kernel.Step, _ int, callees kernel.Callees) (kernel.Sequence, error) {
	s, err := d.newSequence(steps, callees)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(steps, func(step kernel.Step) bool { return indexedSize(step) > 0 }) {
		if s.bad, err = d.pinned(4 * len(steps)); err != nil {
			return nil, err
		}
		clear(s.bad)
		d.lookups = append(d.lookups, s)
	}
	return s, nil
}

// indexedSize returns that of the axis which a step looks up, or else 0.
func indexedSize(step kernel.Step) int {
	if g, isGather := step.(*kernel.Gather); isGather {
		return g.Size
	}
	if t, isTiled := step.(*kernel.Tiled); isTiled && len(t.Lookups) > 0 {
		return t.Batch * t.M * t.N
	}
	return 0
}

func (s *sequence) prepare(misalignments []int) error {
	s.Free(s.table)
	s.table, s.misalignments = mem.Buffer{}, nil
	p, err := s.plan(misalignments)
	if err != nil {
		return err
	}
	if err := s.compile(p.calls); err != nil {
		return err
	}
	if s.table, err = s.allocUncleared(mem.Int, len(p.tabled)); err != nil {
		return err
	}
	s.offsets, s.workspaceSize = plan.Offsets(p.temporaries)
	s.calls, s.tabled, s.misalignments = p.calls, p.tabled, misalignments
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
	if o.Slot == source.NumberSlot {
		return address(o.Layout.Offset)
	}
	return address(uintptr(s.slots[o.Slot]) + uintptr(o.Layout.Offset*o.Type.Size()))
}

func misalignmentsOf(addresses []int) []int {
	all := make([]int, len(addresses))
	for i, address := range addresses {
		all[i] = address % tensorCoreBytes
	}
	return all
}

func (s *sequence) bind(slots kernel.Slots) error {
	held := s.workspace.buffer
	if len(s.slots) > 0 && slices.Equal(slots, s.slots[:len(slots)]) && (s.workspaceSize == 0 || held.Data == s.base && held.Len >= s.workspaceSize) {
		return nil
	}
	s.forget()
	addresses := make([]int, len(slots))
	for i, slot := range slots {
		addresses[i] = int(uintptr(slot))
	}
	if misalignments := misalignmentsOf(addresses); s.order.Place(addresses) || s.misalignments == nil || !slices.Equal(misalignments, s.misalignments) {
		if err := s.prepare(misalignments); err != nil {
			return err
		}
	}
	if err := s.reserve(s, s.workspaceSize); err != nil {
		return err
	}
	s.slots = append(append(s.slots, slots...), unsafe.Pointer(unsafe.SliceData(s.bad)))
	for _, offset := range s.offsets {
		s.slots = append(s.slots, s.workspace.buffer.Slice(offset, 0).Data)
	}
	s.base = s.workspace.buffer.Data
	s.fillTable()
	return nil
}

func (s *sequence) fillTable() {
	addresses := make([]int, len(s.tabled))
	for i, o := range s.tabled {
		addresses[i] = int(s.addressOf(o))
	}
	s.Upload(s.table, mem.Of(mem.Int, addresses))
}

func (s *sequence) Run(slots kernel.Slots) error {
	if err := s.bind(slots); err != nil {
		return err
	}
	s.runs++
	return s.current(func() error {
		if s.flush() != nil { // and an input may not have arrived
			return s.Wait()
		}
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
		} else if err = c.run(); err == nil && s.flush() != nil { // a step on the host sends up its result
			err = s.Wait()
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
	return &kernel.StepError{Index: step, Err: fmt.Errorf("the index at position %d is outside an axis of size %d", words[step]-1, indexedSize(s.steps[step]))}
}

// forget drops the addresses, and the graph that holds them.
func (s *sequence) forget() {
	if graph := s.replaying; graph != 0 {
		s.queue("destroying a graph", func() int32 { return s.GraphExecDestroy(graph) })
	}
	s.replaying, s.runs, s.slots = 0, 0, s.slots[:0]
}

func (s *sequence) Close() {
	s.forget()
	s.unreserve(s)
	s.Free(s.table)
	if s.bad != nil {
		s.finish()
		s.unpin(s.bad)
		s.lookups = slices.DeleteFunc(s.lookups, func(other *sequence) bool { return other == s })
	}
	s.table, s.bad, s.misalignments = mem.Buffer{}, nil, nil
}
