// Package engine runs programs on a device, and trains with them. It knows no gorgonia.
//
// An Engine compiles a graph into a Program, and owns the memory that programs share. A Session runs one
// machine's graph, and repeats a run where that cures an Inf or a NaN. A Trainer takes the steps.
package engine

import (
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// Engine is a device, and the memory that the programs on it share.
type Engine struct {
	Host   kernel.Backend
	Device kernel.Device
	memory *memory
}

// memory is what the programs of one device share.
type memory struct {
	arenas arenas
	frozen frozenCopies
	// users counts the open engines of an accelerator.
	users int
}

// hostMemory serves all engines on the CPU, so that graphs need not know of each other to share it.
// It keeps nothing alive that no program holds.
var hostMemory memory

// OnHost returns an engine that computes on the CPU. It needs no Close.
func OnHost(host kernel.Backend) *Engine { return &Engine{host, host, &hostMemory} }

// On returns an engine that owns an accelerator.
func On(host kernel.Backend, device kernel.Device) *Engine {
	return &Engine{host, device, &memory{users: 1}}
}

// Share returns another engine on the same accelerator and memory. The two serve one goroutine at a time.
func (e *Engine) Share(host kernel.Backend) *Engine {
	e.memory.users++
	return &Engine{host, e.Device, e.memory}
}

// Close closes the accelerator, unless another engine shares it. Its programs must be closed first.
func (e *Engine) Close() error {
	if e.memory == &hostMemory {
		return nil
	}
	e.memory.users--
	if e.memory.users > 0 {
		return nil
	}
	return e.Device.Close()
}

// Compile returns the executable of a graph for e's device, from the cache if it is there.
func (e *Engine) Compile(g *ir.Graph, config compile.Config) (*compile.Executable, error) {
	config.Device = e.Device
	return executables.get(digestOf(g, config), func() (*compile.Executable, error) { return compile.Compile(g, config) })
}
