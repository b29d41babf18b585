package ampgorgonia

import (
	"unsafe"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/mem"
)

func (c *compiled) bindSmallPorts() {
	c.Bind(frontend.KeyPort, mem.Of(mem.F32, c.key[:]))
	c.Bind(frontend.SeedPort, mem.Of(mem.F32, unsafe.Slice(&c.seed, 1)))
	c.Bind(frontend.DivisorPort, mem.Of(mem.F32, unsafe.Slice(&c.divisor, 1)))
	for i, port := range c.module.TotalPorts {
		c.Bind(port, mem.Of(mem.F32, c.costs[i:]))
	}
	for i, norm := range c.module.Trained {
		for part, port := range norm.Ports {
			c.batches[i][part] = mem.Alloc(norm.Running()[part].Type, norm.Running()[part].Len)
			c.Bind(port, c.batches[i][part])
		}
	}
}

// bindInputs gives c the inputs, the scale and the random key of the next run.
func (p *program) bindInputs(c *compiled) error {
	if loads := p.model.Loads(); loads != c.loads {
		c.loads = loads
		c.Thaw()
	}
	for i, in := range c.module.Inputs {
		if !c.Uses(in.Port) {
			continue
		}
		view, err := in.Current()
		if err != nil {
			return err
		}
		if key := view.Key(); key != c.bound[i] {
			c.bound[i] = key
			p.model.Results.Release(view.Buffer)
			if p.settings.Frozen[in.Node] {
				c.Thaw()
			}
		}
		if err := p.bindInput(c, in, view); err != nil {
			return err
		}
	}
	p.warned = p.warned || c.module.Untrained().Warn()
	c.seed = float32(p.progress.Scale())
	c.divisor = c.seed
	c.key = p.progress.Key()
	return nil
}

func (p *program) bindInput(c *compiled, in *frontend.Input, view mem.View) error {
	residence := p.place.residence
	stays := p.place.holdsWeights && view.Type == in.Type && (residence.Holds(view) || p.model.Params.Contains(in.Node))
	if !stays {
		c.Bind(in.Port, in.Dense(view, p.place.host))
		return nil
	}
	held, err := residence.ForReading(view)
	c.BindResident(in.Port, held)
	return err
}

// bindOutputs gives c the memory of the published values and of the gradients.
func (p *program) bindOutputs(c *compiled) error {
	results, err := p.model.Results.Buffers()
	if err != nil {
		return err
	}
	c.results = results
	for i, buffer := range results {
		c.Bind(c.module.ValuePorts[i], buffer)
	}
	for i, n := range p.model.Params {
		gradient, err := p.model.Gradients.Buffer(n)
		if err != nil {
			return err
		}
		if !p.place.holdsWeights {
			c.Bind(c.module.GradientPorts[i], gradient)
			continue
		}
		held, err := p.place.residence.ForWriting(gradient.Whole())
		if err != nil {
			return err
		}
		c.BindResident(c.module.GradientPorts[i], held)
	}
	return nil
}

func (p *program) bind(c *compiled) error {
	if err := p.bindInputs(c); err != nil {
		return err
	}
	return p.bindOutputs(c)
}

// repeat runs c on the same inputs, once restore has taken back what earlier runs added to the gradients.
func (p *program) repeat(c *compiled, restore func() error) error {
	if err := restore(); err != nil {
		return err
	}
	if err := p.bind(c); err != nil {
		return err
	}
	return c.Run()
}
