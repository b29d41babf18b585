package kernel

import "github.com/ampgorgonia/amp/internal/mem"

// Device is a back end with memory of its own, which the host cannot read. It serves one goroutine
// at a time. The methods that return no error only queue work; Wait reports their failures.
type Device interface {
	Name() string
	// Supports returns an error if the device cannot multiply in a format.
	Supports(format mem.Type) error
	PackedSize(k, n int, round mem.Type) int

	// Alloc returns zeroed memory. Free takes that, or a zero Buffer.
	Alloc(t mem.Type, n int) (mem.Buffer, error)
	Free(mem.Buffer)
	Upload(dst, host mem.Buffer)
	// Download has filled host once Wait returns.
	Download(host, src mem.Buffer)
	Clear(mem.Buffer)
	Wait() error

	// Load prepares steps that use the given number of slots.
	Load(steps []Step, slots int) (Sequence, error)
	// Adam is Backend.Adam, for weights and gradients that are both fp32 or both fp64.
	Adam(weights, grads, mean, square mem.Buffer, step AdamStep)
	SumSquares(x mem.Buffer) (float64, error)

	// Close frees the device's own resources, after those that it has handed out.
	Close() error
}

// Sequence is steps that a device has prepared.
type Sequence interface {
	Run(Slots) error
	Close()
}

// StepError is the failure of one step of a Sequence.
type StepError struct {
	Index int
	Err   error
}

func (e *StepError) Error() string { return e.Err.Error() }

func (e *StepError) Unwrap() error { return e.Err }
