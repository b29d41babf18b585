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
	for _, g := range r.current.whole {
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
	if r.trainer.residence.Holds(p.Gradient) {
		return p.Cleared
	}
	return state.IsZero(r.engine.Host, p.Gradient.Home())
}

func (r *running) finishSums() (err error) {
	residence := r.trainer.residence
	for _, p := range r.shared {
		err = errors.Join(err, p.AddShare(residence))
	}
	for _, g := range r.current.whole {
		g.Param.Cleared = false
		if r.writesSum(g.Param) {
			err = errors.Join(err, g.Param.ShowSum(residence))
		}
	}
	return err
}

// earlier is what the gradients held before a run.
type earlier struct {
	// cleared is those that were zero. restore, unless nil, gives the others their elements back.
	cleared map[*state.Param]bool
	restore func() error
	// startedAtZero says that all are known to have been zero.
	startedAtZero bool
	// lost is those that a repeated run could not give theirs back.
	lost []*state.Param
}

// keepGradients copies them only if the run may well be repeated.
func (r *running) keepGradients() (err error) {
	if r.current.checks == nil && !r.mayRepeat() {
		return nil
	}
	r.cleared = map[*state.Param]bool{}
	var others []mem.View
	for _, g := range r.current.whole {
		if r.isCleared(g.Param) {
			r.cleared[g.Param] = true
		} else {
			others = append(others, r.target(g.Param).Home())
		}
	}
	r.startedAtZero = r.due && len(others) == 0
	if r.mayRepeat() {
		r.restore, err = r.trainer.residence.Snapshot(others)
	}
	return err
}

// isCleared trusts a step, unless there is to be a check: the first few elements tell whether the program has
// written there since.
func (r *running) isCleared(p *state.Param) bool {
	const few = 256
	home := r.target(p).Home()
	switch {
	case r.trainer.residence.Holds(r.target(p)): // a download would cost more than the run
		return p.Cleared
	case r.due || !p.Cleared:
		return state.IsZero(r.engine.Host, home)
	}
	return state.IsZero(r.engine.Host, home.Slice(0, min(few, home.Len)).Whole())
}

// restoreGradients takes back what the run has added.
func (r *running) restoreGradients() error {
	r.lost = nil
	for _, g := range r.current.Module.Gradients {
		if g.Param.IsSharded() && !r.rehearsing {
			r.lost = append(r.lost, g.Param)
		}
	}
	for _, g := range r.current.whole {
		if r.cleared[g.Param] {
			r.trainer.residence.Clear(r.target(g.Param).Home())
		} else if r.restore == nil {
			r.trainer.residence.Clear(r.target(g.Param).Home())
			r.lost = append(r.lost, g.Param)
		}
	}
	if r.restore == nil {
		return nil
	}
	return r.restore()
}

// giveUpLost makes the step be skipped, as it would have been without the remedy.
func (r *running) giveUpLost() (err error) {
	for _, p := range r.lost {
		r.trainer.Cured = true
		err = errors.Join(err, r.trainer.MarkFaulty(r.trainer.residence, p))
	}
	return err
}

func (r *running) bindOutputs() error {
	c, t := r.current, r.trainer
	for i, port := range c.Module.ValuePorts {
		c.Bind(port, r.values[i])
	}
	for _, g := range c.whole {
		target := r.target(g.Param)
		if !t.IsResident() {
			c.Bind(g.Port, target.Home().Buffer)
			continue
		}
		held, err := t.residence.ForWriting(target)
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
