package cuda

import (
	"errors"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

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
func (s *sequence) runOnHost(step *kernel.Wide, onHost kernel.Sequence) error {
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
	if err := onHost.Run(host); err != nil {
		return errors.Unwrap(err) // its index is of another sequence
	}
	for slot := range sizes {
		s.Upload(buffer(s.slots, slot), buffer(host, slot))
	}
	return nil
}

func loadOnHost(step *kernel.Wide) (kernel.Sequence, error) {
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	return host.Load([]kernel.Step{step}, 0, nil)
}

func needsHost(step kernel.Step) bool {
	call, isCall := step.(*kernel.Call)
	_, isWide := step.(*kernel.Wide)
	return isWide || isCall && call.Callee != kernel.CopyBytes
}
