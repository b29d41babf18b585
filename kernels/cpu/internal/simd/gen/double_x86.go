package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// x86Double is an isa on float64 lanes.
type x86Double struct{ *isa }

func (v x86Double) add(x, y Op) Op { return v.op2(VADDPD, x, y) }
func (v x86Double) sub(x, y Op) Op { return v.op2(VSUBPD, x, y) }
func (v x86Double) mul(x, y Op) Op { return v.op2(VMULPD, x, y) }
func (v x86Double) div(x, y Op) Op { return v.op2(VDIVPD, x, y) }
func (v x86Double) sqrt(x Op) Op   { return v.op1(VSQRTPD, x) }

func (v x86Double) constant(x float64) Op {
	bits := math.Float64bits(x)
	return table(fmt.Sprintf("x%016x", bits), 16, func(i int) uint32 { return uint32(bits >> (i % 2 * 32)) })
}

func (v x86Double) compare(x Op, predicate uint8, y Op) Op {
	var mask Op = YMM()
	if v.wide() {
		mask = K()
	}
	VCMPPD(U8(predicate), y, v.inRegister(x), mask)
	return mask
}

func (v x86Double) choose(mask, yes, no Op) Op {
	out := v.vec()
	if v.wide() {
		inputs := []Op{yes, v.inRegister(no), mask}
		Instruction(&ir.Instruction{Opcode: "VBLENDMPD", Operands: append(inputs, out), Inputs: inputs, Outputs: []Op{out}, ISA: []string{"AVX512F"}})
	} else {
		VBLENDVPD(mask, yes, v.inRegister(no), out)
	}
	return out
}

func (v x86Double) routines() {
	bytes := 4 * v.lanes
	v.set("Double.Rows, s.Double.Lanes = %d, %d", v.rows, bytes/8)
	for _, f := range doubleFormulas(v) {
		name := lower(f.name) + "Double" + v.name
		function(name, "func("+doubleLoop+")", "is a doubleLoop.")
		v.set("Double.setLoop(pointwise.%s, %s)", f.name, name)
		dst, x, y := param("dst"), param("x"), param("y")
		repeat(param("vectors"), func() {
			VMOVUPS(f.of(v.copy(Mem{Base: x}), v.copy(Mem{Base: y})), Mem{Base: dst})
			for _, pointer := range []reg.Register{dst, x, y} {
				ADDQ(U8(bytes), pointer)
			}
		})
		done()
	}
	for width := 1; width <= maxPanels; width++ {
		v.tile(width, bytes)
	}
}

// tile keeps its sums in the first registers, then a row of b, then an element of a.
func (v x86Double) tile(width, bytes int) {
	name := fmt.Sprintf("tile%dDouble%s", width, v.name)
	function(name, "func("+doubleTile+")", "is a DoubleTile.")
	v.set("Double.Tiles[%d] = %s", width-1, name)
	eachSum := func(do func(sum reg.VecPhysical, at Mem)) {
		row, cPitch := param("c"), param("cPitch")
		for r := range v.rows {
			for i := range width {
				do(v.physical(r*width+i), Mem{Base: row, Disp: i * bytes})
			}
			ADDQ(cPitch, row)
		}
	}
	eachSum(func(sum reg.VecPhysical, at Mem) { VMOVUPD(at, sum) })
	along, rows := param("a"), param("rows")
	var bases []reg.Register
	for r := range v.rows {
		base := GP64()
		MOVQ(Mem{Base: rows, Disp: 8 * r}, base)
		SHLQ(U8(3), base)
		bases = append(bases, base)
	}
	b, aStep := param("b"), param("aStep")
	sums := v.rows * width
	factor := v.physical(sums + width)
	repeat(param("depth"), func() {
		for i := range width {
			VMOVUPD(Mem{Base: b, Disp: i * bytes}, v.physical(sums+i))
		}
		for r := range v.rows {
			VBROADCASTSD(Mem{Base: bases[r], Index: along, Scale: 1}, factor)
			for i := range width {
				VFMADD231PD(v.physical(sums+i), factor, v.physical(r*width+i))
			}
		}
		ADDQ(aStep, along)
		ADDQ(U32(width*bytes), b)
	})
	eachSum(func(sum reg.VecPhysical, at Mem) { VMOVUPD(sum, at) })
	done()
}
