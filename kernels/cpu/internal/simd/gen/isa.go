package main

import (
	"fmt"
	"math"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa hides the differences between AVX2 and AVX-512, so that each routine is written once.
// Its methods take arguments in mathematical order and return a new register.
type isa struct {
	maths
	name        string
	lanes, rows int
	table       strings.Builder
}

func (v *isa) wide() bool { return v.lanes == 16 }

func (v *isa) set(format string, args ...any) { fmt.Fprintf(&v.table, "s."+format+"\n", args...) }

// routine starts the function that fills a field of Set.
func (v *isa) routine(field, name, signature string) {
	function(name+v.name, signature, "equals "+field+" of the portable set.")
	v.set("%s = %s", field, name+v.name)
}

func (v *isa) vec() reg.VecVirtual {
	if v.wide() {
		return ZMM()
	}
	return YMM()
}

// halfVec holds one 16-bit element a lane.
func (v *isa) halfVec() reg.VecVirtual {
	if v.wide() {
		return YMM()
	}
	return XMM()
}

var tables = map[string]Mem{}

// table returns read-only data of n words.
func table(name string, n int, word func(i int) uint32) Mem {
	if _, ok := tables[name]; !ok {
		tables[name] = GLOBL(name, RODATA|NOPTR)
		for i := 0; i < n; i += 2 {
			DATA(4*i, U64(uint64(word(i))|uint64(word(i+1))<<32))
		}
	}
	return tables[name]
}

func bits(x uint32) Op {
	return table(fmt.Sprintf("x%08x", x), 16, func(int) uint32 { return x })
}

func number(x float64) Op { return bits(math.Float32bits(float32(x))) }

func (v *isa) inRegister(x Op) Op {
	if IsMem(x) {
		return v.copy(x)
	}
	return x
}

func (v *isa) copy(x Op) reg.VecVirtual { return v.op1(VMOVUPS, x) }

func (v *isa) zero() reg.VecVirtual { return v.copy(bits(0)) }

func (v *isa) op1(instruction func(...Op), x Op) reg.VecVirtual {
	out := v.vec()
	instruction(x, out)
	return out
}

func (v *isa) op2(instruction func(...Op), x, y Op) reg.VecVirtual {
	out := v.vec()
	instruction(y, v.inRegister(x), out)
	return out
}

func (v *isa) add(x, y Op) Op    { return v.op2(VADDPS, x, y) }
func (v *isa) sub(x, y Op) Op    { return v.op2(VSUBPS, x, y) }
func (v *isa) mul(x, y Op) Op    { return v.op2(VMULPS, x, y) }
func (v *isa) div(x, y Op) Op    { return v.op2(VDIVPS, x, y) }
func (v *isa) and(x, y Op) Op    { return v.op2(VANDPS, x, y) }
func (v *isa) or(x, y Op) Op     { return v.op2(VORPS, x, y) }
func (v *isa) xor(x, y Op) Op    { return v.op2(VXORPS, x, y) }
func (v *isa) addInt(x, y Op) Op { return v.op2(VPADDD, x, y) }
func (v *isa) subInt(x, y Op) Op { return v.op2(VPSUBD, x, y) }
func (v *isa) sqrt(x Op) Op      { return v.op1(VSQRTPS, x) }

func (v *isa) left(x Op, n uint8) Op        { return v.op2(VPSLLD, x, U8(n)) }
func (v *isa) right(x Op, n uint8) Op       { return v.op2(VPSRLD, x, U8(n)) }
func (v *isa) rightSigned(x Op, n uint8) Op { return v.op2(VPSRAD, x, U8(n)) }

// fma is x*y + z.
func (v *isa) fma(x, y, z Op) Op {
	out := v.copy(x)
	VFMADD213PS(z, v.inRegister(y), out)
	return out
}

// The rounding modes, with exceptions suppressed.
const (
	nearest = 8
	down    = 9
	up      = 10
)

func (v *isa) round(x Op, mode uint8) Op {
	out := v.vec()
	if v.wide() {
		VRNDSCALEPS(U8(mode), x, out)
	} else {
		VROUNDPS(U8(mode), x, out)
	}
	return out
}

// The predicates of VCMPPS.
const (
	equal        = 0x00
	unordered    = 0x03
	notEqual     = 0x04
	less         = 0x11
	lessEqual    = 0x12
	greaterEqual = 0x1d
	greater      = 0x1e
)

func (v *isa) compare(x Op, predicate uint8, y Op) Op {
	var mask Op = YMM()
	if v.wide() {
		mask = K()
	}
	VCMPPS(U8(predicate), y, v.inRegister(x), mask)
	return mask
}

func (v *isa) choose(mask, yes, no Op) Op {
	out := v.vec()
	if v.wide() {
		// avo's VBLENDMPS counts out as an input, which would hold its register through the whole routine.
		inputs := []Op{yes, v.inRegister(no), mask}
		Instruction(&ir.Instruction{Opcode: "VBLENDMPS", Operands: append(inputs, out), Inputs: inputs, Outputs: []Op{out}, ISA: []string{"AVX512F"}})
	} else {
		VBLENDVPS(mask, yes, v.inRegister(no), out)
	}
	return out
}

func (v *isa) broadcast(m Mem) Op { return v.op1(VBROADCASTSS, m) }

// VMINPS and VMAXPS return their second argument if either is NaN.
func (v *isa) atMost(high, x Op) Op { return v.op2(VMINPS, high, x) }
func (v *isa) atLeast(low, x Op) Op { return v.op2(VMAXPS, low, x) }

func (v *isa) andNot(mask, x Op) Op { return v.op2(VANDNPS, mask, x) }
func (v *isa) toInt(x Op) Op        { return v.op1(VCVTPS2DQ, x) }
func (v *isa) toFloat(x Op) Op      { return v.op1(VCVTDQ2PS, x) }
