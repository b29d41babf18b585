package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/wide"
)

// sequence is steps as calls to the driver. Unless one of them goes through the host, the calls are
// captured once, and then replayed as a CUDA graph.
type sequence struct {
	*device
	calls   []call
	callees kernel.Callees
	// index is the step that is being prepared.
	index int
	// words holds the grids and instructions of all steps, and code is their copy on the device.
	words       []int32
	code, table mem.Buffer
	// slots has one more than the program: the workspace, which each step uses from its start.
	slots            kernel.Slots
	workspace        mem.Buffer
	used, workspaces int
	// gathers is the steps whose words in bad must be looked at after a run.
	gathers   []gatherCheck
	bad       mem.Buffer
	usesHost  bool
	runs      int
	replaying handle
}

type call struct {
	step int
	run  func() error
}

type gatherCheck struct {
	step int
	*kernel.Gather
}

func (d *device) Load(steps []kernel.Step, slots int, callees kernel.Callees) (kernel.Sequence, error) {
	s := &sequence{device: d, callees: callees, slots: make(kernel.Slots, slots+1)}
	for i, step := range steps {
		s.index, s.used = i, 0
		if err := s.prepare(step); err != nil {
			return nil, &kernel.StepError{Index: i, Err: err}
		}
	}
	for _, b := range []struct {
		buffer *mem.Buffer
		size   int
	}{{&s.code, 4 * len(s.words)}, {&s.table, 8 * len(s.slots)}, {&s.workspace, s.workspaces}, {&s.bad, 4 * len(s.gathers)}} {
		var err error
		if *b.buffer, err = d.Alloc(mem.Bytes, b.size); err != nil {
			s.Close()
			return nil, err
		}
	}
	s.slots[slots] = s.workspace.Data
	d.Upload(s.code, mem.Of(mem.F32, s.words))
	return s, nil
}

func (s *sequence) prepare(step kernel.Step) error {
	if _, onHost := step.(*kernel.Call); !onHost && slices.ContainsFunc(step.Operands(), func(o kernel.Operand) bool { return o.Type.IsFP8() }) {
		return errors.New("cuda: there are no kernels for FP8; convert the tensor with dtypes.Convert")
	}
	switch step := step.(type) {
	case *kernel.Fused:
		if step.Product != nil {
			return s.product(step)
		}
		return s.fused(step)
	case *kernel.Pack:
		return s.convert(kernel.Operand{Slot: step.Dst.Slot, Type: step.Round, Layout: mem.Dense(step.K * step.N)}, step.Src)
	case *kernel.Gather:
		s.gather(step)
	case *kernel.Call:
		s.usesHost = true
		s.add(func() error { return s.callHost(step) })
	case *kernel.Wide:
		s.usesHost = true
		s.add(func() error { return s.runOnHost(step) })
	}
	return nil
}

func (s *sequence) add(run func() error) { s.calls = append(s.calls, call{s.index, run}) }

// temporary returns n elements of the workspace.
func (s *sequence) temporary(t mem.Type, n int) kernel.Operand {
	const alignment = 256
	o := kernel.Operand{Slot: len(s.slots) - 1, Type: t, Layout: mem.Dense(n)}
	o.Layout.Offset = s.used / t.Size()
	s.used += ceilDiv(n*t.Size(), alignment) * alignment
	s.workspaces = max(s.workspaces, s.used)
	return o
}

func (s *sequence) addressOf(o kernel.Operand) address {
	return address(uintptr(s.slots[o.Slot]) + uintptr(o.Layout.Offset*o.Type.Size()))
}

func (s *sequence) gather(g *kernel.Gather) {
	word, count := 4*len(s.gathers), g.Indices.Layout.Count()
	s.gathers = append(s.gathers, gatherCheck{s.index, g})
	s.add(func() error {
		name, items, cleared := "gather", g.Outer*count*g.Inner, int32(0)
		if g.Reversed {
			name, items = "scatter", g.Outer*g.Inner
		}
		if g.Reversed && !g.Accumulate {
			cleared = s.Memset(s.addressOf(g.Table), 0, uintptr(4*g.Table.Layout.Count()), s.stream)
		}
		return s.check("gathering", cmp.Or(cleared, s.launchOver(name, items,
			uintptr(s.addressOf(g.Table)), uintptr(s.addressOf(g.Picked)), uintptr(s.addressOf(g.Indices)), uintptr(s.bad.Data)+uintptr(word),
			uintptr(g.Table.Type), uintptr(g.Picked.Type), uintptr(g.Outer), uintptr(g.Size), uintptr(count), uintptr(g.Inner))))
	})
}

// callHost brings a foreign op's arguments down, and sends its result up.
func (s *sequence) callHost(c *kernel.Call) error {
	args := make([]mem.Buffer, len(c.Args))
	for i, arg := range c.Args {
		args[i] = mem.Alloc(arg.Type, arg.Layout.Count())
		s.Download(args[i], s.slots.Buffer(arg))
	}
	if err := s.Wait(); err != nil {
		return err
	}
	result := mem.Alloc(c.Result.Type, c.Result.Layout.Count())
	if err := s.callees.Call(c.Callee, result, args); err != nil {
		return err
	}
	s.Upload(s.slots.Buffer(c.Result), result)
	return nil
}

// runOnHost brings down every slot that a step names, and sends them all up again.
func (s *sequence) runOnHost(step *kernel.Wide) error {
	sizes := map[int]int{}
	for _, o := range step.Operands() {
		sizes[o.Slot] = max(sizes[o.Slot], o.Layout.End()*o.Type.Size())
	}
	host := make(kernel.Slots, len(s.slots))
	buffer := func(slots kernel.Slots, slot int) mem.Buffer {
		return mem.Buffer{Data: slots[slot], Len: sizes[slot], Type: mem.Bytes}
	}
	for slot, size := range sizes {
		host[slot] = mem.Alloc(mem.Bytes, size).Data
		s.Download(buffer(host, slot), buffer(s.slots, slot))
	}
	if err := s.Wait(); err != nil {
		return err
	}
	if err := wide.Run(step, host); err != nil {
		return err
	}
	for slot := range sizes {
		s.Upload(buffer(s.slots, slot), buffer(host, slot))
	}
	return s.Wait()
}

func (s *sequence) Run(slots kernel.Slots) error {
	if !slices.Equal(slots, s.slots[:len(slots)]) || s.runs == 0 {
		s.forget()
		copy(s.slots, slots)
		s.Upload(s.table, mem.Buffer{Data: unsafe.Pointer(&s.slots[0])})
	}
	s.runs++
	s.Clear(s.bad)
	err := s.current(func() error {
		// The first run is direct, so that cuBLAS has loaded its kernels before the capture.
		if s.runs == 2 && !s.usesHost && len(s.calls) > 0 {
			if err := s.capture(); err != nil {
				return err
			}
		}
		if s.replaying != 0 {
			return s.check("replaying the step", s.GraphLaunch(s.replaying, s.stream))
		}
		return s.issue()
	})
	if err != nil || len(s.gathers) == 0 {
		return err
	}
	return s.checkIndices()
}

func (s *sequence) issue() error {
	for _, c := range s.calls {
		if err := c.run(); err != nil {
			return &kernel.StepError{Index: c.step, Err: err}
		}
	}
	return nil
}

func (s *sequence) capture() error {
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

func (s *sequence) checkIndices() error {
	words := make([]uint32, len(s.gathers))
	s.Download(mem.Of(mem.F32, words), s.bad)
	if err := s.Wait(); err != nil {
		return err
	}
	for i, g := range s.gathers {
		if words[i] != 0 {
			return &kernel.StepError{Index: g.step, Err: fmt.Errorf("the index at position %d is outside an axis of size %d", words[i]-1, g.Size)}
		}
	}
	return nil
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
	for _, b := range []*mem.Buffer{&s.code, &s.table, &s.workspace, &s.bad} {
		s.Free(*b)
		*b = mem.Buffer{}
	}
}
