// Package kernel describes the steps of a compiled program, in terms that any device can run.
package kernel

import (
	"fmt"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
)

// Slots holds the address of each buffer of a program during one run.
type Slots []unsafe.Pointer

// Operand is the elements of a slot that a layout picks, in row-major order. The layout's shape may
// differ from the shape under which a step reads it; only the count must agree.
type Operand struct {
	Slot   int
	Type   mem.Type
	Layout mem.Layout
}

// Step is a *Fused, a *Tiled, a *Pack, a *Gather, a *Call or a *Wide.
type Step interface {
	// Operands returns everything that the step reads or writes.
	Operands() []Operand
}

// Fused runs Code on each element of a grid, in fp32. An instruction keeps the value that it has
// loaded, even if a later one stores to the same place.
type Fused struct {
	Rows, Cols int
	// Segment is the number of rows that ReduceColumns folds into one: all, if there is a Product.
	Segment int
	// Product, if any, fills the grid: Rows is Batch*M, and Cols is N.
	Product *Product
	Code    []Instr
}

// Op is the kind of an instruction.
type Op uint8

// The instructions. X and Y are indices of earlier instructions.
const (
	Load          Op = iota // reads At
	Constant                // is Value
	Uniform                 // is a random number in [0, 1), from Stream and the two words of At
	Result                  // is the product's element
	Map                     // applies Fn to X and Y
	Round                   // rounds X to At.Type
	ReduceRows              // folds each row of X with Fn, which is Add or Max
	Spread                  // repeats X, which is PerRow, along its row
	Store                   // writes X to At
	ReduceColumns           // folds each segment of X with Fn, and writes that to At
	Check                   // sets SawInf or SawNaN in the word At if X holds one
	AddTo                   // adds X to At, which is fp64, in fp64

	// Only a Tiled step has the rest.
	Multiplied // is the element of a source
	Scattered  // is the sum of the values that a lookup has for this place
	Keep       // rounds X into a tile
	Pick       // writes X to the values of a lookup
)

// The bits that Check sets.
const (
	SawInf = 1 << iota
	SawNaN
)

// Instr is one instruction of a Fused step.
type Instr struct {
	Op Op
	// PerRow says that the instruction has one value a row, not one an element.
	PerRow bool
	Fn     pointwise.Fn
	X, Y   int
	At     Operand
	// Value is the fp32 number that is nearest to Exact.
	Value  float32
	Exact  float64
	Stream uint32
	Index  int
}

// Args returns the instructions whose values in reads.
func (in Instr) Args() []int {
	switch {
	case in.Op < Map || in.Op == Multiplied || in.Op == Scattered:
		return nil
	case in.Op == Map && in.Fn.Arity() == 2:
		return []int{in.X, in.Y}
	}
	return []int{in.X}
}

// Product is a sum of batched matrix products, accumulated in fp32.
type Product struct {
	Batch, M, N int
	// Round is the format to which both operands are rounded.
	Round mem.Type
	// MayRound says that the policy would store the result in that format, so a device may hold it so.
	MayRound bool
	Terms    []Term
}

// Term is A (Batch×M×K) times B (Batch×K×N). Both layouts split at those boundaries.
type Term struct {
	K    int
	A, B Operand
	// Packed says that B is the result of a Pack, and serves the whole batch. Frozen is as it was there.
	Packed, Frozen bool
}

// Side is an operand of a product.
type Side uint8

// The sides.
const (
	Neither Side = iota
	Left
	Right
)

// Convolver is a device that has a faster way with some products of a convolution's windows.
type Convolver interface {
	// Transforms returns the side of the windows in such a product. It needs B unpacked, and for
	// windows on the left with its columns as neighbours.
	Transforms(*Product) Side
}

// Paneler is a device that reads a B in place as fast as a frozen Pack of it, if it lies in panels.
type Paneler interface {
	// Panels returns that layout for a K×N matrix that needs no rounding, if there is one.
	Panels(k, n int, t mem.Type) (mem.Layout, bool)
}

// Stager is a device whose products read only plain matrices in their own format, turned or not. It first copies any
// other operand to a workspace.
type Stager interface {
	// Workspace returns the bytes of that, for steps whose slots lie at such addresses.
	Workspace(steps []Step, addresses []int) int
}

// Pack rounds a K×N matrix and lays it out as the device's products read it.
type Pack struct {
	K, N     int
	Round    mem.Type
	Dst, Src Operand
	// Frozen says that the copy serves many runs, so that its size counts for more than its making.
	Frozen bool
}

// Gather copies rows of Table (Outer×Size×Inner) to Picked (Outer×len(Indices)×Inner). Reversed,
// it sums the rows of Picked into an fp32 Table, which it clears first unless it is to Accumulate.
// All three are dense.
type Gather struct {
	Outer, Size, Inner     int
	Reversed, Accumulate   bool
	Table, Indices, Picked Operand
}

// CheckIndices returns an error unless every index is within an axis.
func CheckIndices(indices []int, size int) error {
	for i, index := range indices {
		if index < 0 || index >= size {
			return fmt.Errorf("index %d, at position %d, is outside an axis of size %d", index, i, size)
		}
	}
	return nil
}

// Wide runs a *Fused or a *Gather in float64, on the host. Its products are neither rounded nor packed.
type Wide struct {
	Step
	// Integer says that it reads integers and computes on them instead. Its code only loads, maps and stores.
	Integer bool
}

// Call runs foreign code on dense operands in the host's memory.
type Call struct {
	// Callee is an index into the program's Callees, or CopyBytes.
	Callee int
	Result Operand
	Args   []Operand
}

// CopyBytes is the callee that copies its one argument, bit for bit.
const CopyBytes = -1

// Callees is the foreign code of a program.
type Callees []func(result mem.Buffer, args []mem.Buffer) error

// Call runs a callee.
func (c Callees) Call(callee int, result mem.Buffer, args []mem.Buffer) error {
	if callee == CopyBytes {
		copy(mem.As[byte](result), mem.As[byte](args[0]))
		return nil
	}
	return c[callee](result, args)
}

// Operands implements Step.
func (f *Fused) Operands() []Operand {
	var all []Operand
	if f.Product != nil {
		for _, t := range f.Product.Terms {
			all = append(all, t.A, t.B)
		}
	}
	for _, in := range f.Code {
		if in.Op == Load || in.Op == Uniform || Store <= in.Op && in.Op <= AddTo {
			all = append(all, in.At)
		}
	}
	return all
}

// Operands implements Step.
func (p *Pack) Operands() []Operand { return []Operand{p.Dst, p.Src} }

// Operands implements Step.
func (g *Gather) Operands() []Operand { return []Operand{g.Table, g.Indices, g.Picked} }

// Operands implements Step.
func (c *Call) Operands() []Operand { return append([]Operand{c.Result}, c.Args...) }

// Buffer returns the memory of a dense operand.
func (s Slots) Buffer(o Operand) mem.Buffer {
	return mem.Buffer{Data: s[o.Slot], Type: o.Type}.Slice(o.Layout.Offset, o.Layout.Count())
}
