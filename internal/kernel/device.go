package kernel

import "github.com/ampgorgonia/amp/internal/mem"

// Device is a place to compute. Package conformance tests what each must do. A device serves one
// goroutine at a time. The methods that return no error may only queue work; Wait reports their failures.
type Device interface {
	// Name says which routines run, such as "avx2".
	Name() string
	// Supports returns an error if the device cannot multiply in a format.
	Supports(format mem.Type) error
	// PackedSize is the number of bytes that a Pack writes.
	PackedSize(k, n int, round mem.Type, frozen bool) int
	// SharesHostMemory reports whether the device's memory and the host's are one.
	SharesHostMemory() bool

	// Alloc returns zeroed memory. Free takes that, or a zero Buffer.
	Alloc(t mem.Type, n int) (mem.Buffer, error)
	Free(mem.Buffer)
	// Upload fills dst from the start of host, which may change at once.
	Upload(dst, host mem.Buffer)
	// Download has copied all of src to host once Wait returns.
	Download(host, src mem.Buffer)
	// UploadParts and DownloadParts are one copy of several parts, which are in order. An upload may spoil
	// what is between them.
	UploadParts(dst mem.Buffer, parts []Part)
	DownloadParts(parts []Part, src mem.Buffer)
	Clear(mem.Buffer)
	Wait() error

	// Load prepares steps that use the given number of slots. It refuses a kind of step that it does not know.
	Load(steps []Step, slots int, callees Callees) (Sequence, error)

	// Close frees the device's own resources, after those that it has handed out.
	Close() error
}

// Part is memory of the host's, and its place in a buffer of the device's, in bytes.
type Part struct {
	Host   []byte
	Offset int
}

// Sequence is steps that a device has prepared.
type Sequence interface {
	Run(Slots) error
	Close()
}

// Generated is a Sequence that may have made machine code for its steps.
type Generated interface {
	// Routines names that code.
	Routines() []string
}

// StepError is the failure of one step of a Sequence.
type StepError struct {
	Index int
	Err   error
}

func (e *StepError) Error() string { return e.Err.Error() }

func (e *StepError) Unwrap() error { return e.Err }
