package ampgorgonia

import (
	"cmp"
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

// setup is a machine in the making: its options are read and checked, and nothing is bound yet.
type setup struct {
	config config
	graph  *G.ExprGraph
	reader *importer.Reader
	policy importer.Policy
}

// newSetup applies the options to the given defaults.
func newSetup(g *G.ExprGraph, defaults config, opts []Option) (_ *setup, err error) {
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("the graph is nil or has no nodes")
	}
	s := &setup{config: defaults, graph: g}
	if err := s.config.apply(opts); err != nil {
		return nil, err
	}
	if s.reader, err = importer.NewReader(g); err != nil {
		return nil, err
	}
	if err := s.readVMOptions(); err != nil {
		return nil, err
	}
	if part := s.config.vm.Graph; part != nil {
		if err := importer.CheckMember(g, part.AllNodes()[0]); err != nil {
			return nil, fmt.Errorf("the precompiled program: %w", err)
		}
		s.graph = part
	}
	for _, n := range s.config.published {
		if err := importer.CheckMember(s.graph, n); err != nil {
			return nil, fmt.Errorf("WithPublished: %w", err)
		}
	}
	s.policy, err = importer.NewPolicy(s.graph, s.config.policy.Ops, s.config.policy.Nodes)
	return s, err
}

// readVMOptions also applies those of ours that they carry, which may bring further ones.
func (s *setup) readVMOptions() (err error) {
	c := &s.config
	for applied := 0; applied < len(c.vmOptions); {
		if c.vm, err = s.reader.Options(c.vmOptions); err != nil {
			return err
		}
		for _, probe := range c.vm.Probes[applied:] {
			if err := c.apply(*carriedBy(probe)); err != nil {
				return err
			}
		}
		applied, c.vm.Probes = len(c.vm.Probes), nil
	}
	if c.vm.Logging != "" && !c.habits.IgnoresLogging {
		return fmt.Errorf("the VM option %s: the wrapper has no tape to log or watch; use Machine.Explain or WithProfile", c.vm.Logging)
	}
	return nil
}

// openEngine shares the accelerator of a machine that has the same one. other may be nil.
func (s *setup) openEngine(other *Machine) (*engine.Engine, error) {
	c := s.config
	host, err := cpu.Backend()
	if err != nil {
		return nil, err
	}
	if c.threads > 0 {
		host = host.WithThreads(c.threads)
	}
	var e *engine.Engine
	switch {
	case c.accelerator == nil:
		return engine.OnHost(host), nil
	case c.profile:
		return nil, errors.New("WithProfile cannot time a device, which runs a step as a whole")
	case other != nil && sameDevice(c.accelerator, other.config.accelerator):
		e = other.bound.Engine.Share(host)
	default:
		device, err := c.accelerator.Open()
		if err != nil {
			return nil, err
		}
		e = engine.On(host, device)
	}
	if err := e.Device.Supports(c.format.Half()); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (s *setup) bindingConfig(hasSolver bool) binding.Config {
	c := s.config
	scaling := state.Scaling{Own: c.scaler, Default: c.scaler == nil && c.format == mem.F16}
	if c.vm.Eval && !hasSolver {
		scaling = scaling.Detached()
	}
	narrowing, tolerance := autocast.Everywhere, c.tolerance
	if !c.fixed {
		narrowing, tolerance = autocast.WherePays, cmp.Or(tolerance, &check.Default)
	}
	return binding.Config{
		Habits: c.habits, VM: c.vm, Policy: s.policy, Published: c.published,
		Scaling: scaling, MaxSkips: c.maxSkips, Seed: c.seed, Group: c.group, Stage: c.stage, Resident: c.resident,
		Options: engine.Options{
			Format: c.format, Narrowing: narrowing, Tolerance: tolerance, Budget: c.budget, HasBudget: c.hasBudget, Profile: c.profile,
			WatchNaN: c.vm.WatchNaN, WatchInf: c.vm.WatchInf, Healing: c.healing,
		},
	}
}
