package kernel

import "github.com/ampgorgonia/amp/internal/mem"

// Backend is the host's device, which also works on memory outside any program. Any number of
// goroutines may use it at once.
type Backend interface {
	Device
	// WithThreads returns the same device, limited to n threads. 0 is no limit.
	WithThreads(n int) Backend

	// Copy converts the elements of src to those of dst, rounding once.
	Copy(dst, src mem.View)
	// Finite reports whether x holds neither Inf nor NaN.
	Finite(x mem.Buffer) bool
}

// FewRows is the most rows that a product may have to read B in place, with no packing.
const FewRows = 4
