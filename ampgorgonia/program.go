package ampgorgonia

import (
	"fmt"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
	"github.com/ampgorgonia/amp/internal/train"
)

// program keeps a machine's graph compiled, and binds what a run reads and writes.
type program struct {
	model    *frontend.Model
	place    *place
	progress *train.Progress
	config   config
	// settings has the user's policy, without the healed nodes.
	settings frontend.Settings
	// healPrefix tells this machine's healed nodes from those of the others that it trains with.
	healPrefix string

	// current is nil until a machine like stock's has run.
	current *compiled
	// outdated says that the next run must compile the graph again.
	outdated bool
	// hasFloat64 says that nodes may have to move to float64. incurable is the latest faults that
	// this was found not to cure, and faultyRuns counts the runs in a row that had any.
	hasFloat64 bool
	incurable  faults
	faultyRuns int
	// warned says that untrained statistics have been logged.
	warned bool
	// afterStep, unless nil, is told how far the run has come.
	afterStep func(index int)
}

// variant is what can differ between compilations of one machine's graph.
type variant struct {
	format mem.Type
	// values is the nodes whose values are written out.
	values G.Nodes
	// gradients says that the parameters' gradients are added up too.
	gradients bool
	probe     bool
}

// compiled is an instance, and the memory of its small ports.
type compiled struct {
	*runner.Instance
	module *frontend.Module
	// healed and widened are as they were when it was compiled, and loads when it last ran.
	healed, widened []string
	loads           int
	// bound is where each input was in the last run.
	bound []mem.ViewKey
	// lastSteps is the executable's, in a cluster.
	lastSteps []int

	results []mem.Buffer
	costs   []float32
	batches []train.Statistics
	// A backward pass starts from seed, and its results are divided by divisor.
	seed, divisor float32
	key           [2]uint32
}

func newProgram(model *frontend.Model, place *place, t *trainer, c config, policy frontend.Policy) (*program, error) {
	p := &program{model: model, place: place, progress: t.Progress, config: c, hasFloat64: c.format != mem.F64 && model.HasFloat64()}
	p.settings = frontend.Settings{Policy: policy, Eval: c.vm.Eval, Modes: map[*G.Node]bool{}, Frozen: map[*G.Node]bool{}}
	if t.joined > 0 {
		p.healPrefix = fmt.Sprint(t.joined, "/")
	}
	if c.likeStock { // Solver may still change what is compiled
		return p, nil
	}
	return p, p.recompile()
}

func (p *program) close() {
	if p.current != nil {
		p.current.Close()
	}
	p.current = nil
}

func (p *program) watches() bool { return p.config.vm.WatchNaN || p.config.vm.WatchInf }

func (p *program) ownVariant() variant {
	return variant{format: p.config.format, values: p.model.Published, gradients: true, probe: p.watches()}
}

func (p *program) freeze(weights G.Nodes) error {
	for _, n := range weights {
		p.settings.Frozen[n] = true
	}
	return p.recompile()
}

// refresh compiles the graph again if anything has changed that it depends on.
func (p *program) refresh() error {
	if p.current == nil {
		return p.recompile()
	}
	stale := p.current.module.Stale(p.settings.Modes)
	if stale || p.outdated || !slices.Equal(p.current.healed, p.progress.Healed) || !slices.Equal(p.current.widened, p.progress.Widened) {
		return p.recompile()
	}
	return nil
}

func (p *program) recompile() error {
	c, err := p.compileOwn()
	p.outdated = err != nil
	if err != nil {
		return err
	}
	if p.current != nil {
		c.Inherit(p.current.Instance)
	}
	if p.config.profile {
		c.TimeSteps()
	}
	if p.config.group != nil && p.place.device.SharesHostMemory() {
		c.lastSteps = c.LastSteps()
		c.AfterStep = func(index int) {
			if p.afterStep != nil {
				p.afterStep(index)
			}
		}
	}
	p.current = c
	return nil
}

// healedName is what Progress.Healed and Progress.Widened call n.
func (p *program) healedName(n *G.Node) string { return p.healPrefix + n.Name() }

// policy is the user's, with the healed nodes in fp32.
func (p *program) policy() frontend.Policy {
	policy := p.settings.Policy
	if len(p.progress.Healed) == 0 || p.config.format != mem.F16 {
		return policy
	}
	policy.Nodes = maps.Clone(policy.Nodes)
	for _, n := range p.model.Nodes {
		if slices.Contains(p.progress.Healed, p.healedName(n)) {
			policy.Nodes[n] = ir.Full
		}
	}
	return policy
}

// compileOwn insists on the budget. The other variants come as close to it as they can.
func (p *program) compileOwn() (*compiled, error) {
	c, err := p.compile(p.ownVariant())
	if err != nil || !p.config.hasBudget || c.activations() <= p.config.budget {
		return c, err
	}
	return nil, fmt.Errorf("the memory budget cannot be met: the least that can is %d bytes, of which the published values take %d",
		c.activations(), publishedBytes(c.module))
}

func (p *program) compile(v variant) (*compiled, error) {
	request := frontend.Request{Totals: p.model.Costs, Values: v.values}
	if v.gradients {
		request.Gradients = p.model.Params
	}
	settings := p.settings
	settings.Policy, settings.Wide, settings.AllWide = p.policy(), p.wide(), v.format == mem.F64
	module, err := p.model.Import(request, settings)
	if err != nil {
		return nil, err
	}
	config := compile.Config{Device: p.place.device, Format: v.format, Probe: v.probe}
	if p.progress.Scaling != nil {
		config.Scaling = &autodiff.Scaling{Seed: frontend.SeedPort, Divisor: frontend.DivisorPort}
	}
	if p.config.hasBudget {
		config.Budget = max(1, p.config.budget-publishedBytes(module))
	}
	executable, err := p.place.cache.Compile(module.Graph, config)
	if err != nil {
		return nil, err
	}
	c := &compiled{
		Instance: runner.New(executable, p.place.device, module.Callees), module: module,
		healed: slices.Clone(p.progress.Healed), widened: slices.Clone(p.progress.Widened),
		bound: make([]mem.ViewKey, len(module.Inputs)), costs: make([]float32, len(p.model.Costs)), batches: make([]train.Statistics, len(module.Trained)),
	}
	c.bindSmallPorts()
	return c, nil
}
