// Package loop runs a list of instructions on each element of a rectangle.
//
// The interpreter is the definition: it calls a routine of package simd for each instruction. A loop
// may also have machine code of its own, which keeps values in registers and gives the same bits.
package loop

import (
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/simd"
)

// Instr is one instruction. Load, Constant, Map, Round and Store are as in package kernel, and:
//
//   - ReduceRows writes each row's result to the start of that row of its operand.
//   - ReduceColumns folds the rows, in their order, into what its operand holds.
//   - Check sets bits in the word at its operand.
//   - Uniform reads a Stream at the operand after its own. Its own has no address, and the distance
//     between the rows' indices as its pitch.
type Instr struct {
	Op kernel.Op
	Fn pointwise.Fn
	// Type is fp32, bf16 or fp16.
	Type mem.Type
	// Single says that a load has one element a row, and Steady that all its rows are the same.
	Single, Steady bool
	// Flushed says that what is rounded or stored is never subnormal.
	Flushed bool
	X, Y    int
	Operand int
	// Offset is added to the operand's address. Ahead, unless 0, is how much further to ask the cache for.
	Offset, Ahead int32
	Value         float32
}

// Stream is the index of the first random number, and the words that kernel.Random makes of key and stream.
type Stream struct{ First, Key0, Key1 uint32 }

// Spec describes a loop.
type Spec struct {
	Code []Instr
	// Rows and Cols are the size of the largest rectangle, and Unit divides the width of each. They
	// choose the code, and change no result.
	Rows, Cols, Unit int
}

func (s Spec) has(op kernel.Op) bool {
	return slices.ContainsFunc(s.Code, func(in Instr) bool { return in.Op == op })
}

// Loop is ready to run, on any number of threads at once.
type Loop struct {
	Spec
	set *simd.Set
	// interpreter is made when it is first needed.
	interpreter func() *interpreter
	// routine is nil for a loop that is interpreted.
	routine *routine
}

// New returns a loop that is interpreted.
func New(set *simd.Set, spec Spec) *Loop {
	return &Loop{Spec: spec, set: set, interpreter: sync.OnceValue(func() *interpreter { return newInterpreter(set, spec) })}
}

// Generate gives the loop machine code, if its set and the system allow that.
func (l *Loop) Generate() {
	lacksCode := func(in Instr) bool { return in.Op == kernel.Map && !HasCode(in.Fn) }
	if l.set.Assembler != nil && !slices.ContainsFunc(l.Code, lacksCode) {
		l.routine = routines.get(l.set.Assembler(), l.Spec)
	}
}

// HasCode reports whether a loop with fn can have machine code. The sine and the cosine leave their
// largest arguments to package math.
func HasCode(fn pointwise.Fn) bool { return fn != pointwise.Sin && fn != pointwise.Cos }

// Name is that of the loop's machine code, or empty.
func (l *Loop) Name() string {
	if l.routine == nil {
		return ""
	}
	return l.routine.name
}

// Run computes a rectangle, with the operands that are bound in f. Subnormal numbers must be flushed.
func (l *Loop) Run(f *Frame, rows, cols int) {
	r := l.routine
	if r == nil || !r.takes(cols) {
		l.interpreter().interpret(f, rows, cols)
		return
	}
	if cols%r.lanes != 0 && l.rowsAdjoin(f, cols) {
		rows, cols = 1, rows*cols // which fills the vectors
	}
	f.args[asm.Row].Pitch, f.args[asm.Column].Pitch = rows, cols
	r.code.Call(unsafe.Pointer(&f.args[0]), unsafe.Pointer(&r.constants[0]), unsafe.Pointer(&f.floats(r.slots * asm.SlotSize / 4)[0]))
	runtime.KeepAlive(r)
}

// rowsAdjoin reports whether the loop may take its rows as one: each starts where the last ends, in every operand.
func (l *Loop) rowsAdjoin(f *Frame, cols int) bool {
	for i := range l.Code {
		switch in := &l.Code[i]; in.Op {
		case kernel.ReduceRows, kernel.ReduceColumns, kernel.Uniform:
			return false
		case kernel.Load, kernel.Store:
			isOneNumber := in.Single && in.Steady
			if !isOneNumber && (in.Single || f.args[asm.FirstOperand+in.Operand].Pitch != cols*in.Type.Size()) {
				return false
			}
		}
	}
	return true
}

// Frame is one thread's operands and working memory.
type Frame struct {
	args   asm.Args
	room   []float32
	values [][]float32
}

// Bind gives an operand its address, and the bytes from one row to the next.
func (f *Frame) Bind(operand int, address *byte, pitch int) {
	for len(f.args) <= asm.FirstOperand+operand {
		f.args = append(f.args, asm.Operand{})
	}
	f.args[asm.FirstOperand+operand] = asm.Operand{Address: address, Pitch: pitch}
}

// Unbind forgets the addresses, which would keep their memory alive.
func (f *Frame) Unbind() { clear(f.args) }

func (f *Frame) floats(n int) []float32 {
	if len(f.room) < n {
		f.room = mem.As[float32](mem.Alloc(mem.F32, n))
	}
	return f.room
}
