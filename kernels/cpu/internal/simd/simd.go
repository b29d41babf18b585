// Package simd holds the innermost loops of the CPU back end, once for each instruction set.
//
// The portable set is the definition: every assembly routine equals the Go function that stands in
// the same field there. Pitches are in bytes, and no routine accepts a count of zero.
package simd

import (
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
)

//go:generate env GOWORK=off go run -C gen . ..

// Set is the routines of one instruction set.
type Set struct {
	Name string
	// Assembler is for generating code with the same bits. It is nil in the portable set.
	Assembler func() asm.Assembler

	// Unary and Binary compute len(dst) elements. dst may be an argument.
	Unary  [pointwise.Count]func(dst, x []float32)
	Binary [pointwise.Count]func(dst, x, y []float32)

	// Widen converts the indexed type to fp32, and Narrow converts back.
	Widen, Narrow [mem.Bytes]Convert

	// RowSum and RowMax reduce each of the len(dst) rows of x. In a vector set, four totals take the
	// vectors in turn. They are then joined in pairs and take the rest, and the lanes are folded by halves.
	RowSum, RowMax func(dst, x []float32, width int)
	// Spread fills row i of dst with x[i].
	Spread func(dst, x []float32, width int)
	// Finite reports whether x holds neither Inf nor NaN.
	Finite func(x []float32) bool
	// Largest returns the highest absolute value in x, or NaN if x holds one.
	Largest func(x []float32) float32
	// Uniform fills dst with numbers in [0, 1) that depend only on the key and on first+i.
	Uniform func(dst []float32, first, key0, key1 uint32)
	// Transpose writes word c of row r to word r of row c, for Gemm.Lanes rows, or for 8 if there
	// are more lanes, and a multiple of 8 columns.
	Transpose func(dst, src *byte, columns, dstPitch, srcPitch int)

	// Gemm is indexed by the format to which the operands are rounded.
	Gemm [mem.F64]Gemm
	// Streams is indexed by the format to which the matrix is rounded, then by its stored type. It
	// is empty where one half format would be rounded to the other.
	Streams [mem.F64][mem.Bytes]Stream
	Double  Double
	// Peak runs rounds times PeakFlops operations of fp32 multiply-add on registers alone.
	Peak      func(rounds int)
	PeakFlops int

	// enter and leave, unless nil, set up a state of the thread's and release it.
	enter, leave func()
}

// Use runs f on a thread that is ready for the set's routines, with subnormal numbers flushed.
func (s *Set) Use(f func()) {
	FlushSubnormals(func() {
		if s.enter != nil {
			s.enter()
			defer s.leave()
		}
		f()
	})
}

// Convert copies rows of width elements from one type to another.
type Convert func(dst, src *byte, rows, width, dstPitch, srcPitch int)

// Stream adds the product of the vector a and a matrix to c, reading the matrix where it lies.
type Stream struct {
	// Axpy takes a matrix of len(a) rows, and Dot one of len(c) rows.
	Axpy, Dot func(c, a []float32, b *byte, pitch int)
}

// Available returns the sets that this CPU can run, the fastest first.
func Available() []*Set {
	sets := native()
	for _, s := range sets {
		s.extendWaves()
	}
	return append(sets, portable())
}
