// Package check tells whether a graph in narrower types gives the results of its declared ones, when to ask
// that, and which nodes to widen if it does not. It runs nothing itself.
package check

import "math"

// Tolerance is the largest errors that pass. values.go and gradients.go say what they are shares of.
type Tolerance struct{ Values, Gradients float64 }

var (
	// Default lets through what half precision does to healthy models. docs/precision.md has the measurements.
	Default = Tolerance{Values: 0.1, Gradients: 0.5}
	// Finite passes all but an Inf or a NaN that the declared types do not give.
	Finite = Tolerance{math.MaxFloat64, math.MaxFloat64}
)

// Of returns the same tolerance for values and gradients.
func Of(share float64) Tolerance { return Tolerance{share, share} }

// largestError bounds that between finite numbers, so that only others fail Finite.
const largestError = 1e30

// Error is how far one output is from what it should be.
type Error struct {
	Output *Output
	Size   float64
	// Limit is the size that would have passed.
	Limit float64
}

// Share is the size as a share of the limit.
func (e Error) Share() float64 {
	if e.Size == 0 {
		return 0
	}
	return e.Size / e.Limit
}

// Verdict is the outcome of a comparison.
type Verdict struct {
	// Worst has the largest share.
	Worst Error
	// Cost, Values and Gradients are the worst among those. The values include the cost.
	Cost, Values, Gradients Error
	// Inconclusive says that the declared types gave a cost or a gradient that was not finite.
	Inconclusive bool
}

// Passes reports whether every error is within the tolerance.
func (v Verdict) Passes() bool { return v.Worst.Share() <= 1 }

// HasRoom reports whether every error is within half of that, so that the next batch will pass too.
func (v Verdict) HasRoom() bool { return v.Worst.Share() <= 0.5 }

func (v *Verdict) add(e Error) {
	keep := func(worst *Error) {
		if e.Share() > worst.Share() {
			*worst = e
		}
	}
	keep(&v.Worst)
	if e.Output.IsCost {
		keep(&v.Cost)
	}
	if e.Output.Kind >= Derived {
		keep(&v.Gradients)
	} else {
		keep(&v.Values)
	}
}
