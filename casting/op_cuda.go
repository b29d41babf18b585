//go:build cuda

package casting

import (
	"errors"
	"strconv"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/compat"
	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
	"github.com/ampgorgonia/amp/kernels/cuda"
)

// Gorgonia gives an op that calls external code its result's memory.
const onStockGPU = true

// engineState is ours in one of gorgonia's contexts. The driver frees it with that context.
type engineState struct {
	engine   *engine.Engine
	programs map[*op]*compiled
}

// CUDADo implements G.CUDADoer.
func (o *op) CUDADo(extern G.External, dev G.Device, result G.Value, args ...G.Value) (_ G.Value, err error) {
	defer named(&err)
	machine, ok := extern.(G.CUDAMachine)
	if !ok || int(dev) < 0 || int(dev) >= len(machine.Engines()) || result == nil {
		return nil, errors.New("an op was not placed on one of the machine's GPUs")
	}
	stock := &machine.Engines()[dev]
	access, err := compat.Open()
	if err != nil {
		return nil, err
	}
	if err := access.MendAllocator(stock); err != nil {
		return nil, err
	}
	context := stock.Context()
	// Gorgonia queues its copies and kernels, and runs them on the engine's goroutine. Working there
	// keeps the order. An error returned to that goroutine would end it.
	_ = context.Do(func() error {
		context.Synchronize()
		err = stock.DoWork()
		state := binding.Attached[engineState](stock)
		if err == nil && state.engine == nil {
			handle, _ := strconv.ParseUint(context.CUDAContext().String(), 0, 64)
			err = state.open(cuda.GPU(dev), uintptr(handle))
		}
		if err == nil {
			err = state.run(o, result, args)
		}
		return nil
	})
	return result, err
}

func (s *engineState) open(gpu cuda.GPU, context uintptr) error {
	host, err := cpu.Backend()
	if err != nil {
		return err
	}
	device, err := gpu.OpenIn(context)
	if err != nil {
		return err
	}
	s.engine, s.programs = engine.On(host, device), map[*op]*compiled{}
	return nil
}

func (s *engineState) run(o *op, result G.Value, args []G.Value) error {
	if s.programs[o] == nil {
		c, err := o.compile(s.engine)
		if err := errors.Join(err, s.engine.Device.Supports(o.format)); err != nil {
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
