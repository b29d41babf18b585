package ampgorgonia

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/state"
)

// Phase is where a number first stopped being finite.
type Phase string

// The phases.
const (
	InInput    Phase = "an input"
	InForward  Phase = "the forward pass"
	InBackward Phase = "the backward pass"
	// InProgram is a gradient that the program itself changed, between the run and the step.
	InProgram Phase = "the program's own change to a gradient"
)

// NonFiniteError says where Inf or NaN came from. Step returns it when skips persist, and RunAll
// under G.WithNaNWatch or G.WithInfWatch.
type NonFiniteError struct {
	// Node is the first node on the way to the gradients that was not finite. In the backward pass,
	// it is the node that was being differentiated.
	Node  *G.Node
	Phase Phase
	// NaN is false if the node held only Inf.
	NaN bool
	// Skips is the number of steps in a row that were skipped.
	Skips int
	// Rank is that of the process in which it happened, under WithCluster.
	Rank int

	cure string
	// name is that of the node, which may be in a graph that only another rank has run.
	name      string
	inCluster bool
}

func (e *NonFiniteError) Error() string {
	what, where, skips := "Inf", "a parameter that is no node", ""
	if e.NaN {
		what = "NaN"
	}
	if e.Node != nil {
		where = fmt.Sprint("node ", importer.Name{Node: e.Node})
	} else if e.name != "" {
		where = fmt.Sprintf("node %q", e.name)
	}
	if e.inCluster {
		where += fmt.Sprint(" on rank ", e.Rank)
	}
	if e.Skips > 0 {
		skips = fmt.Sprintf("%d steps in a row were skipped because a gradient was not finite: ", e.Skips)
	}
	return fmt.Sprintf("%s%s first appeared at %s, in %s; %s", skips, what, where, e.Phase, e.cure)
}

// newNonFiniteError returns nil without a cause. near is nil, or any node of the graph.
func newNonFiniteError(c *state.Cause, near *G.Node) *NonFiniteError {
	if c == nil {
		return nil
	}
	return &NonFiniteError{Node: binding.NodeOf(c, near), Phase: Phase(c.Phase.String()), NaN: c.NaN, cure: cureFor(c), name: c.Node}
}

// inOurTerms turns the engine's error for an Inf or a NaN into this package's.
func inOurTerms(err error, near *G.Node) error {
	var found *engine.Error
	switch {
	case !errors.As(err, &found):
		return err
	case found.Cause == nil && found.InCluster:
		return fmt.Errorf("%d steps in a row were skipped because a gradient was not finite, the last on rank %d", found.Skips, found.Rank)
	case found.Cause == nil:
		return fmt.Errorf("%d steps in a row were skipped because a gradient was not finite; this machine did not see where that began", found.Skips)
	}
	e := newNonFiniteError(found.Cause, near)
	e.Skips, e.Rank, e.inCluster = found.Skips, found.Rank, found.InCluster
	if errors.Is(err, state.ErrRunsLost) {
		return errors.Join(e, state.ErrRunsLost)
	}
	return e
}

func cureFor(c *state.Cause) string {
	const otherFormat = "WithHealing, WithPolicy with the node in class casting.FP32, or WithPrecision(dtypes.BFloat16) would cure it"
	switch c.Reason {
	case state.BadInput:
		return "no option can cure that: mend the value that is bound to it"
	case state.ForeignOp:
		return "its own op returned that from finite arguments, which no option can cure"
	case state.ScaleTooLarge:
		return fmt.Sprintf("the loss scale of %g is still too large: give WithScaler a lower initial scale, or raise WithMaxSkips", c.Scale)
	case state.GradientPastFP16:
		return fmt.Sprintf("its gradient passes fp16's 65504 at a loss scale of %g: WithScaler with a lower scale or bound, %s", c.Scale, otherFormat)
	case state.ValuePastFP16:
		return "it passes fp16's 65504: " + otherFormat
	case state.OutsideDomain:
		return fmt.Sprintf("%s gave that in fp32, which no precision can cure: keep its argument in range, with a small constant or a clamp", c.Function)
	case state.ChangedByProgram:
		return "the gradient was finite when the run ended"
	}
	const inFP32, smaller = "fp32 gives that too, so no precision can cure it: ", "lower the learning rate or the initial weights"
	if Phase(c.Phase.String()) == InForward {
		return inFP32 + smaller
	}
	return inFP32 + "look for a function without a slope there, or " + smaller
}
