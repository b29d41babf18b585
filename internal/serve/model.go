// Package serve runs a converted model on the engine, for any size and any number of goroutines.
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
	"github.com/ampgorgonia/amp/internal/varying"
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
	// States is the last inputs and outputs.
	States []varying.State
	// Varying is nil unless lengths vary. Lower then makes one of its graphs ready to compile.
	Varying *varying.Program
	Lower   func(*ir.Graph) *ir.Graph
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

// Size is a model compiled for one number of rows, and for some lengths.
type Size struct {
	executable *compile.Executable
	feeds      []varying.Feed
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

// Sized returns the model for some lengths, or nil, and for a number of rows. That is 0 for the graph's own.
func (m *Model) Sized(count int, sizes varying.Sizes) (*Size, error) {
	if count == 0 && sizes == nil {
		return m.own, nil
	}
	key := fmt.Sprint(count)
	if sizes != nil {
		key = fmt.Sprint(count, m.Varying.Compiled(sizes))
	}
	return m.resized.get(key, func() (_ *Size, err error) {
		defer bug.Recover(&err)
		sized := varying.Sized{Graph: m.Graph}
		if sizes != nil {
			sized = m.Varying.Graph(sizes)
			sized.Graph = m.Lower(sized.Graph)
		}
		if count > 0 {
			if sized.Graph, err = m.withRows(sized.Graph, count); err != nil {
				return nil, err
			}
		}
		size, err := m.compile(sized.Graph)
		size.feeds = sized.Feeds
		return size, err
	})
}

func (m *Model) withRows(g *ir.Graph, count int) (*ir.Graph, error) {
	batch, err := m.Batch()
	if err == nil && g != m.Graph {
		batch, err = m.BatchIn(g, batch)
	}
	if err != nil {
		return nil, err
	}
	return batch.Graph(count), nil
}

// CompiledSizes counts the other sizes that are compiled.
func (m *Model) CompiledSizes() int { return len(m.resized.entries) }

// Call is what a run is given.
type Call struct {
	Size    *Size
	Lengths varying.Sizes
	// Inputs and Outputs are dense, and of their ports' types. They leave out the states, which Carried describes.
	Inputs, Outputs []mem.Buffer
	Carried         []Carried
	// State is nil for a run that starts from a new one, and hands nothing on.
	State *State
}

// Run fills the outputs, and advances the state. One that fails leaves that as it was.
func (m *Model) Run(c Call) error {
	defer runtime.KeepAlive(m.Source)
	if m.turn != nil {
		m.turn.Lock()
		defer m.turn.Unlock()
	}
	if m.remote != nil && m.remote.closed {
		return errors.New("the model is closed")
	}
	if c.State == nil || len(c.Carried) == 0 {
		return m.run(c, &keeper{place: onHost{m}})
	}
	isFirst := c.State.keeper == nil
	if isFirst {
		m.keep(c.State, c.Carried)
	}
	err := m.run(c, c.State.keeper)
	if err == nil {
		err = m.advance(c.State)
	}
	if err != nil && isFirst { // the next may have other rows
		m.forget(c.State)
	}
	return err
}

func (m *Model) run(c Call, k *keeper) error {
	if err := k.prepare(c.Carried); err != nil {
		return err
	}
	p := m.take(c.Size)
	defer m.giveBack(p)
	for i, b := range c.Inputs {
		p.Bind(m.Inputs[i].Number, b)
	}
	for i, b := range c.Outputs {
		p.Bind(m.Outputs[i].Number, b)
	}
	for i := range c.Carried {
		k.bind(p, m.Inputs[len(c.Inputs)+i].Number, k.held[i].buffer)
		k.bind(p, m.Outputs[len(c.Outputs)+i].Number, k.written[i].buffer)
	}
	for _, feed := range c.Size.feeds {
		p.Bind(feed.Port, m.Varying.Fill(feed, c.Lengths))
	}
	draw := rand.NewPCG(m.seed.Load(), uint64(m.runs.Add(1))).Uint64()
	p.key = [2]uint32{uint32(draw >> 32), uint32(draw)}
	return p.Run()
}

func (m *Model) take(size *Size) *program {
	if m.remote != nil {
		return m.takeRemote(size)
	}
	idle := m.idle.Swap(nil)
	if idle != nil && idle.size == size {
		return idle
	}
	if idle != nil {
		idle.size.spare.Put(idle)
	}
	if spare, ok := size.spare.Get().(*program); ok {
		return spare
	}
	return m.newProgram(size)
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
	for _, feed := range p.size.feeds {
		p.Unbind(feed.Port)
	}
	if m.remote == nil && !m.idle.CompareAndSwap(nil, p) {
		p.size.spare.Put(p)
	}
}
