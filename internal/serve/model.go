// Package serve runs a converted model on the engine, for any number of rows and of goroutines.
package serve

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ampgorgonia/amp/internal/bug"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/rows"
)

// Source is all that a model computes with. It never changes.
type Source struct {
	// Graph is settled, and has the shapes of the graph that was converted.
	Graph   *ir.Graph
	Callees kernel.Callees
	// Inputs and Outputs are in the order of a run's arguments.
	Inputs, Outputs []Port
	Weights         []Weight
	// FoldsFirstAxis names a node that reduces a batch of one row, or is empty.
	FoldsFirstAxis string
	// Memory, unless nil, holds the weights that came from a file.
	Memory *mem.Block
}

// Port is an input or an output, with its shape in the graph.
type Port struct {
	Name   string
	Number int
	Shape  []int
}

// Model is a source that is ready to run.
type Model struct {
	*Source
	// Batch proves which axes follow the number of rows, in its first call.
	Batch func() (*rows.Batch, error)

	engine *engine.Engine
	// own is the size of the graph that was converted.
	own     *Size
	resized recent
	// idle is the latest program. It outlasts garbage collections, unlike the spare ones.
	idle atomic.Pointer[program]
	// The random numbers of a run follow from the seed, and from the count of runs since that was set.
	seed atomic.Uint64
	runs atomic.Uint32
	// turn, unless nil, lets one run at a time use the graph's own ops, or the accelerator.
	turn *sync.Mutex
	// remote is nil on the host.
	remote *remote
}

// Size is a model compiled for one number of rows.
type Size struct {
	executable *compile.Executable
	spare      sync.Pool
}

// program is loaded for one run at a time. It owns no activations, which the engine lends.
type program struct {
	*engine.Program
	size *Size
	key  [2]uint32
}

// New returns a model that runs on the CPU.
func New(s *Source, host kernel.Backend) (*Model, error) {
	m := &Model{Source: s, engine: engine.OnHost(host)}
	if len(s.Callees) > 0 {
		m.turn = new(sync.Mutex)
	}
	return m, m.start()
}

func (m *Model) start() (err error) {
	m.Seed(rand.Uint64())
	m.Batch = sync.OnceValues(m.FindBatch)
	m.own, err = m.compile(m.Graph)
	return err
}

func (m *Model) compile(g *ir.Graph) (*Size, error) {
	if m.remote == nil { // an accelerator gets the weights in row-major order
		g = m.asHeld(g)
	}
	executable, err := m.engine.Compile(g, compile.Config{Verify: true})
	return &Size{executable: executable}, err
}

// Seed starts the random numbers anew.
func (m *Model) Seed(seed uint64) {
	m.seed.Store(seed)
	m.runs.Store(0)
}

// FindBatch proves which axes follow the number of rows.
func (s *Source) FindBatch() (_ *rows.Batch, err error) {
	defer bug.Recover(&err)
	defer runtime.KeepAlive(s)
	p := rows.Program{Graph: s.Graph, Inputs: map[int][]int{}, Weights: map[int]func() mem.Buffer{}, FoldsFirstAxis: s.FoldsFirstAxis}
	for _, in := range s.Inputs {
		p.Inputs[in.Number], p.Order = in.Shape, append(p.Order, in.Number)
	}
	for _, w := range s.Weights {
		p.Weights[w.Port] = w.Elements
	}
	batch, err := rows.Find(p)
	if err != nil {
		return nil, err
	}
	// The kernels see the bytes of a dtype that they do not know as one more axis.
	for _, in := range s.Inputs {
		if axis, hasRows := batch.InputAxes[in.Number]; hasRows && axis >= len(in.Shape) {
			return nil, fmt.Errorf("%q has no axis for rows", in.Name)
		}
	}
	for i, out := range s.Outputs {
		if batch.OutputAxes[i] >= len(out.Shape) {
			return nil, fmt.Errorf("%q has no axis for rows", out.Name)
		}
	}
	return batch, nil
}

// OwnSize returns that of the graph that was converted.
func (m *Model) OwnSize() *Size { return m.own }

// Resized returns the model for another number of rows. Batch must have succeeded.
func (m *Model) Resized(count int) (*Size, error) {
	return m.resized.get(count, func() (_ *Size, err error) {
		defer bug.Recover(&err)
		batch, err := m.Batch()
		if err != nil {
			return nil, err
		}
		return m.compile(batch.Graph(count))
	})
}

// CompiledSizes counts the other numbers of rows that are compiled.
func (m *Model) CompiledSizes() int { return len(m.resized.entries) }

// Run fills the outputs. Both lists are dense, and of their ports' types.
func (m *Model) Run(size *Size, inputs, outputs []mem.Buffer) error {
	defer runtime.KeepAlive(m.Source)
	if m.turn != nil {
		m.turn.Lock()
		defer m.turn.Unlock()
	}
	p, err := m.take(size)
	if err != nil {
		return err
	}
	defer m.giveBack(p)
	for i, in := range m.Inputs {
		p.Bind(in.Number, inputs[i])
	}
	for i, out := range m.Outputs {
		p.Bind(out.Number, outputs[i])
	}
	draw := rand.NewPCG(m.seed.Load(), uint64(m.runs.Add(1))).Uint64()
	p.key = [2]uint32{uint32(draw >> 32), uint32(draw)}
	return p.Run()
}

func (m *Model) take(size *Size) (*program, error) {
	if m.remote != nil {
		if m.remote.closed {
			return nil, errors.New("the model is closed")
		}
		return m.takeRemote(size), nil
	}
	idle := m.idle.Swap(nil)
	if idle != nil && idle.size == size {
		return idle, nil
	}
	if idle != nil {
		idle.size.spare.Put(idle)
	}
	if spare, ok := size.spare.Get().(*program); ok {
		return spare, nil
	}
	return m.newProgram(size), nil
}

func (m *Model) newProgram(size *Size) *program {
	p := &program{Program: m.engine.NewProgram(size.executable, m.Callees), size: size}
	p.Bind(ir.KeyPort, mem.Of(mem.F32, p.key[:]))
	for _, w := range m.Weights {
		p.Bind(w.Port, w.Buffer)
	}
	return p
}

// giveBack first makes the program let go of the caller's memory.
func (m *Model) giveBack(p *program) {
	for _, in := range m.Inputs {
		p.Unbind(in.Number)
	}
	for _, out := range m.Outputs {
		p.Unbind(out.Number)
	}
	if m.remote == nil && !m.idle.CompareAndSwap(nil, p) {
		p.size.spare.Put(p)
	}
}
