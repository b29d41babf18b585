package engine

import (
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// writesSum reports whether the run adds straight to a parameter's fp32 sum.
func (r *running) writesSum(p *state.Param) bool {
	return p.Gradient.Type == mem.F16 && r.trainer.Scaling.IsOn()
}

// target returns the tensor to which the run adds a parameter's gradient.
func (r *running) target(p *state.Param) *state.Tensor {
	if r.writesSum(p) {
		return p.Sum
	}
	return p.Gradient
}

// prepareSums sees to it that half precision never accumulates.
func (r *running) prepareSums() error {
	residence := r.trainer.residence
	for _, g := range r.current.Module.Gradients {
		p := g.Param
		if !p.Gradient.Type.IsHalf() || !r.writesSum(p) && !p.Sum.IsBound() && r.isZero(p) {
			continue
		}
		if err := p.Widen(residence); err != nil {
			return err
		}
		if !r.writesSum(p) {
			residence.Clear(p.Gradient.Home())
			r.shared = append(r.shared, p)
		}
	}
	return nil
}

func (r *running) isZero(p *state.Param) bool {
	if r.trainer.residence.Holds(p.Gradient.Home()) {
		return p.Cleared
	}
	return state.IsZero(r.engine.Host, p.Gradient.Home())
}

func (r *running) finishSums() (err error) {
	residence := r.trainer.residence
	for _, p := range r.shared {
		err = errors.Join(err, p.AddShare(residence))
	}
	for _, g := range r.current.Module.Gradients {
		g.Param.Cleared = false
		if r.writesSum(g.Param) {
			err = errors.Join(err, g.Param.ShowSum(residence))
		}
	}
	return err
}

// keepGradients returns a function that takes back what a run has added to the gradients, if it may be repeated.
func (r *running) keepGradients() (restore func() error, err error) {
	if !r.mayRepeat() {
		return nil, nil
	}
	residence := r.trainer.residence
	var cleared, others []mem.View
	for _, g := range r.current.Module.Gradients {
		home := r.target(g.Param).Home()
		if residence.Holds(home) && g.Param.Cleared { // a download would cost more than the run
			cleared = append(cleared, home)
		} else {
			others = append(others, home)
		}
	}
	restoreOthers, err := residence.Snapshot(others)
	return func() error {
		for _, home := range cleared {
			residence.Clear(home)
		}
		return restoreOthers()
	}, err
}

func (r *running) bindOutputs() error {
	c, t := r.current, r.trainer
	for i, port := range c.Module.ValuePorts {
		c.Bind(port, r.values[i])
	}
	for _, g := range c.Module.Gradients {
		home := r.target(g.Param).Home()
		if !t.IsResident() {
			c.Bind(g.Port, home.Buffer)
			continue
		}
		held, err := t.residence.ForWriting(home)
		if err != nil {
			return err
		}
		c.BindResident(g.Port, held)
	}
	return nil
}

func isGradient(f Fault) bool { return f.Value.Checked }

// portOf returns the port of a checked output.
func portOf(v *ir.Value) int { return v.Target().Port }

// faultyParams returns those whose gradients were not finite in the last run.
func (c *Compiled) faultyParams() (params []*state.Param) {
	faults := slices.DeleteFunc(c.Faults(), func(f Fault) bool { return !isGradient(f) })
	if len(faults) == 0 {
		return nil
	}
	ports := map[int]bool{}
	for _, f := range faults {
		ports[portOf(f.Value)] = true
	}
	for _, g := range c.Module.Gradients {
		if ports[g.Port] {
			params = append(params, g.Param)
		}
	}
	return params
}
