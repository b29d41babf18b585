package cpu

import (
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/loop"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/wide"
)

// scratch is one thread's working memory.
type scratch struct {
	registers, sums, column area // for the code of a fused step
	loop                    loop.Frame
	flags                   []uint32
	streams                 []loop.Stream
	// loadedRows is the end of the rows that each buffer of one row serves.
	loadedRows []int

	a, b, c, gathered, rows area // for products
	lane                    lane
	fetch                   fetch

	pixels, filters, products, results area // for Winograd's algorithm
	filterBlock                        filterBlock
	faults                             uint32

	positions []int // for a lookup
	wide      wide.Scratch
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// area grows to the largest size asked of it. Growing loses its contents.
type area []float32

func (a *area) floats(n int) []float32 {
	if len(*a) < n {
		*a = mem.As[float32](mem.Alloc(mem.F32, n))
	}
	return (*a)[:n]
}

func (a *area) bytes(n int) *byte { return start(a.floats(ceilDiv(n, 4))) }

func start(s []float32) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(s))) }

func advance(p *byte, bytes int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), bytes)) }

func floatsAt(p *byte, n int) []float32 { return unsafe.Slice((*float32)(unsafe.Pointer(p)), n) }
