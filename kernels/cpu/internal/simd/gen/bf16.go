package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// gemmBF16 writes the routines that need AVX512_BF16. Its conversions lose subnormals, which does
// no harm in packing: VDPBF16PS reads them as zero anyway.
func (v *isa) gemmBF16() {
	for panels := 1; panels <= maxPanels; panels++ {
		v.tile(fmt.Sprintf("tile%dBF16", panels), v.rows, panels, vdpbf16ps.emit, nil)
	}
	v.fetchingTiles("Pairs", v.rows, vdpbf16ps.emit, f32)
	v.fetchingTiles("PairsRow", 1, vdpbf16ps.emit, f32)
	v.peak("peakBF16", vdpbf16ps.emit)
	v.narrowNatively()
	// Encoded instructions need fixed registers. The allocator starts from the low ones.
	first, second := v.physical(30), v.physical(31)
	narrow := func(low, high Op) reg.VecPhysical {
		VMOVUPS(low, first)
		VMOVUPS(high, second)
		vcvtne2ps2bf16.emit(first, second, first)
		return first
	}

	v.pack("packF32Along", f32, func(c cursor, src reg.Register) Op {
		x := c.load(src)
		return narrow(x, x).AsY()
	})
	v.pack("packBF16Along", bf16, func(c cursor, src reg.Register) Op {
		out := YMM()
		VMOVUPS(c.load16(src), out)
		return out
	})

	interleaved := table("interleaved", 16, func(i int) uint32 { return uint32(i | (i+16)<<16) })
	v.packPairs("packF32Pairs", f32, cursor.load, func(even, odd Op) Op {
		return v.op2(VPERMW, interleaved, narrow(even, odd))
	})
	v.packPairs("packBF16Pairs", bf16,
		func(c cursor, src reg.Register) Op { return v.op1(VPMOVZXWD, c.load16(src)) },
		func(even, odd Op) Op { return v.or(even, v.left(odd, 16)) })
	for _, e := range []element{e4m3, e5m2} {
		v.packPairs("pack"+e.name+"Pairs", e, e.load, func(even, odd Op) Op { return v.or(v.right(even, 16), odd) })
		v.pack("pack"+e.name+"Along", e, func(c cursor, src reg.Register) Op {
			x := e.load(c, src)
			return narrow(x, x).AsY()
		})
	}
	v.axpyByLookup()
	v.dotByLookup()
}

// packPairs joins each two rows into one of words. An odd last row is joined with zeros.
func (v *isa) packPairs(name string, from element, load func(cursor, reg.Register) Op, join func(even, odd Op) Op) {
	p := v.newPacker(name, from)
	pairs, last, end := param("rows"), newLabel("last"), newLabel("end")
	SHRQ(U8(1), pairs)
	JZ(LabelRef(last))
	repeat(pairs, func() {
		next := clone(p.src)
		ADDQ(p.srcPitch, next)
		p.packRow(2, func(c cursor) Op { return join(load(c, p.src), load(c, next)) })
	})
	Label(last)
	TESTQ(U32(1), param("rows"))
	JZ(LabelRef(end))
	p.packRow(1, func(c cursor) Op { return join(load(c, p.src), v.zero()) })
	Label(end)
	done()
}

// evex is an instruction of map 0F38 on three ZMM registers, which Go's assembler does not know.
type evex struct {
	name           string
	prefix, opcode uint32
}

var (
	vdpbf16ps      = evex{"VDPBF16PS", 2, 0x52}
	vcvtne2ps2bf16 = evex{"VCVTNE2PS2BF16", 3, 0x72}
)

func (e evex) emit(dst, x, y reg.VecPhysical) {
	d, a, b := uint32(dst.PhysicalIndex()), uint32(x.PhysicalIndex()), uint32(y.PhysicalIndex())
	inverted := func(index, bit, to uint32) uint32 { return (^index >> bit & 1) << to }
	p0 := inverted(d, 3, 7) | inverted(b, 4, 6) | inverted(b, 3, 5) | inverted(d, 4, 4) | 2
	p1 := (^a&15)<<3 | 4 | e.prefix
	p2 := 0x40 | inverted(a, 4, 3)
	Comment(fmt.Sprintf("%s %s, %s, %s", e.name, y.Asm(), x.Asm(), dst.Asm()))
	raw("LONG", []Op{dst, x, y}, []Op{dst}, U32(0x62|p0<<8|p1<<16|p2<<24))
	raw("WORD", nil, nil, U16(e.opcode|(0xc0|d&7<<3|b&7)<<8))
}

func raw(opcode string, inputs, outputs []Op, operand Op) {
	Instruction(&ir.Instruction{Opcode: opcode, Operands: []Op{operand}, Inputs: inputs, Outputs: outputs})
}

// narrowNatively rounds whole pairs of vectors with the instruction, and the rest with integers. The rest
// starts early at a subnormal, which the instruction would lose.
func (v *isa) narrowNatively() {
	function("narrowBF16Natively", "func(dst, src *byte, rows, width, dstPitch, srcPitch int)", "equals Narrow[mem.BF16] of the portable set.")
	dst, src, dstPitch, srcPitch := param("dst"), param("src"), param("dstPitch"), param("srcPitch")
	row, first, second := v.span(param("width")), v.physical(30), v.physical(31)
	repeat(param("rows"), func() {
		index, next, top, rest := GP64(), GP64(), newLabel("pairs"), newLabel("rest")
		XORQ(index, index)
		Label(top)
		LEAQ(Mem{Base: index, Disp: 2 * v.lanes}, next)
		CMPQ(next, row.whole)
		JA(LabelRef(rest))
		from := Mem{Base: src, Index: index, Scale: 4}
		VMOVUPS(from, first)
		VMOVUPS(from.Offset(4*v.lanes), second)
		low, high := K(), K()
		VPTESTNMD(bits(0x7f800000), first, low)
		VPTESTNMD(bits(0x7f800000), second, high)
		VPTESTMD(bits(0x007fffff), first, low, low)
		VPTESTMD(bits(0x007fffff), second, high, high)
		KORTESTW(low, high)
		JNZ(LabelRef(rest))
		vcvtne2ps2bf16.emit(first, second, first)
		VMOVUPS(first, Mem{Base: dst, Index: index, Scale: 2})
		MOVQ(next, index)
		JMP(LabelRef(top))
		Label(rest)
		row.eachFrom(index, func(c cursor) { bf16.store(c, dst, c.load(src)) })
		ADDQ(dstPitch, dst)
		ADDQ(srcPitch, src)
	})
	done()
}
