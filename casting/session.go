package casting

import (
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
)

// runnable is a model compiled for one number of rows.
type runnable struct {
	executable *compile.Executable
	inputs     []frontend.Input
	outputs    []port
	spare      sync.Pool
}

// session is the memory of one run.
type session struct {
	*runner.Instance
	of     *runnable
	inputs []frontend.Input
	key    [2]uint32
}

func detached(ports []port) (inputs []frontend.Input) {
	for _, p := range ports {
		inputs = append(inputs, frontend.NewInput(p.name, p.dtype, p.shape, p.number))
	}
	return inputs
}

func (m *Model) compile(g *ir.Graph, inputs, outputs []port) (*runnable, error) {
	executable, err := compile.Compile(g, compile.Config{Device: m.target, Verify: true})
	return &runnable{executable: executable, inputs: detached(inputs), outputs: outputs}, err
}

func (m *Model) takeSession(r *runnable) *session {
	if s := m.idle.Swap(nil); s != nil && s.of == r {
		return s
	} else if s != nil {
		s.of.spare.Put(s)
	}
	if s, ok := r.spare.Get().(*session); ok {
		return s
	}
	return m.newSession(r)
}

func (m *Model) newSession(r *runnable) *session {
	s := &session{Instance: runner.New(r.executable, m.target, m.callees), of: r, inputs: slices.Clone(r.inputs)}
	s.Bind(frontend.KeyPort, mem.Of(mem.F32, s.key[:]))
	for _, w := range m.weights {
		s.Bind(w.port, w.buffer)
	}
	return s
}

func (m *Model) returnSession(s *session) {
	if !m.idle.CompareAndSwap(nil, s) {
		s.of.spare.Put(s)
	}
}
