// Package source writes the CUDA C++ of a step. Shapes and strides are constants in it, and addresses
// are parameters, so steps that differ only in their memory have the same source.
package source

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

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
	// folds says that its threads wait for each other.
	folds bool
	bytes int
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

// NumberSlot is that of an operand which is no memory. Its offset is a number that the kernel gets.
const NumberSlot = -1

// number returns the expression for one that is no part of the source.
func (w *writer) number(n int) string {
	w.pointers = append(w.pointers, kernel.Operand{Slot: NumberSlot, Layout: mem.Layout{Offset: n}})
	return fmt.Sprintf("unsigned((unsigned long long)at[%d])", len(w.pointers)-1)
}

// overItems starts a kernel that has a thread i for each item.
func overItems(items int, written ...int) *writer {
	w := &writer{written: written}
	w.line("const unsigned i = block * %d + threadIdx.x;", usualThreads)
	w.line("if (i >= %du) return;", items)
	return w
}

func (w *writer) itemKernel(items int) *Kernel {
	return w.kernel(ceilDiv(items, usualThreads), usualThreads)
}

func (w *writer) kernel(blocks, threads int) *Kernel {
	body := w.declarations.String() + w.code.String()
	return &Kernel{parts: []part{{body: body, blocks: blocks, threads: threads, folds: w.folds, bytes: w.bytes, copies: 1, pointers: w.pointers}}}
}

// checkCount holds a tensor to what 32 bits can index.
func checkCount(count int) error {
	if count > math.MaxInt32 {
		return fmt.Errorf("a tensor has %d elements, past the limit of 2³¹-1", count)
	}
	return nil
}

// bytesOf counts each element of an operand once.
func bytesOf(o kernel.Operand) int {
	low, high := o.Layout.Span()
	return min(high+1-low, o.Layout.Count()) * o.Type.Size()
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
