package state

// Phase is where a number first stopped being finite.
type Phase uint8

// The phases.
const (
	InInput Phase = iota
	InForward
	InBackward
	InProgram // which changed a gradient between the run and the step
)

// Reason is why a number was not finite, and so what would cure it.
type Reason uint8

// The reasons.
const (
	BadInput Reason = iota
	ForeignOp
	ScaleTooLarge
	GradientPastFP16
	ValuePastFP16
	OutsideDomain // of Function
	PastFP32
	ChangedByProgram
)

// Cause is where an Inf or a NaN began.
type Cause struct {
	// Node is the name of the node. Ref is the binding's handle for it, and nil if it is another rank's.
	Node string
	Ref  any

	Phase    Phase
	Reason   Reason
	Function string
	Scale    float64
	// NaN is false if the node held only Inf.
	NaN bool
}

// Latest describes the latest run and step. No result depends on it.
type Latest struct {
	Loss, Norm float64
	// Cause is nil unless a fault in this window was traced, and Culprit is the rank that had one.
	Cause   *Cause
	Culprit int
}

func (p Phase) String() string {
	return [...]string{"an input", "the forward pass", "the backward pass", "the program's own change to a gradient"}[p]
}
