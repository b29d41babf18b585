package ampgorgonia

import (
	"cmp"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
	"github.com/ampgorgonia/amp/internal/train"
)

// variant is what can differ between compilations of one machine's graph.
type variant struct {
	format mem.Type
	// shown is the nodes whose values are written out.
	shown G.Nodes
	// gradients says that the parameters' gradients are added up too.
	gradients bool
	probe     bool
}

// compiled is a program, and what its ports are for.
type compiled struct {
	*runner.Instance
	module                    *frontend.Module
	batches                   []train.Statistics
	shownPorts, gradientPorts []int
	// bound is where each input was in the last run.
	bound []unsafe.Pointer

	costs []float32
	scale [2]float32 // the seed of the backward pass, and the divisor of its results
	key   [2]uint32
}

func (m *Machine) ownVariant() variant {
	return variant{format: m.format, shown: m.shown, gradients: true, probe: m.vm.WatchNaN || m.vm.WatchInf}
}

func (m *Machine) compile() error {
	c, err := m.compileVariant(m.ownVariant())
	if err != nil {
		return err
	}
	if m.compiled != nil {
		c.Inherit(m.compiled.Instance)
	}
	if m.profile {
		c.TimeSteps()
	}
	m.compiled = c
	return nil
}

func (m *Machine) compileVariant(v variant) (*compiled, error) {
	request := frontend.Request{Totals: m.costs, Values: v.shown}
	if v.gradients {
		request.Gradients = m.params
	}
	module, err := m.reader.Import(request, m.settings)
	if err != nil {
		return nil, err
	}
	c := &compiled{module: module, costs: make([]float32, len(m.costs)), shownPorts: module.ValuePorts, gradientPorts: module.GradientPorts}
	config := compile.Config{Device: cmp.Or[kernel.Device](m.device, m.backend), Format: v.format, Probe: v.probe}
	if m.scaler != nil {
		config.Scaling = &autodiff.Scaling{Seed: frontend.SeedPort, Divisor: frontend.DivisorPort}
	}
	executable, err := compile.Compile(module.Graph, config)
	if err != nil {
		return nil, err
	}
	c.Instance = runner.New(executable, config.Device, module.Callees)
	c.bound = make([]unsafe.Pointer, len(module.Inputs))
	c.Bind(frontend.KeyPort, mem.Of(mem.F32, c.key[:]))
	c.Bind(frontend.SeedPort, mem.Of(mem.F32, c.scale[:1]))
	c.Bind(frontend.DivisorPort, mem.Of(mem.F32, c.scale[1:]))
	for i, port := range module.TotalPorts {
		c.Bind(port, mem.Of(mem.F32, c.costs[i:]))
	}
	c.batches = make([]train.Statistics, len(module.Trained))
	for i, norm := range module.Trained {
		for part, port := range norm.Ports {
			c.batches[i][part] = mem.Alloc(mem.F32, norm.Running()[part].Len)
			c.Bind(port, c.batches[i][part])
		}
	}
	return c, nil
}
