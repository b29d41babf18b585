package ampgorgonia

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/frontend"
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
	// narrow says that half precision had a part in it.
	narrow    bool
	inCluster bool
}

func (e *NonFiniteError) Error() string {
	what, where, skips := "Inf", "a parameter that is no node", ""
	if e.NaN {
		what = "NaN"
	}
	if e.Node != nil {
		where = fmt.Sprint("node ", frontend.Name{Node: e.Node})
	}
	if e.inCluster {
		where += fmt.Sprint(" on rank ", e.Rank)
	}
	if e.Skips > 0 {
		skips = fmt.Sprintf("%d steps in a row were skipped because a gradient was not finite: ", e.Skips)
	}
	return fmt.Sprintf("%s%s first appeared at %s, in %s; %s", skips, what, where, e.Phase, e.cure)
}
