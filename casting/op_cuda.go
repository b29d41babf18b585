//go:build cuda

package casting

import (
	"errors"
	"strconv"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// Gorgonia gives an op that calls external code its result's memory.
const onStockGPU = true

// engineState is ours in one of gorgonia's contexts. The driver frees it with that context.
type engineState struct {
	device   kernel.Device
	programs map[*op]*compiled
}

// CUDADo implements G.CUDADoer.
func (o *op) CUDADo(extern G.External, dev G.Device, result G.Value, args ...G.Value) (_ G.Value, err error) {
	defer named(&err)
	machine, ok := extern.(G.CUDAMachine)
	if !ok || int(dev) < 0 || int(dev) >= len(machine.Engines()) || result == nil {
		return nil, errors.New("an op was not placed on one of the machine's GPUs")
	}
	engine := &machine.Engines()[dev]
	access, err := compat.Open()
	if err != nil {
		return nil, err
	}
	if err := access.MendAllocator(engine); err != nil {
		return nil, err
	}
	context := engine.Context()
	// Gorgonia queues its copies and kernels, and runs them on the engine's goroutine. Working there
	// keeps the order. An error returned to that goroutine would end it.
	_ = context.Do(func() error {
		context.Synchronize()
		err = engine.DoWork()
		state := frontend.Attached[engineState](engine)
		if err == nil && state.device == nil {
			handle, _ := strconv.ParseUint(context.CUDAContext().String(), 0, 64)
			state.device, err = cuda.GPU(dev).OpenIn(uintptr(handle))
			state.programs = map[*op]*compiled{}
		}
		if err == nil {
			err = state.run(o, result, args)
		}
		return nil
	})
	return result, err
}

func (s *engineState) run(o *op, result G.Value, args []G.Value) error {
	if s.programs[o] == nil {
		c, err := o.compile(s.device)
		if err := errors.Join(err, s.device.Supports(o.format)); err != nil {
			return err
		}
		s.programs[o] = c
	}
	c := s.programs[o]
	for i, in := range c.inputs {
		c.BindResident(in.Port, memoryOf(args[i]))
	}
	c.BindResident(c.result, memoryOf(result))
	return c.Run()
}

func memoryOf(v G.Value) mem.Buffer {
	address := v.Uintptr()
	return mem.Buffer{Data: *(*unsafe.Pointer)(unsafe.Pointer(&address))}
}
