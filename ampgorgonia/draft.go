package ampgorgonia

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// draft is a machine in the making: its options are read and checked, and nothing is bound yet.
type draft struct {
	config config
	graph  *G.ExprGraph
	host   kernel.Backend
	reader *frontend.Reader
	policy frontend.Policy
}

// newDraft applies the options to the given defaults.
func newDraft(g *G.ExprGraph, defaults config, opts []Option) (_ *draft, err error) {
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("the graph is nil or has no nodes")
	}
	d := &draft{config: defaults, graph: g}
	if err := d.config.apply(opts); err != nil {
		return nil, err
	}
	if d.reader, err = frontend.NewReader(g); err != nil {
		return nil, err
	}
	if err := d.readVMOptions(); err != nil {
		return nil, err
	}
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	d.host = host.WithThreads(d.config.threads)
	if part := d.config.vm.Graph; part != nil {
		if err := frontend.CheckMember(g, part.AllNodes()[0]); err != nil {
			return nil, fmt.Errorf("the precompiled program: %w", err)
		}
		d.graph = part
	}
	for _, n := range d.config.published {
		if err := frontend.CheckMember(d.graph, n); err != nil {
			return nil, fmt.Errorf("WithPublished: %w", err)
		}
	}
	d.policy, err = frontend.NewPolicy(d.graph, d.config.policy.Ops, d.config.policy.Nodes)
	return d, err
}

// readVMOptions also applies those of ours that they carry, which may bring further ones.
func (d *draft) readVMOptions() (err error) {
	c := &d.config
	for applied := 0; applied < len(c.vmOptions); {
		if c.vm, err = d.reader.Options(c.vmOptions); err != nil {
			return err
		}
		for _, probe := range c.vm.Probes[applied:] {
			if err := c.apply(*carriedBy(probe)); err != nil {
				return err
			}
		}
		applied, c.vm.Probes = len(c.vm.Probes), nil
	}
	if c.vm.Logging != "" && !c.likeStock {
		return fmt.Errorf("the VM option %s: the wrapper has no tape to log or watch; use Machine.Explain or WithProfile", c.vm.Logging)
	}
	return nil
}

// model takes whether the machine will have a solver.
func (d *draft) model(steps bool) (*frontend.Model, error) {
	return frontend.NewModel(d.reader, d.graph, frontend.Wishes{Options: d.config.vm, Published: d.config.published, Steps: steps, LikeStock: d.config.likeStock}, d.host)
}

// machine opens the device and compiles the model.
func (d *draft) machine(model *frontend.Model, t *trainer) (*Machine, error) {
	var cache *compile.Cache
	if d.config.likeStock { // such programs often make a machine for each call
		cache = frontend.Attached[compile.Cache](model.Graph())
	}
	p, err := openPlace(d.host, d.config, cache)
	if err != nil {
		return nil, err
	}
	m := &Machine{config: d.config, model: model, place: p, trainer: t}
	if m.program, err = newProgram(model, p, t, d.config, d.policy); err != nil {
		return nil, errors.Join(err, p.close())
	}
	t.join(model)
	if p.holdsWeights {
		model.Register(p.residence)
	}
	return m, nil
}
