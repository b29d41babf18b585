//go:build !purego

package simd

import (
	"math"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
)

// streamByLookup widens an FP8 type with a table, and multiplies with VDPBF16PS. That takes half the
// instructions, which lets the product keep up with the memory. The edges are left to the usual routines.
func streamByLookup(s *Set, stored mem.Type) {
	const rowGroup, columnGroup, magnitudes = 4, 64, 128
	table := new([2 * magnitudes]byte)
	for i := range magnitudes {
		pattern, x := byte(i), []float32{0}
		s.Widen[stored]((*byte)(unsafe.Pointer(&x[0])), &pattern, 1, 1, 0, 0)
		bits := math.Float32bits(x[0])
		table[i], table[magnitudes+i] = byte(bits>>16), byte(bits>>24)
	}
	at := func(b *byte, offset int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(b), offset)) }
	usual := s.Streams[mem.BF16][stored]
	s.Streams[mem.BF16][stored] = Stream{
		Axpy: func(c, a []float32, b *byte, pitch int) {
			rows, cols := len(a)-len(a)%rowGroup, len(c)-len(c)%columnGroup
			if rows > 0 && cols > 0 {
				axpyByLookup(c[:cols], a[:rows], b, pitch, table)
			}
			if rows > 0 && cols < len(c) {
				usual.Axpy(c[cols:], a[:rows], at(b, cols), pitch)
			}
			if rows < len(a) {
				usual.Axpy(c, a[rows:], at(b, rows*pitch), pitch)
			}
		},
		Dot: func(c, a []float32, b *byte, pitch int) {
			rows, cols := len(c)-len(c)%rowGroup, len(a)-len(a)%columnGroup
			if rows > 0 && cols > 0 {
				dotByLookup(c[:rows], a[:cols], b, pitch, table)
			}
			if rows > 0 && cols < len(a) {
				usual.Dot(c[:rows], a[cols:], at(b, cols), pitch)
			}
			if rows < len(c) {
				usual.Dot(c[rows:], a, at(b, rows*pitch), pitch)
			}
		},
	}
}
