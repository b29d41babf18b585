package engine

import (
	"cmp"
	"slices"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
)

// trials computes the batch of a run in other types, with the same random numbers. It changes no state.
type trials struct {
	*running
	outputs []*check.Output
	kinds   []check.Kind
	hidden  []bool
	// own is the results of the run's types, and declared those of the graph's.
	own, declared []check.Result
	// calls is what the foreign ops were given and returned, in the run's types.
	calls []*foreignCall
	// withoutGradients starts the backward pass from 0, while the loss scale may be what makes it overflow.
	withoutGradients bool
}

func (r *running) newTrials() (t *trials, err error) {
	c := r.current
	t = &trials{running: r, kinds: check.Kinds(c.Module.Graph), hidden: check.Hidden(c.Module.Graph), withoutGradients: r.scaleMayFall()}
	t.findOutputs()
	t.calls = c.foreign.calls
	if ports := r.ownPorts(); ports != nil && !t.withoutGradients {
		t.own = t.results(ports, nil, t.calls)
	} else if t.own, err = t.try(r.newCompiled(c.Module, c.Executable, c.precision)); err != nil {
		return nil, err
	}
	t.declared, err = t.run(Precision{Format: mem.F32, Narrowing: autocast.Nowhere, Scaled: c.precision.Scaled})
	return t, err
}

func (t *trials) findOutputs() {
	m := t.current.Module
	costs := map[*ir.Value]bool{}
	for _, out := range m.Graph.Outputs {
		if slices.Contains(m.CostPorts, out.Port) {
			costs[out.Value.Base()] = true
		}
	}
	for _, out := range m.Graph.Outputs {
		o := &check.Output{Value: out.Value, Port: out.Port, Kind: t.kinds[out.Value.ID], IsCost: costs[out.Value.Base()]}
		o.IsHidden = t.hidden[out.Value.Base().ID]
		if out.Accumulate {
			o.Kind = check.Gradient
		}
		isStatistic := slices.ContainsFunc(m.Norms, func(n NormPorts) bool { return slices.Contains(n.Ports[:], out.Port) })
		if !isStatistic {
			t.outputs = append(t.outputs, o)
		}
	}
}

// ownPorts returns what the run itself has written, or nil if that is mixed with earlier runs' or out of reach.
func (r *running) ownPorts() map[int]mem.Buffer {
	c := r.current
	if !r.startedAtZero || !c.foreign.recording || r.trainer.IsResident() || c.hasShardedGradients() {
		return nil
	}
	ports := map[int]mem.Buffer{}
	for i, port := range c.Module.CostPorts {
		ports[port] = mem.Of(mem.F64, c.costs[i:i+1])
	}
	for i, port := range c.Module.ValuePorts {
		ports[port] = r.values[i]
	}
	for _, g := range c.Module.Gradients {
		home := r.target(g.Param).Home()
		ports[g.Port] = home.Slice(0, home.Layout.Count())
	}
	return ports
}

// run needs no more memory for activations in the declared types than the run itself, as far as computing them again
// allows. Any other types may become the run's, and have its budget.
func (t *trials) run(p Precision) ([]check.Result, error) {
	p.Once = p.Narrowing == autocast.Nowhere
	module, err := t.graph.Import(p)
	if err != nil {
		return nil, err
	}
	const plenty = 4 << 20
	var config compile.Config
	if p.Once || t.HasBudget {
		config.Budget = max(plenty, t.current.Arena.Size+t.current.workspace())
	}
	c, err := t.compile(module, p, config)
	if err != nil {
		return nil, err
	}
	return t.try(c)
}

func (t *trials) try(c *Compiled) ([]check.Result, error) {
	c.foreign.record(t.calls)
	sent := map[int]check.Result{}
	c.sharding.look = func(port int, gradient mem.Buffer) {
		at := slices.IndexFunc(t.outputs, func(o *check.Output) bool { return o.Port == port })
		sent[port] = check.NewResult(t.engine.Host, t.outputs[at], gradient)
	}
	ports, err := t.Session.try(c, func() {
		if t.withoutGradients {
			c.seed = 0
		}
	})
	if err != nil {
		return nil, err
	}
	if t.calls == nil {
		t.calls = c.foreign.calls
	}
	return t.results(ports, sent, c.foreign.calls), nil
}

// results ends with the arguments of the foreign ops, since a trial may not call those again. sent holds those of sharded gradients.
func (t *trials) results(ports map[int]mem.Buffer, sent map[int]check.Result, calls []*foreignCall) (all []check.Result) {
	host := t.engine.Host
	for _, o := range t.outputs {
		result, isSent := sent[o.Port]
		if !isSent {
			result = check.NewResult(host, o, ports[o.Port])
		}
		all = append(all, result)
	}
	for _, first := range t.calls {
		call := cmp.Or(findCall(calls, first.callee, first.turn), first)
		for i, arg := range call.args {
			all = append(all, check.NewResult(host, t.argument(call.callee, i), arg))
		}
	}
	return all
}

func (t *trials) argument(callee, i int) *check.Output {
	isCall := func(v *ir.Value) bool { return v.Op == ir.Foreign && v.Callee == callee }
	values := t.current.Module.Graph.Values
	if at := slices.IndexFunc(values, isCall); at >= 0 {
		arg := values[at].Args[i]
		return &check.Output{Value: arg, Kind: t.kinds[arg.ID], IsHidden: true}
	}
	step := slices.IndexFunc(t.current.Steps, func(s compile.Step) bool { return isCall(s.Values[0]) })
	return &check.Output{Value: t.current.Steps[step].Values[0], Kind: check.Derived} // it is of the backward pass
}

func (t *trials) judge(got []check.Result) check.Verdict {
	return check.Compare(t.engine.Host, got, t.declared, t.current.checks.tolerance, t.schedule.LeastCost())
}
