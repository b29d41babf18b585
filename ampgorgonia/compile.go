package ampgorgonia

import (
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile/autodiff"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/program"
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
	*program.Program
	importer *frontend.Importer
	// source is the graph as it was imported.
	source                    *ir.Graph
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
		c.Inherit(m.compiled.Program)
		m.compiled.Close()
	}
	m.compiled, c.Timed = c, m.profile
	return nil
}

func (m *Machine) compileVariant(v variant) (*compiled, error) {
	im := frontend.New(m.reader, m.settings)
	c := &compiled{importer: im, costs: make([]float32, len(m.costs))}
	var outputs []ir.Output
	output := func(out ir.Output) int {
		out.Port = im.NewPort()
		outputs = append(outputs, out)
		return out.Port
	}
	var costPorts []int
	err := frontend.Catch(func() {
		im.Prepare(slices.Concat(v.shown, m.costs))
		for _, param := range m.params {
			if m.reader.CostOf(param) == nil {
				im.Prepare(G.Nodes{param.Deriv()})
			}
		}
		// The costs come first, so that the forward pass has the same order whatever is shown.
		for _, cost := range m.costs {
			costPorts = append(costPorts, output(ir.Output{Value: im.Total(cost)}))
		}
		for _, n := range v.shown {
			c.shownPorts = append(c.shownPorts, output(ir.Output{Value: im.Value(n), Type: frontend.TypeOf(n)}))
		}
		for i := 0; v.gradients && i < len(m.params); i++ {
			out := ir.Output{Value: im.GradientFor(m.params[i]), Type: frontend.TypeOf(m.params[i]), Accumulate: true, Checked: true}
			c.gradientPorts = append(c.gradientPorts, output(out))
		}
	})
	if err != nil {
		return nil, err
	}
	for _, norm := range im.Norms {
		outputs = append(outputs, norm.Outputs[:]...)
	}
	config, scaling := program.Config{Backend: m.backend, Device: m.device, Format: v.format, Probe: v.probe}, autodiff.Scaling{Seed: im.NewPort(), Divisor: im.NewPort()}
	if m.scaler != nil {
		config.Scaling = &scaling
	}
	c.source = im.Graph(outputs)
	if c.Program, err = program.Compile(c.source, config); err != nil {
		return nil, err
	}
	c.bound = make([]unsafe.Pointer, len(im.Inputs))
	c.Bind(im.KeyPort, mem.Of(mem.F32, c.key[:]))
	c.Bind(scaling.Seed, mem.Of(mem.F32, c.scale[:1]))
	c.Bind(scaling.Divisor, mem.Of(mem.F32, c.scale[1:]))
	for i, port := range costPorts {
		c.Bind(port, mem.Of(mem.F32, c.costs[i:]))
	}
	for _, norm := range im.Norms {
		for i, out := range norm.Outputs {
			c.Bind(out.Port, norm.Batch[i])
		}
	}
	return c, nil
}
