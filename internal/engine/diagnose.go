package engine

import (
	"math"
	"slices"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// Error is an Inf or a NaN that a watch has seen, or that has made too many steps in a row be skipped.
type Error struct {
	// Cause is nil if nothing has traced it.
	Cause *state.Cause
	Skips int
	// Rank is that of the process in which it happened, if InCluster.
	Rank      int
	InCluster bool
}

func (e *Error) Error() string {
	if e.Cause == nil {
		return "a gradient was not finite"
	}
	what := "Inf"
	if e.Cause.NaN {
		what = "NaN"
	}
	return what + ` first appeared at node "` + e.Cause.Node + `"`
}

// scaleWasTooLarge repeats the run with a backward pass that starts from 0, and so cannot overflow.
// What is still not finite, no scale cures.
func (r *running) scaleWasTooLarge() (bool, error) {
	faulty := r.current.faultyParams()
	if len(faulty) == 0 || !r.trainer.Scaling.IsOn() {
		return false, nil
	}
	if r.scaleIsCause == nil {
		c := r.newCompiled(r.current.Module, r.current.Executable, r.current.precision)
		if _, err := r.try(c, func() { c.seed = 0 }); err != nil {
			return false, err
		}
		incurable := c.faultyParams()
		r.scaleIsCause = func(p *state.Param) bool { return !slices.Contains(incurable, p) }
	}
	// A step that is lost anyway leaves the scale as it is. But a gradient that no step takes must not keep it from falling.
	anyStepped := slices.ContainsFunc(r.trainer.Params(), func(p *state.Param) bool { return p.Stepped })
	losesStep := func(p *state.Param) bool { return !r.scaleIsCause(p) && !r.CannotSkip && (p.Stepped || !anyStepped) }
	return slices.ContainsFunc(faulty, r.scaleIsCause) && !slices.ContainsFunc(faulty, losesStep), nil
}

// lowerScale is a remedy.
func (r *running) lowerScale() (bool, error) {
	if !r.CannotSkip {
		return false, nil
	}
	tooLarge, err := r.scaleWasTooLarge()
	return tooLarge && r.trainer.LowerScale(), err
}

// investigate learns what it must about a run whose gradients were not finite. mayWarn says that it is
// time for a warning, unless the scale will cure the fault.
func (r *running) investigate(mayWarn bool) error {
	t := r.trainer
	tooLarge, err := r.scaleWasTooLarge()
	if err != nil {
		return err
	}
	t.TooLarge = t.TooLarge || tooLarge
	falls := tooLarge && t.ScaleCanFall()
	fails := !r.CannotSkip && t.longestStreak()+1 >= t.MaxSkips
	r.Warn = mayWarn && !falls
	if !fails && !r.Warn {
		return nil
	}
	found, err := r.findCause(tooLarge, fails)
	if err != nil {
		return err
	}
	t.Latest.Cause = found
	return nil
}

// findCause returns nil if it finds none. A probe stores what a run need not, such as attention's scores.
// So a large one is run only if the cause is needed, and is not simply a NaN in an input.
func (r *running) findCause(tooLarge, needed bool) (*state.Cause, error) {
	const affordable = 32 << 20
	probe, err := r.Compile(r.graph, r.Format, true)
	if err != nil {
		return nil, err
	}
	if probe.Arena.Size > max(affordable, 2*r.current.Arena.Size) {
		if found := r.findNaNInput(); found != nil || !needed {
			return found, nil
		}
	}
	trace := func(adjust func()) (*state.Cause, error) {
		_, err := r.try(probe, adjust)
		return r.explain(probe, probe.Source(isGradient), tooLarge), err
	}
	var withoutScale *state.Cause
	if r.trainer.Scaling.IsOn() && !tooLarge {
		if withoutScale, err = trace(func() { probe.seed = 0 }); err != nil {
			return nil, err
		}
	}
	found, err := trace(func() {})
	// A scale that is too large as well hides the fault that no scale cures.
	if withoutScale != nil && (found == nil || found.Ref != withoutScale.Ref || found.Phase != withoutScale.Phase) {
		return withoutScale, err
	}
	return found, err
}

func (r *running) findNaNInput() *state.Cause {
	c := r.current
	for _, v := range c.Module.Graph.Values {
		hasNaN := func(in Input) bool { return in.Port == v.Port && r.holdsNaN(in) }
		if v.Op == ir.Input && slices.ContainsFunc(c.inputs, hasNaN) {
			return r.explain(c, &Fault{Value: v, NaN: true}, false)
		}
	}
	return nil
}

func (r *running) holdsNaN(in Input) bool {
	if !in.Elements.Type.IsFloat() || r.trainer.residence.Holds(in.tensor()) {
		return false
	}
	const stretch = 4096
	numbers := make([]float64, min(stretch, in.Home.Layout.Count()))
	for first, count := 0, in.Home.Layout.Count(); first < count; first += stretch {
		part := numbers[:min(stretch, count-first)]
		r.engine.Host.Copy(mem.Of(mem.F64, part).Whole(), in.Elements.Slice(first, len(part)).Whole())
		if slices.ContainsFunc(part, math.IsNaN) {
			return true
		}
	}
	return false
}

func (r *running) explain(c *Compiled, f *Fault, tooLarge bool) *state.Cause {
	if f == nil {
		return nil
	}
	v, node := f.Value, c.Module.NodeOf(f.Value)
	inFP16 := r.Format == mem.F16 && f.Narrow
	found := &state.Cause{Node: node.Name, Ref: node.Ref, Phase: state.InForward, NaN: f.NaN, Scale: r.trainer.Scale()}
	if v.Backward {
		found.Phase = state.InBackward
	}
	switch {
	case v.Op == ir.Input || v.IsGathered():
		found.Phase, found.Reason = state.InInput, state.BadInput
	case v.Op == ir.Foreign && !tooLarge:
		found.Reason = state.ForeignOp
	case tooLarge && r.trainer.ScaleCanFall():
		found.Reason = state.ScaleTooLarge
	case inFP16 && v.Backward:
		found.Reason = state.GradientPastFP16
	case inFP16:
		found.Reason = state.ValuePastFP16
	case v.Op == ir.Map && !v.Backward && !slices.Contains([]string{"matmul", "conv", "sum"}, v.Origin.Kind): // which may have become maps
		found.Reason, found.Function = state.OutsideDomain, v.Name()
	default:
		found.Reason = state.PastFP32
	}
	return found
}

// checkWatches does not watch a scaled backward pass, since that overflows by design.
func (r *running) checkWatches() error {
	if !r.watches() {
		return nil
	}
	source := r.current.Source(func(f Fault) bool {
		watched := f.NaN && r.WatchNaN || f.Inf && r.WatchInf
		scaled := f.Value.Backward && r.trainer.Scaling.IsOn()
		return watched && !scaled && f.Value.Origin.Kind != "maxpool" // which pads with -Inf
	})
	if source == nil {
		return nil
	}
	return &Error{Cause: r.explain(r.current, source, false)}
}
