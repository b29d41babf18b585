package ampgorgonia

import (
	"fmt"
	"slices"

	"github.com/ampgorgonia/amp/internal/frontend"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/runner"
)

// diagnosis traces Inf and NaN in a program's latest run.
type diagnosis struct {
	*program
	trainer *trainer
}

func isGradient(f runner.Fault) bool { return f.Value.Checked }

func (c *compiled) overflowed() bool { return slices.ContainsFunc(c.Faults(), isGradient) }

// investigate learns what it must about a run whose gradients were not finite.
func (d diagnosis) investigate() error {
	t := d.trainer
	tooLarge, err := d.scaleWasTooLarge()
	if err != nil {
		return err
	}
	t.TooLarge = t.TooLarge || tooLarge
	heal := d.config.healing != nil && (!tooLarge || !d.scaleCanFall())
	// Running from another seed has changed any published gradient, which the probe puts right.
	spoiled := t.Scaling != nil && slices.ContainsFunc(d.model.Published, d.model.IsBackward)
	reported := t.Streak+1 >= d.config.maxSkips
	if d.config.leavesStepToProgram(t) {
		reported = isPowerOfTwo(t.Streak + 1)
	}
	if !heal && !spoiled && !reported {
		return nil
	}
	if t.cause, err = d.findCause(tooLarge); err != nil {
		return err
	}
	if heal && t.cause != nil && t.cause.narrow && d.policy().Nodes[t.cause.Node] != ir.Full {
		d.heal(t.cause)
	}
	return nil
}

// findCause leaves the published values as the run gave them.
func (d diagnosis) findCause(tooLarge bool) (*NonFiniteError, error) {
	var withoutScale *NonFiniteError
	if d.trainer.Scaling != nil && !tooLarge {
		probe, err := d.probe(false)
		if err != nil {
			return nil, err
		}
		withoutScale = d.explain(probe, probe.Source(isGradient), false)
	}
	probe, err := d.probe(true)
	if err != nil {
		return nil, err
	}
	cause := d.explain(probe, probe.Source(isGradient), tooLarge)
	// A scale that is too large as well hides the fault that no scale cures.
	if withoutScale != nil && (cause == nil || cause.Node != withoutScale.Node || cause.Phase != withoutScale.Phase) {
		return withoutScale, nil
	}
	return cause, nil
}

// scaleWasTooLarge repeats the run with a backward pass that starts from 0, and so cannot overflow.
// What is still not finite, no scale cures.
func (d diagnosis) scaleWasTooLarge() (bool, error) {
	if d.trainer.Scaling == nil {
		return false, nil
	}
	d.trainer.clearGradients(d.place.residence)
	d.current.seed = 0
	err := d.current.Run()
	return !d.current.overflowed(), err
}

func (d diagnosis) scaleCanFall() bool {
	trial := *d.trainer.Scaling
	for range d.config.maxSkips {
		trial.Update(false)
	}
	return trial.Scale() < d.trainer.Scale()
}

// probe repeats the run, with a check on every value. Unless scaled, a scaled backward pass starts from 0.
func (d diagnosis) probe(scaled bool) (*compiled, error) {
	v := d.ownVariant()
	v.probe = true
	probe, err := d.compile(v)
	if err != nil {
		return nil, err
	}
	defer probe.Close()
	d.trainer.clearGradients(d.place.residence)
	if err := d.bind(probe); err != nil {
		return nil, err
	}
	probe.key = d.current.key
	if !scaled {
		probe.seed = 0
	}
	return probe, probe.Run()
}

const otherFormat = "WithHealing, WithPolicy with the node in class casting.FP32, or WithPrecision(dtypes.BFloat16) would cure it"

func (d diagnosis) explain(c *compiled, f *runner.Fault, tooLarge bool) *NonFiniteError {
	if f == nil {
		return nil
	}
	v := f.Value
	e := &NonFiniteError{Node: c.module.NodeOf(v), Phase: InForward, NaN: f.NaN, narrow: d.config.format == mem.F16 && f.Narrow}
	if v.Backward {
		e.Phase = InBackward
	}
	switch {
	case v.Op == ir.Input:
		e.Phase, e.cure = InInput, "no option can cure that: mend the value that is bound to it"
	case v.Op == ir.Foreign && !tooLarge:
		e.cure = "its own op returned that from finite arguments, which no option can cure"
	case tooLarge && d.scaleCanFall():
		e.cure = fmt.Sprintf("the loss scale of %g is still too large: give WithScaler a lower initial scale, or raise WithMaxSkips", d.trainer.Scale())
	case e.narrow && v.Backward:
		e.cure = fmt.Sprintf("its gradient passes fp16's 65504 at a loss scale of %g: WithScaler with a lower scale or bound, %s", d.trainer.Scale(), otherFormat)
	case e.narrow:
		e.cure = "it passes fp16's 65504: " + otherFormat
	case v.Op == ir.Map && !v.Backward:
		e.cure = fmt.Sprintf("%s gave that in fp32, which no precision can cure: keep its argument in range, with a small constant or a clamp", v.Name())
	default:
		e.cure = "fp32 gives that too, so no precision can cure it: look for a function without a slope there, or lower the learning rate or the initial weights"
	}
	return e
}

func (d diagnosis) heal(cause *NonFiniteError) {
	t := d.trainer
	t.Healed = append(t.Healed, d.healedName(cause.Node))
	t.Cured, t.TooLarge = true, false
	d.config.healing.Warn("moved a node to fp32", "node", frontend.Name{Node: cause.Node}.String(), "phase", string(cause.Phase), "nan", cause.NaN, "step", t.Steps+1)
}

// checkWatches serves G.WithNaNWatch and G.WithInfWatch. A scaled backward pass is not watched,
// since it overflows by design.
func (d diagnosis) checkWatches() error {
	if !d.watches() {
		return nil
	}
	source := d.current.Source(func(f runner.Fault) bool {
		return (f.NaN && d.config.vm.WatchNaN || f.Inf && d.config.vm.WatchInf) && (!f.Value.Backward || d.trainer.Scaling == nil) && f.Value.Origin.Kind != "maxpool"
	})
	if source == nil {
		return nil
	}
	return d.explain(d.current, source, false)
}
