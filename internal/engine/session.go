package engine

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Options is how a session computes.
type Options struct {
	Format    mem.Type
	Narrowing autocast.Narrowing
	// Tolerance is nil for a fixed policy that is not compared with the declared types.
	Tolerance *check.Tolerance
	// Budget bounds the activations, if HasBudget.
	Budget    int
	HasBudget bool
	Profile   bool
	// WatchNaN and WatchInf make such a value an error.
	WatchNaN, WatchInf bool
	// Healing, unless nil, moves nodes that make a result not finite, and logs all moves.
	Healing *slog.Logger
}

func (o Options) watches() bool { return o.WatchNaN || o.WatchInf }

// Session keeps one machine's graph compiled, and runs it. It holds no state of training.
type Session struct {
	Options
	engine  *Engine
	trainer *Trainer
	graph   Graph

	// current is nil before the first compilation. outdated says that the next run needs another.
	current  *Compiled
	outdated bool
	// faultyRuns counts the latest runs with gradients that were not finite.
	faultyRuns int
	// afterStep, unless nil, is told how far the run has come.
	afterStep func(index int)
	// detached and overlaps serve detachInputs.
	detached map[mem.ViewKey]mem.Buffer
	overlaps mem.Overlaps
	// measured is room for the gradients that are measured with a run.
	measured []*state.Tensor
}

// NewSession compiles nothing yet.
func NewSession(e *Engine, t *Trainer, g Graph, o Options) *Session {
	return &Session{Options: o, engine: e, trainer: t, graph: g}
}

// Compiled is a module, its program, and the memory of its small ports.
type Compiled struct {
	*Program
	Module *Module
	// Narrowed says that some node is narrower than it is declared.
	Narrowed  bool
	precision Precision
	// checks is nil unless its runs are compared with the declared types.
	checks    *checks
	foreign   foreignCalls
	sharding  sharding
	workspace func() int

	// frozen is the version of each frozen input in the last run, by port.
	frozen map[int]uint64
	inputs []Input
	// whole is the gradients that are not sharded.
	whole []GradientPort
	// lastSteps is the executable's, once a run has been exchanged as it went.
	lastSteps map[*state.Param]int

	costs   []float64
	batches []state.Statistics
	// A backward pass starts from seed, and its results are divided by divisor.
	seed, divisor float32
	key           [2]uint32
}

// Activations is the bytes of the arena, of the device's workspace and of the published values.
func (c *Compiled) Activations() int { return c.Arena.Size + c.workspace() + c.Module.PublishedBytes() }

// cost is the first of the last run, or NaN if there is none.
func (c *Compiled) cost() float64 {
	if len(c.costs) == 0 {
		return math.NaN()
	}
	return c.costs[0]
}

// Current returns what the latest run used, or nil.
func (s *Session) Current() *Compiled { return s.current }

// Invalidate makes the next run import the graph again.
func (s *Session) Invalidate() { s.outdated = true }

// Close frees the session's memory.
func (s *Session) Close() {
	if s.current != nil {
		s.current.Close()
	}
	s.current = nil
}

// Precision returns that of the next run, but in the given format.
func (s *Session) Precision(format mem.Type) Precision {
	p := Precision{Format: format, Moves: s.trainer.Moves(), Scaled: s.trainer.Scaling.IsOn()}
	if format == s.Format {
		p.Narrowing = s.Narrowing
	}
	return p
}

// Refresh compiles the graph, unless nothing has changed that it depends on.
func (s *Session) Refresh() error {
	precision := s.Precision(s.Format)
	if s.current != nil && !s.outdated && s.current.precision.Moves.Equal(precision.Moves) {
		return nil
	}
	s.outdated = true
	c, err := s.CompileOwn()
	if err != nil {
		return err
	}
	if s.Profile {
		c.TimeSteps()
	}
	if s.trainer.Team != nil && s.engine.Device.SharesHostMemory() && !c.hasCollectives() {
		c.AfterStep = func(index int) {
			if s.afterStep != nil {
				s.afterStep(index)
			}
		}
	}
	s.Close()
	s.current, s.outdated = c, false
	return nil
}

// CompileOwn returns what the next run would use, and insists on the budget. Other variants come as close
// to that as they can.
func (s *Session) CompileOwn() (*Compiled, error) {
	precision := s.Precision(s.Format)
	module, err := s.graph.Import(precision)
	if err != nil {
		return nil, err
	}
	narrowed := check.FindNarrowed(module.Graph, s.Format.Half())
	checks := s.checksOf(module, narrowed)
	c, err := s.compile(module, precision, compile.Config{Probe: s.watches(), Watch: checks.watch(s.Format), Budget: s.arenaBudget(module)})
	if err != nil {
		return nil, err
	}
	if c.checks, c.Narrowed = checks, !narrowed.IsEmpty(); !s.HasBudget || c.Activations() <= s.Budget {
		return c, nil
	}
	var since string
	if !precision.Moves.Equal(state.Moves{}) {
		since = ", now that a check has moved nodes to a wider type"
	}
	return nil, fmt.Errorf("the memory budget cannot be met%s: the least that can is %d bytes, of which the published values take %d",
		since, c.Activations(), c.Module.PublishedBytes())
}

// Compile returns a variant of a graph. A probe checks every value for Inf and NaN.
func (s *Session) Compile(g Graph, format mem.Type, probe bool) (*Compiled, error) {
	precision := s.Precision(format)
	module, err := g.Import(precision)
	if err != nil {
		return nil, err
	}
	return s.compile(module, precision, compile.Config{Probe: probe, Budget: s.arenaBudget(module)})
}

func (s *Session) arenaBudget(m *Module) int {
	if !s.HasBudget {
		return 0
	}
	return max(1, s.Budget-m.PublishedBytes())
}

func (s *Session) compile(module *Module, precision Precision, config compile.Config) (*Compiled, error) {
	config.Format, config.Sharded = precision.Format, module.shardedPorts()
	if precision.Scaled {
		config.Scaling = &autodiff.Scaling{Seed: ir.SeedPort, Divisor: ir.DivisorPort}
	}
	executable, err := s.engine.Compile(module.Graph, config)
	if err != nil {
		return nil, err
	}
	return s.newCompiled(module, executable, precision), nil
}

func (s *Session) newCompiled(m *Module, x *compile.Executable, precision Precision) *Compiled {
	c := &Compiled{
		Module: m, precision: precision, workspace: sync.OnceValue(func() int { return x.Workspace(s.engine.Device) }),
		frozen: map[int]uint64{}, costs: make([]float64, len(m.CostPorts)), batches: make([]state.Statistics, len(m.Norms)),
	}
	c.Program = s.engine.NewProgram(x, append(c.foreign.around(s.engine.Host, m), c.sharding.callees(m, x)...))
	c.whole = slices.DeleteFunc(slices.Clone(m.Gradients), func(g GradientPort) bool { return g.Param.IsSharded() })
	c.Bind(ir.KeyPort, mem.Of(mem.F32, c.key[:]))
	c.Bind(ir.SeedPort, mem.Of(mem.F32, unsafe.Slice(&c.seed, 1)))
	c.Bind(ir.DivisorPort, mem.Of(mem.F32, unsafe.Slice(&c.divisor, 1)))
	for i, port := range m.CostPorts {
		c.Bind(port, mem.Of(mem.F64, c.costs[i:]))
	}
	for i, n := range m.Norms {
		for part, running := range n.Norm.Statistics() {
			c.batches[i][part] = mem.Alloc(running.Type, running.Len)
			c.Bind(n.Ports[part], c.batches[i][part])
		}
	}
	return c
}

// bindInputs gives c the inputs, the scale and the random key of the next run.
func (s *Session) bindInputs(c *Compiled) (err error) {
	if c.inputs, err = c.Module.Inputs(c.reads); err != nil {
		return err
	}
	for i := range c.inputs {
		in := &c.inputs[i]
		if s.detached != nil {
			if copied := s.detached[in.Home.Key()]; copied.Data != nil && copied.Type == in.Elements.Type {
				in.Elements = copied
			}
		}
		if in.Frozen != nil && c.frozen[in.Port] != in.Frozen.Version() {
			c.frozen[in.Port] = in.Frozen.Version()
			c.Thaw()
		}
		if err := s.bindInput(c, in); err != nil {
			return err
		}
	}
	c.setScale(s.trainer.Scale())
	c.key = s.trainer.Key()
	return nil
}

func (c *Compiled) setScale(scale float64) { c.seed, c.divisor = float32(scale), float32(scale) }

func (s *Session) bindInput(c *Compiled, in *Input) error {
	residence := s.trainer.residence
	stays := s.trainer.IsResident() && in.Frozen == nil && in.Home.Type == in.Elements.Type && (in.IsParam || residence.Holds(in.tensor()))
	if !stays {
		c.Bind(in.Port, in.Elements)
		return nil
	}
	held, err := residence.ForReading(in.tensor())
	c.BindResident(in.Port, held)
	return err
}

// Try runs c once on the inputs as they are, at the given loss scale, and closes it. It writes only to new
// memory, so it changes no state. It returns the published values.
func (s *Session) Try(c *Compiled, scale float64) ([]mem.Buffer, error) {
	ports, err := s.try(c, func() { c.setScale(scale) })
	if err != nil {
		return nil, err
	}
	values := make([]mem.Buffer, len(c.Module.ValuePorts))
	for i, port := range c.Module.ValuePorts {
		values[i] = ports[port]
	}
	return values, nil
}

// try lets adjust change the small ports, and returns all outputs by port, but for sharded gradients.
func (s *Session) try(c *Compiled, adjust func()) (map[int]mem.Buffer, error) {
	defer c.Close()
	if err := s.bindInputs(c); err != nil {
		return nil, err
	}
	adjust()
	scratch := map[int]mem.Buffer{}
	for _, out := range c.Module.Graph.Outputs {
		if c.sends(out.Port) {
			continue
		}
		buffer, err := s.engine.Host.Alloc(out.Type, out.Value.Count())
		if err != nil {
			return nil, err
		}
		scratch[out.Port] = buffer
		c.Bind(out.Port, buffer)
	}
	return scratch, c.run(false)
}
