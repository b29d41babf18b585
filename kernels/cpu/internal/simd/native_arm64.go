//go:build !purego

package simd

import (
	"math"
	"sync"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
)

// group is the number of elements that a NEON loop handles at a time: two registers.
const group = 8

// groupLoop computes whole groups. x, y and z move on by a group each time, dst by dstStep bytes,
// and c not at all. NEON has no masks, so the methods below pad the last group in a copy.
type groupLoop func(dst, x, y, z, c *byte, groups, dstStep int)

func native() []*Set { return ranked(describeCore()) }

// ranked prefers BFMMLA on Arm's own designs, such as those in Graviton, Grace and Axion. On Apple's it is slower than fp32.
func ranked(hasBF16 bool, maker uint8) []*Set {
	const arm, microsoft = 0x41, 0x6d // whose Cobalt is a Neoverse
	switch {
	case !hasBF16:
		return []*Set{newNEON()}
	case maker == arm || maker == microsoft:
		return []*Set{withBFMMLA(newNEON()), newNEON()}
	}
	return []*Set{newNEON(), withBFMMLA(newNEON())}
}

func newNEON() *Set {
	s := portable()
	s.Name, s.Peak, s.PeakFlops = "neon", peakNEON, 22*4*2
	for round := range s.Gemm {
		s.Gemm[round] = Gemm{Rows: 4, Lanes: group, PerWord: 1, Native: mem.F32, Blocks: vectorBlocks, Tiles: []Tile{tile1NEON, tile2NEON, tile3NEON}}
	}
	addNEONLoops(s)
	s.Transpose, s.Finite, s.Largest = transposer(group), finiteByGroups, largestByGroups
	s.Assembler, s.RowSum = asm.NEON, rowSumByLanes
	return s
}

// rowSumByLanes adds in the order that Set.RowSum describes, for vectors of four.
func rowSumByLanes(dst, x []float32, width int) {
	const lanes, ways = 4, 4
	for r := range dst {
		var totals [ways * lanes]float32
		row, whole := x[r*width:][:width], width-width%len(totals)
		for i, v := range row[:whole] {
			totals[i%len(totals)] += v
		}
		for i := range lanes {
			totals[i] = (totals[i] + totals[lanes+i]) + (totals[2*lanes+i] + totals[3*lanes+i])
		}
		for i, v := range row[whole:] {
			totals[i%lanes] += v
		}
		dst[r] = (totals[0] + totals[2]) + (totals[1] + totals[3])
	}
}

func bytesOf(x []float32) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(x))) }

func after(p *byte, bytes int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), bytes)) }

// operandOf is where a groupLoop reads or writes: elements of a size, or nothing.
type operandOf struct {
	data *byte
	size int
}

func floats(x []float32) operandOf { return operandOf{bytesOf(x), 4} }

// spare holds the padded last groups of one call. They would escape to the heap through a groupLoop.
type spare [4][group]float32

// over runs the loop on n elements of the operands dst, x, y and z. Of the last group it writes back
// the first few operands. A dst of size 0 takes whole groups, or with a dstStep of 0 is one.
func (loop groupLoop) over(n, dstStep, written int, c *byte, operands [4]operandOf) {
	whole := n / group
	if whole > 0 {
		loop(operands[0].data, operands[1].data, operands[2].data, operands[3].data, c, whole, dstStep)
	}
	if n%group == 0 {
		return
	}
	padded := spares.Get().(*spare)
	defer spares.Put(padded)
	*padded = spare{}
	var last [4]*byte
	var rests [4][]byte
	for i, o := range operands {
		if o.size > 0 {
			last[i], rests[i] = bytesOf(padded[i][:]), run[byte](o.data, whole*group*o.size, n%group*o.size)
			copy(unsafe.Slice(last[i], len(rests[i])), rests[i])
		}
	}
	if operands[0].size == 0 {
		last[0] = after(operands[0].data, whole*dstStep)
	}
	loop(last[0], last[1], last[2], last[3], c, 1, 0)
	for i, rest := range rests[:written] {
		copy(rest, unsafe.Slice(last[i], len(rest)))
	}
}

func (loop groupLoop) unary(dst, x []float32) {
	loop.over(len(dst), 4*group, 1, nil, [4]operandOf{floats(dst), floats(x)})
}

func (loop groupLoop) binary(dst, x, y []float32) {
	loop.over(len(dst), 4*group, 1, nil, [4]operandOf{floats(dst), floats(x), floats(y)})
}

func (loop groupLoop) convert(dstSize, srcSize int) Convert {
	return func(dst, src *byte, rows, width, dstPitch, srcPitch int) {
		for r := range rows {
			loop.over(width, dstSize*group, 1, nil, [4]operandOf{{after(dst, r*dstPitch), dstSize}, {after(src, r*srcPitch), srcSize}})
		}
	}
}

// fold runs a loop that gathers its result in one group.
func (loop groupLoop) fold(n int, x, y operandOf) [group]float32 {
	total := spares.Get().(*spare)
	defer spares.Put(total)
	total[0] = [group]float32{}
	loop.over(n, 0, 0, nil, [4]operandOf{{data: bytesOf(total[0][:])}, x, y})
	return total[0]
}

func neonOperand(s *Set, format, stored mem.Type, pack, axpy, dot groupLoop) {
	size := stored.Size()
	s.Gemm[format].Along[stored] = func(dst, src *byte, rows, width, dstPitch, srcPitch, groupPitch int) {
		for r := range rows {
			pack.over(width, groupPitch, 0, nil, [4]operandOf{{data: after(dst, r*dstPitch)}, {after(src, r*srcPitch), size}})
		}
	}
	s.Gemm[format].Across[stored] = s.Gemm[format].Along[stored]
	s.Streams[format][stored] = Stream{
		Axpy: func(c, a []float32, b *byte, pitch int) {
			for k := range a {
				axpy.over(len(c), 4*group, 1, bytesOf(a[k:]), [4]operandOf{floats(c), {after(b, k*pitch), size}})
			}
		},
		Dot: func(c, a []float32, b *byte, pitch int) {
			for i := range c {
				l := dot.fold(len(a), operandOf{after(b, i*pitch), size}, floats(a))
				c[i] += ((l[0] + l[1]) + (l[2] + l[3])) + ((l[4] + l[5]) + (l[6] + l[7]))
			}
		},
	}
}

func finiteByGroups(x []float32) bool {
	var seen uint32
	for _, lane := range groupLoop(finiteNEON).fold(len(x), floats(x), operandOf{}) {
		seen |= math.Float32bits(lane)
	}
	return seen == 0
}

func largestByGroups(x []float32) float32 {
	lanes := groupLoop(largestNEON).fold(len(x), floats(x), operandOf{})
	return largest(lanes[:])
}

var spares = sync.Pool{New: func() any { return new(spare) }}
