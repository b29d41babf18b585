// Package source writes the CUDA C++ of a step. Shapes and strides are constants in it, and addresses
// are parameters, so steps that differ only in their memory have the same source.
package source

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

//go:embed prelude.cu
var prelude string

// Entry is the name of the one function in each source.
const Entry = "step"

// maxPointers fits in the 4 KB that the parameters of a launch may take.
const maxPointers = 500

// Kernel is a launch of Blocks×Copies blocks. Its one parameter is a list of addresses.
type Kernel struct {
	Blocks, Threads int
	// Copies is the number of independent launches that it stands for. Pointers holds the first
	// element of each operand, for one copy after the other.
	Copies   int
	Pointers []kernel.Operand
	body     string
}

// Text returns the whole source. Unless its bounds say that one block is enough, ptxas may spill registers to fit more.
func (k *Kernel) Text() string {
	index := "0"
	if k.Copies > 1 {
		index = "blockIdx.y" // which would copy the parameter to the stack, were it not __grid_constant__
	}
	return fmt.Sprintf(`%s
struct Pointers { void *at[%d][%d]; };
extern "C" __global__ void __launch_bounds__(%d, 1) %s(const __grid_constant__ Pointers pointers) {
  void *const *at = pointers.at[%s];
%s}
`, prelude, k.Copies, len(k.Pointers)/k.Copies, k.Threads, Entry, index, k.body)
}

// Absorb makes k do the work of another too, if that differs only in its addresses. Neither may
// write what the other uses.
func (k *Kernel) Absorb(other *Kernel) bool {
	if k.body != other.body || k.Blocks != other.Blocks || k.Threads != other.Threads || len(k.Pointers)+len(other.Pointers) > maxPointers {
		return false
	}
	k.Copies, k.Pointers = k.Copies+other.Copies, append(k.Pointers, other.Pointers...)
	return true
}

// Memory is what a kernel's source depends on, apart from its step.
type Memory interface {
	// IsAligned reports whether an operand's offset, in its slot, is at a multiple of so many bytes, up to 16.
	IsAligned(o kernel.Operand, bytes int) bool
	// Temporary returns n elements that last as long as kernels use them.
	Temporary(t mem.Type, n int) kernel.Operand
}

var typeNames = [...]string{
	mem.F32: "float", mem.BF16: "bf16", mem.F16: "fp16", mem.F64: "double", mem.Int: "long long", mem.Bool: "bool", mem.E4M3: "e4m3", mem.E5M2: "e5m2",
}

// writer makes one kernel.
type writer struct {
	declarations, code strings.Builder
	pointers           []kernel.Operand
	// written is the slots that the kernel writes.
	written []int
}

func (w *writer) line(format string, args ...any) { fmt.Fprintf(&w.code, "  "+format+"\n", args...) }

// pointer returns the name of a pointer to the first element of o.
func (w *writer) pointer(o kernel.Operand) string {
	i := slices.IndexFunc(w.pointers, func(p kernel.Operand) bool {
		return p.Slot == o.Slot && p.Type == o.Type && p.Layout.Offset == o.Layout.Offset
	})
	if i < 0 {
		i, w.pointers = len(w.pointers), append(w.pointers, o)
		declared := "const %[1]s *__restrict__"
		if slices.Contains(w.written, o.Slot) {
			declared = "%[1]s *"
		}
		fmt.Fprintf(&w.declarations, "  "+declared+" p%[2]d = (%[1]s *)at[%[2]d];\n", typeNames[o.Type], i)
	}
	return fmt.Sprint("p", i)
}

func (w *writer) kernel(blocks, threads int) *Kernel {
	return &Kernel{Blocks: blocks, Threads: threads, Copies: 1, Pointers: w.pointers, body: w.declarations.String() + w.code.String()}
}

// offset returns the expression for how far the element with a row-major index is from a layout's first.
func offset(l mem.Layout, index string) string {
	l = l.Simplify()
	var terms []string
	for axis, stride := range l.Strides {
		if stride == 0 || l.Shape[axis] == 1 {
			continue
		}
		term := index
		if inner := mem.Count(l.Shape[axis+1:]); inner > 1 {
			term += fmt.Sprintf(" / %du", inner)
		}
		if axis > 0 {
			term += fmt.Sprintf(" %% %du", l.Shape[axis])
		}
		terms = append(terms, fmt.Sprintf("int(%s) * %d", term, stride))
	}
	if terms == nil {
		return "0"
	}
	return strings.Join(terms, " + ")
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
