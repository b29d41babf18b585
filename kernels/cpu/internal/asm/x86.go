package asm

import (
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// What the general registers hold.
const (
	x86Args, x86Constants, x86Room = rdi, rsi, rdx
	x86Address, x86Pitch           = rax, r9
	x86Rest                        = r10 // the elements in the tail
	x86Spare, x86Left, x86Element  = rbx, r11, r12
)

var x86Counters = [...]int{Row: r8, Column: rcx}

// The mask registers of AVX-512.
const comparedMask, tailMask = 1, 2

var (
	vmovupsLoad, vmovupsStore       = opcode{1, 0, 0x10}, opcode{1, 0, 0x11}
	vmaskmovpsLoad, vmaskmovpsStore = opcode{2, 1, 0x2c}, opcode{2, 1, 0x2e}
	vbroadcastss, vpbroadcastw      = opcode{2, 1, 0x18}, opcode{2, 1, 0x79}
	vpbroadcastd, vpbroadcastdFrom  = opcode{2, 1, 0x58}, opcode{2, 1, 0x7c}
	vmovd, vmovss                   = opcode{1, 1, 0x6e}, opcode{1, 2, 0x11}
	vmovdqu16                       = opcode{1, bitW | 3, 0x7f}
	vpmovzxwd, vpmovdw, vpackusdw   = opcode{2, 1, 0x33}, opcode{2, 2, 0x33}, opcode{2, 1, 0x2b}
	vcvtph2ps, vcvtps2ph            = opcode{2, 1, 0x13}, opcode{3, 1, 0x1d}
	vcvtneps2bf16                   = opcode{2, 2, 0x72}
	vcmpps, vptestmd                = opcode{1, 0, 0xc2}, opcode{2, 1, 0x27}
	vblendmps, vblendvps            = opcode{2, 1, 0x65}, opcode{3, 1, 0x4a}
	vfmadd213ps, vfmadd231ps        = opcode{2, 1, 0xa8}, opcode{2, 1, 0xb8}
	vroundps, vpshiftd              = opcode{3, 1, 0x08}, opcode{1, 1, 0x72}
	vshuff32x4, vperm2f128          = opcode{3, 1, 0x23}, opcode{3, 1, 0x06}
	vpermilps, vpermq               = opcode{3, 1, 0x04}, opcode{3, bitW | 1, 0x00}
)

// x86Opcodes has the operations that are one plain instruction.
var x86Opcodes = [...]opcode{
	formula.Add: {1, 0, 0x58}, formula.Sub: {1, 0, 0x5c}, formula.Mul: {1, 0, 0x59}, formula.Div: {1, 0, 0x5e},
	formula.AtMost: {1, 0, 0x5d}, formula.AtLeast: {1, 0, 0x5f}, formula.Scale: {2, 1, 0x2c},
	formula.Sqrt: {1, 0, 0x51}, formula.ToInt: {1, 1, 0x5b}, formula.ToFloat: {1, 0, 0x5b},
	formula.And: {1, 0, 0x54}, formula.AndNot: {1, 0, 0x55}, formula.Or: {1, 0, 0x56}, formula.Xor: {1, 0, 0x57},
	formula.AddInt: {1, 1, 0xfe}, formula.SubInt: {1, 1, 0xfa}, formula.MulInt: {2, 1, 0x40}, formula.MaxUint: {2, 1, 0x3f},
}

// The numbers by which instructions tell their variants apart.
var (
	x86Roundings = [...]int{formula.Nearest: 8, formula.Floor: 9, formula.Ceil: 10}
	x86Shifts    = [...]int{formula.Left: 6, formula.Right: 2, formula.RightSigned: 4}
	x86Relations = [...]int{
		formula.Equal: 0x00, formula.NotEqual: 0x04, formula.Less: 0x11,
		formula.LessEqual: 0x12, formula.Greater: 0x1e, formula.GreaterEqual: 0x1d,
	}
)

// x86 keeps the last vector register for itself.
type x86 struct {
	x86Bytes
	traits Traits
	// full is the width of a vector of fp32, and one less that of as many halves.
	full  width
	spare Reg
}

// AVX2 returns an empty assembler.
func AVX2() Assembler { return &x86{traits: Traits{"avx2", 8, 15, false, false}, full: ymm, spare: 15} }

// AVX512 returns an empty assembler.
func AVX512() Assembler {
	return &x86{traits: Traits{"avx512", 16, 31, true, false}, full: zmm, spare: 31}
}

// AVX512BF16 returns an empty assembler.
func AVX512BF16() Assembler {
	return &x86{traits: Traits{"avx512bf16", 16, 31, true, true}, full: zmm, spare: 31}
}

func (a *x86) Traits() Traits { return a.traits }

func (a *x86) hasMasks() bool { return a.full == zmm }

func (a *x86) vector(op opcode, w width, reg, other Reg, p place) {
	if a.hasMasks() {
		a.evex(op, w, masking{}, reg, other, p)
	} else {
		a.vex(op, w, reg, other, p)
	}
}

func slot(number int) place { return memory(x86Room, number*SlotSize) }

func (a *x86) Begin(tails bool) {
	if !tails {
		return
	}
	a.scalar(x86Rest, memory(x86Args, 8*limitWord(Column)), 0x8b) // mov
	a.scalar(4, register(x86Rest), 0x83)                          // and
	a.put(a.traits.Lanes - 1)
	a.scalar(x86Spare, register(x86Rest), 0x6b) // imul
	a.put(-4)
	a.vector(vmovupsLoad, a.full, a.spare, 0, indexed(x86Constants, x86Spare, 0, zerosAt))
	if a.hasMasks() {
		a.vector(vptestmd, zmm, tailMask, a.spare, register(a.spare))
	} else {
		a.Spill(a.spare, maskSlot)
	}
}

func (a *x86) End() []byte {
	a.put(0xc5, 0xf8, 0x77, 0xc3) // vzeroupper; ret
	return a.x86Bytes
}

func (a *x86) Zero(c Counter) { a.scalar(x86Counters[c], register(x86Counters[c]), 0x33) } // xor

func (a *x86) While(c Counter, need, step int, body func()) {
	counter := x86Counters[c]
	compare := func() {
		a.scalar(x86Spare, memory(counter, need), 0x8d)           // lea
		a.scalar(x86Spare, memory(x86Args, 8*limitWord(c)), 0x3b) // cmp
	}
	compare()
	top := a.jump(0x0f, 0x8f) // jg
	body()
	a.scalar(0, register(counter), 0x81) // add
	a.put32(int32(step))
	compare()
	a.land(a.jump(0x0f, 0x8e), top) // jle
	a.land(top, len(a.x86Bytes))
}

func (a *x86) Point(operand int) {
	at := 8 * addressWord(operand)
	a.scalar(x86Pitch, memory(x86Args, at+8), 0x8b)        // mov
	a.scalar(x86Address, register(x86Counters[Row]), 0x8b) // mov
	a.scalar(x86Address, register(x86Pitch), 0x0f, 0xaf)   // imul
	a.scalar(x86Address, memory(x86Args, at), 0x03)        // add
}

func (a *x86) Down() { a.scalar(x86Address, register(x86Pitch), 0x03) } // add

func (a *x86) Position(dst Reg, offset int32) {
	a.scalar(x86Spare, indexed(x86Address, x86Counters[Column], 0, offset), 0x8d) // lea
	if a.hasMasks() {
		a.vector(vpbroadcastdFrom, zmm, dst, 0, register(x86Spare))
	} else {
		a.vector(vmovd, xmm, dst, 0, register(x86Spare))
		a.vector(vpbroadcastd, ymm, dst, 0, register(dst))
	}
	a.vector(x86Opcodes[formula.AddInt], a.full, dst, dst, memory(x86Constants, laneNumbersAt))
}

func (a *x86) Constant(dst Reg, index int) {
	a.vector(vbroadcastss, a.full, dst, 0, memory(x86Constants, firstConstantAt+4*constantWords*index))
}

func (a *x86) Spill(x Reg, number int)    { a.vector(vmovupsStore, a.full, x, 0, slot(number)) }
func (a *x86) Reload(dst Reg, number int) { a.vector(vmovupsLoad, a.full, dst, 0, slot(number)) }

func (a *x86) Apply(op formula.Op, dst Reg, args [3]Reg) {
	switch op {
	case formula.FMA:
		a.fma(dst, args[0], args[1], args[2])
	case formula.Nearest, formula.Floor, formula.Ceil:
		a.vector(vroundps, a.full, dst, 0, register(args[0]))
		a.put(x86Roundings[op])
	case formula.Sqrt, formula.ToInt, formula.ToFloat:
		a.vector(x86Opcodes[op], a.full, dst, 0, register(args[0]))
	default:
		a.vector(x86Opcodes[op], a.full, dst, args[0], register(args[1]))
	}
}

// fma has only instructions that overwrite an argument.
func (a *x86) fma(dst, x, y, z Reg) {
	switch dst {
	case x:
		a.vector(vfmadd213ps, a.full, dst, y, register(z))
	case y:
		a.vector(vfmadd213ps, a.full, dst, x, register(z))
	case z:
		a.vector(vfmadd231ps, a.full, dst, x, register(y))
	default:
		a.vector(vmovupsLoad, a.full, dst, 0, register(z))
		a.vector(vfmadd231ps, a.full, dst, x, register(y))
	}
}

func (a *x86) Shift(op formula.Op, dst, x Reg, n uint8) {
	a.vector(vpshiftd, a.full, x86Shifts[op], dst, register(x))
	a.put(int(n))
}

func (a *x86) Choose(dst Reg, c formula.Condition[Reg], yes, no Reg) {
	mask := a.spare
	if a.hasMasks() {
		mask = comparedMask
	}
	a.vector(vcmpps, a.full, mask, c.X, register(c.Y))
	a.put(x86Relations[c.Relation])
	a.blend(dst, mask, yes, no)
}

func (a *x86) blend(dst, mask, yes, no Reg) {
	if a.hasMasks() {
		a.evex(vblendmps, zmm, masking{k: mask}, dst, no, register(yes))
		return
	}
	a.vex(vblendvps, ymm, dst, no, register(yes))
	a.put(mask << 4)
}

func (a *x86) Inside(dst, x, other Reg) {
	if a.hasMasks() {
		a.blend(dst, tailMask, x, other)
		return
	}
	a.Reload(a.spare, maskSlot)
	a.blend(dst, a.spare, x, other)
}

func (a *x86) Round(t mem.Type, dst, x Reg) {
	a.narrow(t, dst, x)
	a.widen(t, dst, masking{}, register(dst))
}

func (a *x86) Swap(dst, x Reg, distance int) {
	switch {
	case distance == 8:
		a.vector(vshuff32x4, zmm, dst, x, register(x))
		a.put(0x4e)
	case distance == 4 && a.hasMasks():
		a.vector(vshuff32x4, zmm, dst, x, register(x))
		a.put(0xb1)
	case distance == 4:
		a.vector(vperm2f128, ymm, dst, x, register(x))
		a.put(1)
	case distance == 2:
		a.vector(vpermilps, a.full, dst, 0, register(x))
		a.put(0x4e)
	default:
		a.vector(vpermilps, a.full, dst, 0, register(x))
		a.put(0xb1)
	}
}
