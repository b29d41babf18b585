package engine

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func hostOf(t *testing.T) kernel.Backend {
	host, err := cpu.Backend()
	require.NoError(t, err)
	return host
}

// privateEngine is on the CPU, and shares no memory with other tests.
func privateEngine(t *testing.T) *Engine { return On(hostOf(t), hostOf(t)) }

// accelerator is the CPU, with memory of its own that must be freed.
type accelerator struct {
	kernel.Device
	t      *testing.T
	live   map[unsafe.Pointer]int
	closed int
}

func newAccelerator(t *testing.T) *accelerator {
	return &accelerator{Device: hostOf(t), t: t, live: map[unsafe.Pointer]int{}}
}

func (a *accelerator) Name() string           { return "accelerator" }
func (a *accelerator) SharesHostMemory() bool { return false }

func (a *accelerator) Alloc(t mem.Type, n int) (mem.Buffer, error) {
	b := mem.Alloc(t, n)
	a.live[b.Data] = b.Size()
	return b, nil
}

func (a *accelerator) Free(b mem.Buffer) {
	if b.Data != nil {
		require.Contains(a.t, a.live, b.Data, "freed twice")
		delete(a.live, b.Data)
	}
}

func (a *accelerator) Close() error {
	a.closed++
	return nil
}

func programOf(t *testing.T, e *Engine, g *ir.Graph, callees ...func(mem.Buffer, []mem.Buffer) error) *Program {
	executable, err := e.Compile(g, compile.Config{Verify: true})
	require.NoError(t, err)
	return e.NewProgram(executable, callees)
}

func newBuilder() *ir.Builder { return &ir.Builder{Origin: &ir.Origin{Name: "node"}} }
